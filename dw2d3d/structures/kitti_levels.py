"""The KITTI benchmark's classes and levels of difficulty."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dw2d3d.structures.kitti_objects import KittiObjects


class Level(NamedTuple):
    min_height: float  # of the 2D box, in pixels
    max_occlusion: int
    max_truncation: float

    def admits(self, labels: KittiObjects) -> np.ndarray:
        """(N,) which true boxes are easy enough for this level."""
        return (
            (heights(labels) > self.min_height)
            & (labels.occlusion <= self.max_occlusion)
            & (labels.truncation <= self.max_truncation)
        )


CLASSES = ("Car", "Pedestrian", "Cyclist")
LEVELS = {"easy": Level(40, 0, 0.15), "moderate": Level(25, 1, 0.3), "hard": Level(25, 2, 0.5)}


def heights(objects: KittiObjects) -> np.ndarray:
    """(N,) heights of the 2D boxes."""
    return np.abs(objects.boxes_2d[:, 3] - objects.boxes_2d[:, 1])
