"""Anchors, and the other settings that each class has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from dw2d3d.config.choices import Choices, entry
from dw2d3d.config.defaults import PER_CLASS_KEYS
from dw2d3d.config.values import get_key
from dw2d3d.modeling.lidar.deriving.grid import Grid

_HEAD, _PASTE = "MODEL.ANCHOR_HEAD", "INPUT.LIDAR.PASTE_COUNT"
_KITTI_FOOTPRINTS = {"Car": (3.9, 1.6), "Pedestrian": (0.8, 0.6), "Cyclist": (1.76, 0.6)}
_LEAST_NEGATIVE_IOU = 0.15  # the anchors to compare with each box grow as its inverse square
_UNMATCHED_SHARE = 0.1
_PASTED_SHARE = 0.05  # of the range's floor, at most


def usual_size(boxes: np.ndarray) -> np.ndarray:
    """The (3,) median l, w and h of (N, 7) boxes."""
    if not len(boxes):
        return np.array(PER_CLASS_KEYS[f"{_HEAD}.SIZE"])
    return np.median(boxes[:, 3:6], 0).round(3).clip(min=0.001)


def derive_by_class(choices: Choices, boxes: Mapping[str, np.ndarray]) -> None:
    """From each class's (N, 7) training boxes.

    What cannot be measured is the recipe's for the KITTI class that is nearest in size.
    """
    cfg, sizes = choices.cfg, {name: usual_size(own) for name, own in boxes.items()}
    alike = {name: _nearest_in_kitti(size) for name, size in sizes.items()}

    def borrowed(key: str) -> dict[str, Any]:
        return {name: entry(get_key(choices.recipe, key), alike[name]) for name in boxes}

    choices.settle(f"{_HEAD}.SIZE", {name: size.tolist() for name, size in sizes.items()})
    heights = {name: np.median(own[:, 2]).round(3) for name, own in boxes.items() if len(own)}
    choices.settle(f"{_HEAD}.Z", {**borrowed(f"{_HEAD}.Z"), **heights})

    negative, positive = borrowed(f"{_HEAD}.NEGATIVE_IOU"), borrowed(f"{_HEAD}.POSITIVE_IOU")
    for name, own in boxes.items():
        # A box whose best anchor is below the negative IoU is never learnt.
        reached = np.quantile(best_anchor_ious(cfg, name, own), _UNMATCHED_SHARE) if len(own) else 1
        cut = max(negative[name] - max(reached, _LEAST_NEGATIVE_IOU), 0)
        negative[name], positive[name] = (round(x[name] - cut, 2) for x in (negative, positive))
        # If the user set one of the two, the other stays on its own side of that.
        low, high = (choices.chosen(f"{_HEAD}.{x}_IOU", name) for x in ("NEGATIVE", "POSITIVE"))
        negative[name], positive[name] = (
            min(negative[name], high or 1),
            max(positive[name], low or 0),
        )
    choices.settle(f"{_HEAD}.NEGATIVE_IOU", negative)
    choices.settle(f"{_HEAD}.POSITIVE_IOU", positive)

    for key in ("MODEL.DW.IOU_THRESHOLD", "INPUT.LIDAR.PASTE_MIN_POINTS"):
        choices.settle(key, borrowed(key))
    counts, bounds = borrowed(_PASTE), cfg.MODEL.POINT_RANGE
    room = _PASTED_SHARE * (bounds[3] - bounds[0]) * (bounds[4] - bounds[1])
    covered = sum(count * sizes[name][:2].prod() for name, count in counts.items())
    share = min(1, len(_KITTI_FOOTPRINTS) / len(boxes), room / (covered or room))
    choices.settle(_PASTE, {name: round(count * share) for name, count in counts.items()})


def best_anchor_ious(cfg: CfgNode, name: str, boxes: np.ndarray) -> np.ndarray:
    """(N,) IoUs, as anchors are assigned, of a class's (N, 7) boxes with their best anchors.

    Each box is put at a random place among the anchors, as augmentation does.
    """
    grid = Grid.of(cfg)
    offsets = np.random.default_rng(0).uniform(0, 0.5, (len(boxes), 2))
    offsets *= grid.cell(cfg)[:2] * grid.anchor_stride
    own, anchor = np.sort(boxes[:, 3:5]), np.sort(entry(cfg.MODEL.ANCHOR_HEAD.SIZE, name)[:2])
    shared = ((own + anchor) / 2 - offsets).clip(0, np.minimum(own, anchor)).prod(1)
    return shared / (own.prod(1) + anchor.prod() - shared)


def _nearest_in_kitti(size: Sequence[float] | np.ndarray) -> str:
    ratios = np.sort(size[:2]) / np.sort(list(_KITTI_FOOTPRINTS.values()))
    return list(_KITTI_FOOTPRINTS)[np.abs(np.log(ratios)).sum(1).argmin()]
