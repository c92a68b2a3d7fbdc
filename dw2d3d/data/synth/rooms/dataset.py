"""Writing generated rooms in SUN RGB-D's layout."""

from __future__ import annotations

from functools import partial
from io import BytesIO
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

from dw2d3d.data.formats import sunrgbd
from dw2d3d.data.synth.rooms.camera import DepthCamera, random_tilt
from dw2d3d.data.synth.rooms.labels import label
from dw2d3d.data.synth.rooms.room import random_room
from dw2d3d.data.synth.writing import check_range, check_request, write_frames


def write_rooms(
    folder: Path, *, train: int, val: int, seed: int = 0, image_width: int = 730
) -> None:
    """Write a data set of rooms. The seed and a frame's number decide what it shows.

    Args:
        folder: a new or empty folder. Its split files appear once all frames are written.
        train: the number of training frames, which come first.
        val: the number of validation frames.
        image_width: in pixels, most of which give a point. The view is the same at any width.
    """
    check_request(folder, train, val, seed)
    check_range("image width", image_width, 64, 2048)
    numbers = range(1, train + val + 1)
    write_frames(partial(_write_frame, folder, DepthCamera(image_width)), numbers, seed)
    sunrgbd.write_splits(folder, numbers[:train], numbers[train:])


def _write_frame(
    folder: Path, camera: DepthCamera, number: int, random: Random, rng: np.random.Generator
) -> None:
    room, tilt = random_room(random), random_tilt(random)
    view = camera.look(room.solids, tilt)
    jpeg = BytesIO()
    camera.shade(view, room.solids, rng).save(jpeg, "JPEG", quality=90)
    xyz, measured = camera.measure(view, room.solids, tilt, rng)
    # As in the real data, the points take their colours from the compressed image.
    colours = np.asarray(Image.open(jpeg)).reshape(-1, 3).compress(measured.ravel(), 0)
    names, boxes, boxes_2d = label(room, view, measured)
    sunrgbd.write_frame(
        folder,
        number,
        points=np.hstack([xyz, colours / np.float32(255)]),
        image=jpeg.getvalue(),
        tilt=tilt,
        intrinsics=camera.intrinsics,
        names=names,
        boxes=boxes,
        boxes_2d=boxes_2d,
        compress=False,
    )
