"""A comparison's figures as text, for the report and the console."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

Row = Mapping[str, Any]


def figure(value: float | None, spec: str = ".1f") -> str:
    return "–" if value is None else format(value, spec).replace("-", "−")


def spread(mean_and_sd: Sequence[float | None]) -> str:
    mean, sd = mean_and_sd
    return figure(mean) + ("" if sd is None else f" ± {sd:.1f}")


def interval(row: Row) -> str:
    if row["ci_low"] == row["ci_high"]:  # None, or of scores that do not vary
        return "–"
    return f"{figure(row['ci_low'], '+.1f')} to {figure(row['ci_high'], '+.1f')}"


def verdict(row: Row) -> str:
    missing = [*row["baseline"], *row["values"]].count(None)
    return row["verdict"] + f" (runs missing: {missing})" * bool(missing)


def duration(seconds: float) -> str:
    if seconds < 600:
        return f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"


def subject(row: Row, comparisons: Sequence[Row]) -> str:
    """The detector, with the end of its test set's name if it has several."""
    sets = {other["dataset"] for other in comparisons if other["detector"] == row["detector"]}
    return row["detector"] + f" on {row['dataset'][-24:]}" * (len(sets) > 1)


def summary(comparisons: Sequence[Row]) -> str:
    rows = [
        {
            "Detector": subject(row, comparisons),
            "Metric": row["metric"],
            "Arm": row["arm"],
            "Baseline": spread((row["baseline_mean"], row["baseline_sd"])),
            "Change": figure(row["delta"], "+.1f"),
            "95% interval": interval(row),
            "Verdict": verdict(row),
        }
        for row in comparisons
    ]
    return tabulate(rows, "keys", disable_numparse=True)
