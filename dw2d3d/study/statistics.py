"""Telling a gain from noise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean, variance
from typing import NamedTuple

from scipy import optimize, stats

LEVEL, POWER = 0.05, 0.8
MOST_SEEDS = 10_000
BETTER, WORSE, UNCLEAR = "better", "worse", "not distinguishable"

Scores = Sequence["float | None"]  # one for each seed; None where the run did not finish


class Difference(NamedTuple):
    """An arm minus its baseline. A figure that the runs do not give is None."""

    delta: float | None = None
    ci_low: float | None = None  # Welch's 95% interval, which is not corrected
    ci_high: float | None = None
    p: float | None = None
    p_holm: float | None = None
    verdict: str = UNCLEAR
    seeds_needed: int | None = None  # for each arm, to find a true gain of `delta`
    smallest_gain: float | None = None  # that these seeds would find


def differences(pairs: Sequence[tuple[Scores, Scores]]) -> list[Difference]:
    """Test each (baseline, arm) pair, with verdicts that are corrected for the number of pairs.

    A pair that lacks a run gets no verdict: the runs that fail are seldom a random sample.
    """
    tested = [_welch(baseline, arm) for baseline, arm in pairs]
    corrected = holm([1.0 if each.p is None else each.p for each in tested])
    return [
        each if each.p is None else each._replace(p_holm=p, verdict=_verdict(each.delta, p))
        for each, p in zip(tested, corrected)
    ]


def with_power(difference: Difference, baseline: Scores, arm: Scores, tests: int) -> Difference:
    """Add what a t-test at LEVEL / `tests` finds with POWER, if the spread is as observed."""
    if difference.p is None or difference.delta is None:
        return difference
    spread = math.sqrt((variance(known(baseline)) + variance(known(arm))) / 2)
    if spread == 0:
        return difference
    level, effect = LEVEL / tests, abs(difference.delta) / spread
    smallest = optimize.brentq(lambda size: _power(size, len(arm), level) - POWER, 0, 1e4)
    return difference._replace(
        seeds_needed=seeds_needed(effect, level), smallest_gain=smallest * spread
    )


def seeds_needed(effect: float, level: float) -> int | None:
    """Count the seeds that find a gain of `effect` standard deviations; None past MOST_SEEDS."""
    if _power(effect, MOST_SEEDS, level) < POWER:
        return None
    if _power(effect, 2, level) >= POWER:
        return 2
    return math.ceil(optimize.brentq(lambda n: _power(effect, n, level) - POWER, 2, MOST_SEEDS))


def holm(p_values: Sequence[float]) -> list[float]:
    corrected, largest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        largest = max(largest, (len(p_values) - rank) * p_values[index])
        corrected[index] = min(largest, 1.0)
    return corrected


def mean_and_sd(scores: Scores) -> tuple[float | None, float | None]:
    values = known(scores)
    return fmean(values) if values else None, variance(values) ** 0.5 if len(values) > 1 else None


def known(scores: Scores) -> list[float]:
    return [score for score in scores if score is not None]


def _welch(baseline: Scores, arm: Scores) -> Difference:
    samples = known(baseline), known(arm)
    if not all(samples):
        return Difference()
    delta = fmean(samples[1]) - fmean(samples[0])
    if min(map(len, samples)) < 2:
        return Difference(delta)
    shares = [variance(sample) / len(sample) for sample in samples]
    reach, p = 0.0, 1.0  # seeds that all agree, as at AP 0, tell nothing of the noise
    if total := sum(shares):
        freedom = 1 / sum((share / total) ** 2 / (len(s) - 1) for share, s in zip(shares, samples))
        reach = float(stats.t.isf(LEVEL / 2, freedom)) * math.sqrt(total)
        p = 2 * float(stats.t.sf(abs(delta) / math.sqrt(total), freedom))
    return Difference(delta, delta - reach, delta + reach, None if None in (*baseline, *arm) else p)


def _verdict(delta: float | None, p: float) -> str:
    return UNCLEAR if p >= LEVEL or not delta else BETTER if delta > 0 else WORSE


def _power(effect: float, seeds: float, level: float) -> float:
    freedom = 2 * seeds - 2
    critical = stats.t.isf(level / 2, freedom)
    return float(stats.nct.sf(critical, freedom, effect * math.sqrt(seeds / 2)))
