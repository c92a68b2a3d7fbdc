"""From candidate pairs to average precision, for one class, level and kind of overlap."""

from __future__ import annotations

import numpy as np

from dw2d3d.evaluation.kitti.matching import match
from dw2d3d.evaluation.kitti.overlaps import Pairs
from dw2d3d.evaluation.kitti.rules import RECALL_POINTS, State


class PrecisionCurve:
    """Precision as a function of the score threshold.

    Args:
        pairs: those above the IoU threshold.
        truth_states: (M,), of which at least one is valid.
        detection_states: (N,)
        scores: (N,)
        excused: (N,) which detections are no false positives even if unmatched.
    """

    def __init__(
        self,
        pairs: Pairs,
        truth_states: np.ndarray,
        detection_states: np.ndarray,
        scores: np.ndarray,
        excused: np.ndarray,
    ) -> None:
        valid_truths, valid = truth_states == State.VALID, detection_states == State.VALID
        self._objects = int(valid_truths.sum())
        present = (truth_states[pairs.truths] != State.ABSENT) & (
            detection_states[pairs.detections] != State.ABSENT
        )
        pairs = pairs.take(present)

        # The benchmark matches twice: by score to choose its thresholds, then by IoU to count.
        found = match(pairs, scores[pairs.detections], scores)
        both_valid = valid_truths[found.pairs.truths] & valid[found.pairs.detections]
        self._thresholds = _sample_thresholds(found.made[both_valid], self._objects)

        # Here an ignored detection is only a last resort, so it changes no count.
        pairs = pairs.take(valid[pairs.detections])
        self.matches = match(pairs, pairs.overlaps, scores)
        self._is_true = valid_truths[self.matches.pairs.truths]
        self._is_liable = ~excused[self.matches.pairs.detections]
        self._liable_scores = scores[valid & ~excused]

    def averages(self, credit: np.ndarray | float = 1.0) -> dict[str, float]:
        """AP11, AP40 and APall in percent, where each of `matches` earns `credit` if it is true."""
        sampled = np.zeros(RECALL_POINTS)
        sampled[: len(self._thresholds)] = self._envelope(self._thresholds, credit)
        changes = np.unique(self.matches.made)[::-1]
        gains = np.diff(self._sum_matches(self._is_true, changes), prepend=0)
        area = (gains[gains > 0] * self._envelope(changes[gains > 0], credit)).sum()
        return {
            "AP11": 100 * float(sampled[::4].mean()),
            "AP40": 100 * float(sampled[1:].mean()),
            "APall": 100 * float(area / self._objects),
        }

    def _envelope(self, thresholds: np.ndarray, credit: np.ndarray | float) -> np.ndarray:
        """(T,) falling thresholds → (T,) the best precision at each or any later one."""
        true = self._sum_matches(self._is_true, thresholds)
        liable = _sum_from(self._liable_scores, np.ones(len(self._liable_scores)), thresholds)
        false = liable - self._sum_matches(self._is_liable, thresholds)
        earned = self._sum_matches(self._is_true * credit, thresholds)
        return np.maximum.accumulate((earned / np.maximum(true + false, 1))[::-1])[::-1]

    def _sum_matches(self, values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """The sum of `values` over the matches that hold at each threshold."""
        made, broken = self.matches.made, self.matches.broken
        return _sum_from(made, values, thresholds) - _sum_from(broken, values, thresholds)


def _sum_from(scores: np.ndarray, values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """For each of the falling thresholds, the sum of the values whose score reaches it."""
    first_reached = np.searchsorted(-thresholds, -scores)
    return np.bincount(first_reached, values, len(thresholds) + 1)[:-1].cumsum()


def _sample_thresholds(scores: np.ndarray, objects: int) -> np.ndarray:
    """Of falling true-positive scores, those nearest to each step of 1/40 in recall."""
    kept, target = [], 0.0
    for rank in range(1, len(scores) + 1):
        next_is_nearer = (rank + 1) / objects - target < target - rank / objects
        if rank == len(scores) or not next_is_nearer:
            kept.append(rank - 1)
            target += 1 / (RECALL_POINTS - 1)
    return scores[kept]
