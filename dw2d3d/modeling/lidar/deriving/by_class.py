"""Settings that each class has. `boxes` are each class's (N, 7) training boxes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from dw2d3d.config.choices import Choices, entry
from dw2d3d.config.values import get_key

CAR_SIZE = (3.9, 1.6, 1.56)
_PASTE = "INPUT.LIDAR.PASTE_COUNT"
_KITTI_FOOTPRINTS = {"Car": CAR_SIZE[:2], "Pedestrian": (0.8, 0.6), "Cyclist": (1.76, 0.6)}
_PASTED_SHARE = 0.05  # of the range's floor, at most


def usual_size(boxes: np.ndarray) -> np.ndarray:
    """The (3,) median l, w and h of (N, 7) boxes."""
    return (
        np.median(boxes[:, 3:6], 0).round(3).clip(min=0.001) if len(boxes) else np.array(CAR_SIZE)
    )


def borrowed(choices: Choices, key: str, boxes: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """What cannot be measured: for each class, the recipe's value for KITTI's nearest in size."""
    setting, values = get_key(choices.recipe, key), {}
    for name, own in boxes.items():
        ratios = np.sort(usual_size(own)[:2]) / np.sort(list(_KITTI_FOOTPRINTS.values()))
        nearest = list(_KITTI_FOOTPRINTS)[np.abs(np.log(ratios)).sum(1).argmin()]
        values[name] = entry(setting, nearest)
    return values


def derive_by_class(choices: Choices, boxes: Mapping[str, np.ndarray]) -> None:
    """DW's thresholds, and as much ground-truth sampling as the range has space for."""
    for key in ("MODEL.DW.IOU_THRESHOLD", "INPUT.LIDAR.PASTE_MIN_POINTS"):
        choices.settle(key, borrowed(choices, key, boxes))
    counts, bounds = borrowed(choices, _PASTE, boxes), choices.cfg.MODEL.POINT_RANGE
    space = _PASTED_SHARE * (bounds[3] - bounds[0]) * (bounds[4] - bounds[1])
    covered = sum(count * usual_size(boxes[name])[:2].prod() for name, count in counts.items())
    share = min(1, len(_KITTI_FOOTPRINTS) / len(boxes), space / (covered or space))
    choices.settle(_PASTE, {name: round(count * share) for name, count in counts.items()})
