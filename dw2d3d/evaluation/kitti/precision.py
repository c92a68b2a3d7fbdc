"""From candidate pairs to average precision, for one class, level and kind of overlap."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numba
import numpy as np

from dw2d3d.evaluation.kitti.overlaps import Pairs

RECALL_POINTS = 41


class State(IntEnum):
    ABSENT = 0  # takes no part
    IGNORED = 1  # can be matched, but the match counts as nothing
    VALID = 2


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
        found = _match(pairs, scores[pairs.detections], scores)
        both_valid = valid_truths[found.pairs.truths] & valid[found.pairs.detections]
        self._thresholds = _sample_thresholds(found.made[both_valid], self._objects)

        # Here an ignored detection is only a last resort, so it changes no count.
        pairs = pairs.take(valid[pairs.detections])
        self.matches = _match(pairs, pairs.overlaps, scores)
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


class Matches(NamedTuple):
    """M matches. Each holds at the score thresholds t with broken < t ≤ made."""

    pairs: Pairs
    made: np.ndarray  # (M,)
    broken: np.ndarray  # (M,) −inf for one that lasts


def _match(pairs: Pairs, preferences: np.ndarray, scores: np.ndarray) -> Matches:
    """Let each ground-truth box, in file order, take the free detection that it prefers.

    This is KITTI's greedy matching, done for every score threshold at once.

    Args:
        pairs: the P candidates.
        preferences: (P,) higher is better; of two equals, the earlier detection.
        scores: (N,) of all detections.
    """
    pair_scores = scores[pairs.detections].astype(np.float64)
    order = np.argsort(-pair_scores, kind="stable")
    pairs = pairs.take(order)
    made, broken = _sweep(
        pairs.detections, pairs.truths, preferences[order].astype(np.float64), pair_scores[order]
    )
    ever = made > broken
    return Matches(pairs.take(ever), made[ever], broken[ever])


@numba.njit(cache=True)
def _sweep(
    detections: np.ndarray, truths: np.ndarray, preferences: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Admit detections by falling score, and mend the matching instead of redoing it.

    A new detection goes to the first ground-truth box that prefers it to what it holds. The one
    so freed tries the later boxes. A box only ever trades up, so no pair is visited twice.
    """
    count = len(detections)
    made, broken = np.full(count, -np.inf), np.full(count, -np.inf)
    held = np.full(truths.max() + 1 if count else 0, -1)  # a pair for each ground-truth box
    for first in range(count):
        if first > 0 and detections[first] == detections[first - 1]:
            continue
        pair, seeker = first, detections[first]
        while pair < count and detections[pair] == seeker:
            rival = held[truths[pair]]
            if rival < 0 or (preferences[pair], -seeker) > (preferences[rival], -detections[rival]):
                held[truths[pair]], made[pair] = pair, scores[first]
                if rival < 0:
                    break
                broken[rival] = scores[first]
                pair, seeker = rival, detections[rival]
            pair += 1
    return made, broken
