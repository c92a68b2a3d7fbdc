"""Telling a wrong convention in 3D labels, by whether undoing it fits the points better."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from dw2d3d.ops import to_box_frame

_SLICES = 8  # of a box's height
_SLACK = 0.525  # half a side, and a little for points on the faces


class MixUp(NamedTuple):
    message: str
    undo: Callable[[np.ndarray], np.ndarray]  # on (N, 7) boxes
    is_vertical: bool = False


def _raised(heights: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda boxes: boxes + boxes[:, 5:6] * (0, 0, heights, 0, 0, 0, 0)


def _reordered(*sizes: int) -> Callable[[np.ndarray], np.ndarray]:
    return lambda boxes: boxes[:, [0, 1, 2, *sizes, 6]]


MIX_UPS = {
    "bottom_for_centre": MixUp("z seems to be the bottom of a box. Add h / 2", _raised(0.5), True),
    "top_for_centre": MixUp("z seems to be h / 2 too high. Subtract that", _raised(-0.5), True),
    "degrees": MixUp(
        "yaw seems to be in degrees, not radians", lambda b: b * (*[1] * 6, math.pi / 180)
    ),
    "clockwise": MixUp("yaw seems to turn clockwise. Negate it", lambda b: b * (*[1] * 6, -1)),
    "swapped_l_w": MixUp(
        "l and w seem to be swapped, or yaw to start from +y and not +x", _reordered(4, 3, 5)
    ),
    "swapped_l_h": MixUp("The sizes seem to be h w l, not l w h", _reordered(5, 4, 3)),
    "swapped_w_h": MixUp("The sizes seem to be l h w, not l w h", _reordered(3, 5, 4)),
    "mirrored": MixUp(
        "The labels' y seems to point the other way from the points'. Negate y and yaw",
        lambda boxes: boxes * (1, -1, 1, 1, 1, 1, -1),
    ),
}


class Fill(NamedTuple):
    """How well N boxes are filled."""

    points: np.ndarray  # (N,)
    off_floor: np.ndarray  # (N,) those above the lowest slice, which the ground would fill
    slices: np.ndarray  # (N,) how many slices of its height hold a point

    @classmethod
    def of(cls, scan: np.ndarray, boxes: np.ndarray) -> Fill:
        """(P, 3 or more) points, sorted by x, in (N, 7) boxes."""
        rows, xs = np.zeros((len(boxes), 3), int), scan[:, 0].copy()
        for row, box in zip(rows, boxes):
            reach = _SLACK * np.hypot(box[3], box[4])
            near = scan[slice(*xs.searchsorted(np.array([box[0] - reach, box[0] + reach], "f4")))]
            near = near[np.abs(near[:, 1] - box[1]) <= reach]
            local = to_box_frame(torch.from_numpy(near[:, :3]), torch.from_numpy(box)).numpy()
            local = local / box[3:6].clip(1e-6)
            heights = local[(np.abs(local) <= _SLACK).all(1), 2]
            slices = ((heights + 0.5) * _SLICES).astype(int).clip(0, _SLICES - 1)
            row[:] = len(slices), np.count_nonzero(slices), len(np.unique(slices))
        return cls(*rows.T)

    @classmethod
    def cat(cls, parts: Sequence[Fill]) -> Fill:
        return cls(*map(np.concatenate, zip(*parts)))


def likeliest_mix_up(given: Fill, undone: dict[str, Fill]) -> tuple[str, str] | None:
    """The kind and message of the mix-up whose undoing helps most, if that is beyond chance."""
    leads = {}
    for kind, fill in undone.items():
        before, after = (
            x.slices if MIX_UPS[kind].is_vertical else x.off_floor for x in (given, fill)
        )
        better, worse = (
            int((a > 1.1 * b + 1).sum()) for a, b in ((after, before), (before, after))
        )
        is_beyond_chance = better - worse > 3 * math.sqrt(better + worse)
        if is_beyond_chance and better > max(3 * worse, 0.1 * len(before)):
            # Any move of a misplaced box may help. The right one brings the most points in.
            leads[kind] = np.sqrt(fill.off_floor).sum(), better, worse
    if not leads:
        return None
    kind = max(leads, key=leads.__getitem__)
    return kind, (
        f"{MIX_UPS[kind].message}. Of {len(given.points):,} boxes, {leads[kind][1]:,} would then "
        f"fit their points better, and {leads[kind][2]:,} worse."
    )
