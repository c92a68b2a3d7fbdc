"""Writing generated streets in KITTI's layout."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import torch
from tqdm import tqdm

from dw2d3d.data.synth.camera import Camera
from dw2d3d.data.synth.labels import label
from dw2d3d.data.synth.lidar import Lidar
from dw2d3d.data.synth.rays import cast
from dw2d3d.data.synth.street import random_street
from dw2d3d.errors import UserError

_MOST_THREADS = 4  # much of a frame's work holds the interpreter's lock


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
    _check("train", train, 1, 500_000)
    _check("val", val, 1, 500_000)
    _check("seed", seed, 0, 2**32 - 1)
    _check("reach", reach, 15, 100)
    _check("image width", image_width, 128, 4096)
    _check("azimuth step", azimuth_step, 0.05, 2)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not an empty folder: name a new one, or empty it")

    frames = folder / "training"
    for kind in ("velodyne", "image_2", "calib", "label_2"):
        (frames / kind).mkdir(parents=True)
    names = [f"{index:06d}" for index in range(train + val)]
    write = partial(_write_frame, frames, seed, reach, Camera(image_width), Lidar(azimuth_step))
    with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS)) as pool:
        written = pool.map(write, names)
        for _ in tqdm(written, "Generating", len(names), leave=False, unit="frame", disable=None):
            pass

    (folder / "ImageSets").mkdir()
    for split, members in {"train": names[:train], "val": names[train:], "trainval": names}.items():
        (folder / "ImageSets" / f"{split}.txt").write_text("\n".join(members) + "\n")


def _check(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise UserError(f"{name} must be from {least} to {most}, not {value}")


def _write_frame(
    folder: Path, seed: int, reach: float, camera: Camera, lidar: Lidar, name: str
) -> None:
    # Python's generator is the quicker for single numbers, NumPy's for arrays.
    street = random_street(Random(f"{seed} {name}"), reach)
    rng = np.random.default_rng([seed, int(name)])
    view = cast(camera.rays, street.solids)
    image = camera.shade(view, street.solids, rng)
    points, point_solids = lidar.measure(cast(lidar.rays, street.solids), street.solids, rng)

    image.save(folder / "image_2" / f"{name}.png", compress_level=1)
    points.tofile(folder / "velodyne" / f"{name}.bin")
    camera.calibration.write(folder / "calib" / f"{name}.txt")
    label(street, camera, view, point_solids).write(folder / "label_2" / f"{name}.txt")
