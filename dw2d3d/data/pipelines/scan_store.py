"""Cropped LiDAR scans and the points of their objects."""

from __future__ import annotations

import hashlib
from functools import partial

import numpy as np
import torch

from dw2d3d.data.io.cloud_store import CloudStore
from dw2d3d.data.io.scans import read_scan
from dw2d3d.data.transforms.intensity import IntensityScale
from dw2d3d.data.transforms.origin import about
from dw2d3d.ops import points_in_boxes
from dw2d3d.structures import Frame

_AS_GIVEN = IntensityScale()


class ScanStore(CloudStore):
    """Numbered (N, 4) clouds: each frame's scan, followed by the points in each of its boxes.

    They are about each frame's origin, as its boxes are.

    Attributes:
        scans: (frames,) the number of each frame's scan. Box j of frame i is scans[i] + 1 + j.
    """

    def __init__(self, frames: list[Frame], scale: IntensityScale = _AS_GIVEN) -> None:
        version = ["lidar", scale, *map(_fingerprint, frames)]
        super().__init__(frames, partial(_clouds, scale), 4, version)
        self.scans = _first_clouds(frames)[:-1]


class NoScans:
    """The store of a detector that reads no LiDAR: every cloud is empty."""

    def __init__(self, frames: list[Frame]) -> None:
        starts = _first_clouds(frames)
        self.scans, self.sizes = starts[:-1], np.zeros(starts[-1], np.int64)

    def __getitem__(self, cloud: int) -> np.ndarray:
        return np.zeros((0, 4), np.float32)


def _first_clouds(frames: list[Frame]) -> np.ndarray:
    return np.cumsum([0] + [1 + len(frame.labels.boxes) for frame in frames])


def _fingerprint(frame: Frame) -> str:
    numbers = np.r_[frame.labels.boxes.flat, frame.origin]
    return hashlib.sha256(numbers.tobytes()).hexdigest()


def _clouds(scale: IntensityScale, frame: Frame) -> list[np.ndarray]:
    scan = scale.apply(about(read_scan(frame), frame.origin))
    clouds = [scan]
    x = scan[:, 0].copy()
    for box in frame.labels.boxes:
        near = scan[np.abs(x - box[0]) <= np.hypot(box[3], box[4]) / 2]
        inside = points_in_boxes(torch.from_numpy(near), torch.from_numpy(box[None]).float())
        clouds.append(near[inside[0].numpy()])
    return clouds
