from __future__ import annotations

from typing import NamedTuple

from torch import Tensor


class Detections(NamedTuple):
    """One frame's N detections, as a model gives them."""

    boxes: Tensor  # (N, 4) left, top, right, bottom in pixels, or (N, 7)
    scores: Tensor  # (N,)
    labels: Tensor  # (N,) positions in DATASETS.CLASSES

    def at(self, rows: Tensor) -> Detections:
        return Detections(*(field[rows] for field in self))
