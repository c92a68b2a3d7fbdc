from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Found(NamedTuple):
    """One frame's N detections, as a user gets them."""

    boxes: np.ndarray  # (N, 4) or (N, 7)
    names: list[str]
    scores: np.ndarray  # (N,)

    @classmethod
    def of(cls, instances: Any, classes: Sequence[str]) -> Found:
        """Convert Detectron2's `Instances`, whose `pred_classes` index `classes`."""
        names = [classes[label] for label in instances.pred_classes.tolist()]
        return cls(
            instances.pred_boxes.tensor.numpy(force=True), names, instances.scores.numpy(force=True)
        )

    def at_least(self, score: float) -> Found:
        """Keep those that reach the score, best first. A diverged model's NaNs are left out."""
        rows = np.flatnonzero((self.scores >= score) & np.isfinite(self.boxes).all(1))
        rows = rows[np.argsort(-self.scores[rows], kind="stable")]
        return Found(self.boxes[rows], [self.names[row] for row in rows], self.scores[rows])
