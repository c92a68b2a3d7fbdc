"""Which boxes count in the KITTI benchmark, for a class and a level of difficulty."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dw2d3d.structures import KittiObjects


class Level(NamedTuple):
    min_height: float  # of the 2D box, in pixels
    max_occlusion: int
    max_truncation: float


class State(IntEnum):
    ABSENT = 0  # takes no part
    IGNORED = 1  # can be matched, but the match counts as nothing
    VALID = 2


CLASSES = ("Car", "Pedestrian", "Cyclist")
LEVELS = {"easy": Level(40, 0, 0.15), "moderate": Level(25, 1, 0.3), "hard": Level(25, 2, 0.5)}
METRICS = ("2d", "bev", "3d", "aos")
RECALL_POINTS = 41

_NEIGHBOURS = {"car": "van", "pedestrian": "person_sitting"}


def iou_threshold(name: str) -> float:
    """The IoU that a match must exceed, in every metric."""
    return 0.7 if name.lower() == "car" else 0.5


def truth_states(truths: KittiObjects, name: str, level: Level) -> np.ndarray:
    """(N,) the `State` of each true box. Names are in lower case."""
    own = truths.names == name
    meets_level = (
        (heights(truths) > level.min_height)
        & (truths.occlusion <= level.max_occlusion)
        & (truths.truncation <= level.max_truncation)
    )
    related = own | (truths.names == _NEIGHBOURS.get(name, name))
    return np.select([own & meets_level, related], [State.VALID, State.IGNORED], State.ABSENT)


def detection_states(detections: KittiObjects, name: str, level: Level) -> np.ndarray:
    """(N,) the `State` of each detection. Names are in lower case."""
    short = heights(detections) < level.min_height  # of any class, as in the devkit
    return np.select([short, detections.names == name], [State.IGNORED, State.VALID], State.ABSENT)


def heights(objects: KittiObjects) -> np.ndarray:
    """(N,) heights of the 2D boxes."""
    return np.abs(objects.boxes_2d[:, 3] - objects.boxes_2d[:, 1])
