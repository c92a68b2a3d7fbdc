"""Which boxes count in the KITTI benchmark, for a class and a level of difficulty."""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from dw2d3d.structures import KittiObjects
from dw2d3d.structures.kitti_levels import Level, heights


class State(IntEnum):
    ABSENT = 0  # takes no part
    IGNORED = 1  # can be matched, but the match counts as nothing
    VALID = 2


METRICS = ("2d", "bev", "3d", "aos")
RECALL_POINTS = 41

_NEIGHBOURS = {"car": "van", "pedestrian": "person_sitting"}


def iou_threshold(name: str) -> float:
    """The IoU that a match must exceed, in every metric."""
    return 0.7 if name.lower() == "car" else 0.5


def truth_states(truths: KittiObjects, name: str, level: Level) -> np.ndarray:
    """(N,) the `State` of each true box. Names are in lower case."""
    own = truths.names == name
    related = own | (truths.names == _NEIGHBOURS.get(name, name))
    return np.select(
        [own & level.admits(truths), related], [State.VALID, State.IGNORED], State.ABSENT
    )


def detection_states(detections: KittiObjects, name: str, level: Level) -> np.ndarray:
    """(N,) the `State` of each detection. Names are in lower case."""
    short = heights(detections) < level.min_height  # of any class, as in the devkit
    return np.select([short, detections.names == name], [State.IGNORED, State.VALID], State.ABSENT)
