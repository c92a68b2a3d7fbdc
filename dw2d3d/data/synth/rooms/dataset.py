"""Labelling generated rooms, and writing them in SUN RGB-D's layout."""

from __future__ import annotations

from io import BytesIO
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

from dw2d3d.data.formats.sunrgbd.camera import Camera
from dw2d3d.data.formats.sunrgbd.labels import Objects
from dw2d3d.data.formats.sunrgbd.trainval_layout import write_frame, write_splits
from dw2d3d.data.synth.rays import Hits, outline
from dw2d3d.data.synth.rooms.camera import DepthCamera, random_tilt
from dw2d3d.data.synth.rooms.room import random_room
from dw2d3d.data.synth.solids import Scene
from dw2d3d.data.synth.writing import check_range, check_request, write_frames

_LEAST_SEEN = 0.15  # of the part of its outline that is in the image
_FEWEST_POINTS = 0.003  # per pixel of the image, so that labels hardly depend on its size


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
    camera, numbers = DepthCamera(image_width), range(1, train + val + 1)

    def write(number: int, random: Random, rng: np.random.Generator) -> None:
        room, tilt = random_room(random), random_tilt(random)
        view = camera.look(room.solids, tilt)
        jpeg = BytesIO()
        camera.shade(view, room.solids, rng).save(jpeg, "JPEG", quality=90)
        xyz, measured = camera.measure(view, room.solids, tilt, rng)
        # As in the real data, the points take their colours from the compressed image.
        colours = np.asarray(Image.open(jpeg)).reshape(-1, 3).compress(measured.ravel(), 0)
        points = np.hstack([xyz, colours / np.float32(255)])
        calibration, objects = Camera(tilt, camera.intrinsics), label(room, view, measured)
        write_frame(folder, number, points, jpeg.getvalue(), calibration, objects, compress=False)

    write_frames(write, numbers, seed)
    write_splits(folder, numbers[:train], numbers[train:])


def label(room: Scene, view: Hits, measured: np.ndarray) -> Objects:
    """The objects that show enough, given the (H, W) mask of the pixels that have a depth.

    A 3D box encloses the whole object, and a 2D box its visible pixels.
    """
    owners, rows, boxes_2d = room.solids.owners.take(view.solids), [], []
    for row, silhouette in enumerate(view.silhouettes):
        visible = silhouette & (owners == row)
        fewest = max(_FEWEST_POINTS * measured.size, _LEAST_SEEN * np.count_nonzero(silhouette))
        if np.count_nonzero(visible & measured) >= fewest:
            rows.append(row)
            boxes_2d.append(outline(visible))
    return Objects(np.array(room.names, str)[rows], room.boxes[rows], np.reshape(boxes_2d, (-1, 4)))
