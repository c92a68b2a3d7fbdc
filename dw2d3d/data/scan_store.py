"""Cropped scans and the points of their objects, memory-mapped from the cache."""

from __future__ import annotations

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from dw2d3d.data.cache import cached_folder
from dw2d3d.data.dataset import Record
from dw2d3d.data.kitti import read_scan
from dw2d3d.ops import points_in_boxes

logger = logging.getLogger(__name__)

_FORMAT = 1


class ScanStore:
    """Numbered (N, 4) clouds: each frame's scan, followed by the points in each of its boxes.

    Attributes:
        scans: (frames,) the number of each frame's scan. Box j of frame i is scans[i] + 1 + j.
        sizes: (clouds,) how many points each has.
    """

    def __init__(self, records: list[Record]) -> None:
        files = [Path(record["scan_file"]).resolve() for record in records]
        version = [_FORMAT, *map(_fingerprint, files, records)]
        folder = cached_folder("scans", files, version, lambda path: _write(records, path))
        self.sizes = np.load(folder / "sizes.npy")
        self.scans = _first_clouds(records)[:-1]
        self._starts = [0, *self.sizes.cumsum().tolist()]
        self._points = np.asarray(np.memmap(folder / "points.bin", np.float32, "r")).reshape(-1, 4)

    def __getitem__(self, cloud: int) -> np.ndarray:
        return self._points[self._starts[cloud] : self._starts[cloud + 1]]


class NoScans:
    """The store of a detector that reads no LiDAR: every cloud is empty."""

    def __init__(self, records: list[Record]) -> None:
        starts = _first_clouds(records)
        self.scans, self.sizes = starts[:-1], np.zeros(starts[-1], np.int64)

    def __getitem__(self, cloud: int) -> np.ndarray:
        return np.zeros((0, 4), np.float32)


def _first_clouds(records: list[Record]) -> np.ndarray:
    return np.cumsum([0] + [1 + len(record["boxes"]) for record in records])


def _fingerprint(file: Path, record: Record) -> tuple[int, ...]:
    """All that a frame's clouds depend on."""
    status, calibration = file.stat(), record["calibration"]
    geometry = np.r_[calibration.lidar_to_camera.flat, calibration.projection.flat]
    numbers = np.r_[geometry, record["boxes"].flat, record["height"], record["width"]]
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, hash(tuple(numbers.tolist()))


def _write(records: list[Record], folder: Path) -> None:
    logger.info("Caching %d scans in %s", len(records), folder.parents[1])
    sizes: list[int] = []
    with (folder / "points.bin").open("wb") as file, ThreadPoolExecutor(4) as pool:
        frames = pool.map(_clouds, records)
        for clouds in tqdm(frames, total=len(records), unit="scan", disable=None, leave=False):
            sizes.extend(map(len, clouds))
            file.write(np.concatenate(clouds).tobytes())
        file.write(bytes(16))  # an empty file cannot be mapped
    np.save(folder / "sizes.npy", np.array(sizes))


def _clouds(record: Record) -> list[np.ndarray]:
    scan = read_scan(record)
    clouds = [scan]
    x = scan[:, 0].copy()
    for box in record["boxes"]:
        near = scan[np.abs(x - box[0]) <= np.hypot(box[3], box[4]) / 2]
        inside = points_in_boxes(torch.from_numpy(near), torch.from_numpy(box[None]).float())
        clouds.append(near[inside[0].numpy()])
    return clouds
