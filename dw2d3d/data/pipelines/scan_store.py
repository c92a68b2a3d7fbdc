"""Cropped LiDAR scans and the points of their objects."""

from __future__ import annotations

import hashlib
from functools import partial

import numpy as np
import torch

from dw2d3d.data.dataset import Record
from dw2d3d.data.formats.kitti import read_scan
from dw2d3d.data.io.cloud_store import CloudStore
from dw2d3d.data.transforms.intensity import IntensityScale
from dw2d3d.data.transforms.origin import about
from dw2d3d.ops import points_in_boxes

_AS_GIVEN = IntensityScale()


class ScanStore(CloudStore):
    """Numbered (N, 4) clouds: each frame's scan, followed by the points in each of its boxes.

    They are about a record's "origin", if it has one, as its boxes then are.

    Attributes:
        scans: (frames,) the number of each frame's scan. Box j of frame i is scans[i] + 1 + j.
    """

    def __init__(self, records: list[Record], scale: IntensityScale = _AS_GIVEN) -> None:
        version = ["lidar", scale, *map(_fingerprint, records)]
        super().__init__(records, partial(_clouds, scale), 4, version)
        self.scans = _first_clouds(records)[:-1]


class NoScans:
    """The store of a detector that reads no LiDAR: every cloud is empty."""

    def __init__(self, records: list[Record]) -> None:
        starts = _first_clouds(records)
        self.scans, self.sizes = starts[:-1], np.zeros(starts[-1], np.int64)

    def __getitem__(self, cloud: int) -> np.ndarray:
        return np.zeros((0, 4), np.float32)


def _first_clouds(records: list[Record]) -> np.ndarray:
    return np.cumsum([0] + [1 + len(record["boxes"]) for record in records])


def _fingerprint(record: Record) -> str:
    numbers = np.r_[record["boxes"].flat, record.get("origin", ())]
    return hashlib.sha256(numbers.tobytes()).hexdigest()


def _clouds(scale: IntensityScale, record: Record) -> list[np.ndarray]:
    scan = scale.apply(about(read_scan(record), record.get("origin", np.zeros(3))))
    clouds = [scan]
    x = scan[:, 0].copy()
    for box in record["boxes"]:
        near = scan[np.abs(x - box[0]) <= np.hypot(box[3], box[4]) / 2]
        inside = points_in_boxes(torch.from_numpy(near), torch.from_numpy(box[None]).float())
        clouds.append(near[inside[0].numpy()])
    return clouds
