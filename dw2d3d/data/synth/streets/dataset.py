"""Writing generated streets in KITTI's layout."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from random import Random

import numpy as np

from dw2d3d.data.synth.rays import cast
from dw2d3d.data.synth.streets.camera import Camera
from dw2d3d.data.synth.streets.labels import label
from dw2d3d.data.synth.streets.lidar import Lidar
from dw2d3d.data.synth.streets.street import random_street
from dw2d3d.data.synth.writing import check_range, check_request, write_frames


def write_streets(
    folder: Path,
    *,
    train: int,
    val: int,
    seed: int = 0,
    reach: float = 60.0,
    image_width: int = 1242,
    azimuth_step: float = 0.18,
) -> None:
    """Write a data set of streets. The seed and a frame's number decide what it shows.

    Args:
        folder: a new or empty folder. Its `ImageSets` appear once all frames are written.
        train: the number of training frames, which come first.
        val: the number of validation frames.
        reach: how far ahead objects may be, in metres. To either side it is half of that.
        image_width: in pixels. The height and the focal length keep KITTI's proportions.
        azimuth_step: the degrees between two firings of the LiDAR.
    """
    check_request(folder, train, val, seed)
    check_range("reach", reach, 15, 100)
    check_range("image width", image_width, 128, 4096)
    check_range("azimuth step", azimuth_step, 0.05, 2)

    frames = folder / "training"
    for kind in ("velodyne", "image_2", "calib", "label_2"):
        (frames / kind).mkdir(parents=True)
    write = partial(_write_frame, frames, reach, Camera(image_width), Lidar(azimuth_step))
    write_frames(write, range(train + val), seed)

    names = [f"{number:06d}" for number in range(train + val)]
    (folder / "ImageSets").mkdir()
    for split, members in {"train": names[:train], "val": names[train:], "trainval": names}.items():
        (folder / "ImageSets" / f"{split}.txt").write_text("\n".join(members) + "\n")


def _write_frame(
    folder: Path,
    reach: float,
    camera: Camera,
    lidar: Lidar,
    number: int,
    random: Random,
    rng: np.random.Generator,
) -> None:
    street = random_street(random, reach)
    view = cast(camera.rays, street.solids)
    image = camera.shade(view, street.solids, rng)
    points, point_solids = lidar.measure(cast(lidar.rays, street.solids), street.solids, rng)

    name = f"{number:06d}"
    image.save(folder / "image_2" / f"{name}.png", compress_level=1)
    points.tofile(folder / "velodyne" / f"{name}.bin")
    camera.calibration.write(folder / "calib" / f"{name}.txt")
    label(street, camera, view, point_solids).write(folder / "label_2" / f"{name}.txt")
