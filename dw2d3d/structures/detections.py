from typing import NamedTuple

from torch import Tensor


class Detections(NamedTuple):
    """One frame's N 3D detections."""

    boxes: Tensor  # (N, 7)
    scores: Tensor  # (N,)
    labels: Tensor  # (N,)
