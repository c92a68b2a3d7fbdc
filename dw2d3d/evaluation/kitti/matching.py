"""KITTI's greedy matching, at every score threshold in one pass."""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np

from dw2d3d.evaluation.kitti.overlaps import Pairs


class Matches(NamedTuple):
    """M matches. Each holds at the score thresholds t with broken < t ≤ made."""

    pairs: Pairs
    made: np.ndarray  # (M,)
    broken: np.ndarray  # (M,) −inf for one that lasts


def match(pairs: Pairs, preferences: np.ndarray, scores: np.ndarray) -> Matches:
    """Let each true box, in file order, take the free detection that it prefers.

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

    A new detection goes to the first true box that prefers it to what it holds, and the detection
    so freed tries the later boxes. A box only ever trades up, so no pair is visited twice.
    """
    count = len(detections)
    made, broken = np.full(count, -np.inf), np.full(count, -np.inf)
    held = np.full(truths.max() + 1 if count else 0, -1)  # a pair for each true box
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
