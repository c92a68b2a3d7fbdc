"""The overlapping boxes of all frames at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dw2d3d.ops import paired_iou_2d, paired_iou_3d, paired_iou_bev
from dw2d3d.ops.iou import shared_area_2d
from dw2d3d.structures import KittiObjects

_PAIRS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Pool:
    """The objects of many frames in file order, with scores and with names in lower case."""

    objects: KittiObjects
    frames: np.ndarray  # (N,) the frame of each, rising

    @classmethod
    def of(cls, frames: Sequence[KittiObjects]) -> Pool:
        frames = [replace(f, scores=np.ones(len(f))) if f.scores is None else f for f in frames]
        columns = {
            field.name: np.concatenate([getattr(frame, field.name) for frame in frames])
            for field in fields(KittiObjects)
        }
        columns["names"] = np.char.lower(columns["names"])
        sizes = [len(frame) for frame in frames]
        return cls(KittiObjects(**columns), np.arange(len(frames)).repeat(sizes))

    def __getitem__(self, mask: np.ndarray) -> Pool:
        return Pool(self.objects[mask], self.frames[mask])


class Pairs(NamedTuple):
    """P pairs of a detection and a ground-truth box, sorted by the first and then the second."""

    detections: np.ndarray  # (P,) rows
    truths: np.ndarray  # (P,) rows
    overlaps: np.ndarray  # (P,)

    def take(self, rows: np.ndarray) -> Pairs:
        return Pairs(*(column[rows] for column in self))


def overlapping_pairs(detections: Pool, truths: Pool, measure: str, threshold: float) -> Pairs:
    """The pairs that share a frame and overlap by more than `threshold`.

    `measure` is the IoU in `2d`, `bev` or `3d`; or `cover`, the part of a detection's 2D box that
    lies inside the other.
    """
    a, b = (_boxes(x.objects, measure) for x in (detections, truths))
    firsts = np.searchsorted(truths.frames, detections.frames, "left")
    counts = np.searchsorted(truths.frames, detections.frames, "right") - firsts
    ends = counts.cumsum()
    total = int(counts.sum())

    # Pairs are numbered, not listed, so that memory holds one chunk and the few that overlap.
    kept = []
    for start in range(0, max(total, 1), _PAIRS_AT_ONCE):
        numbers = np.arange(start, min(start + _PAIRS_AT_ONCE, total))
        rows = np.searchsorted(ends, numbers, "right")
        columns = firsts[rows] + counts[rows] - ends[rows] + numbers
        overlaps = _OVERLAPS[measure](a[rows], b[columns]).numpy()
        kept.append(Pairs(rows, columns, overlaps).take(overlaps > threshold))
    return Pairs(*map(np.concatenate, zip(*kept)))


def _boxes(objects: KittiObjects, measure: str) -> Tensor:
    """(N, 4) image boxes, or (N, 7) on the camera's x, z and −y axes, which need no calibration."""
    if measure in ("2d", "cover"):
        return torch.tensor(objects.boxes_2d, dtype=torch.float64)
    x, y, z = objects.locations.T
    height, width, length = objects.sizes.T
    boxes = np.c_[x, z, height / 2 - y, length, width, height, -objects.rotation_y]
    return torch.tensor(boxes, dtype=torch.float64)


def _cover(a: Tensor, b: Tensor) -> Tensor:
    shared = shared_area_2d(a, b)
    return torch.where(shared > 0, shared / (a[:, 2:] - a[:, :2]).prod(1), 0.0)


_OVERLAPS = {"2d": paired_iou_2d, "cover": _cover, "bev": paired_iou_bev, "3d": paired_iou_3d}
