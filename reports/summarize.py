"""Prints the tables of claims.md and variants.md from the reports, and draws their plots."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from dw2d3d.study.report import plots, wording

HERE = Path(__file__).parent
TABLES = {
    "claims": (
        *("votenet", "votenet_late", "pointpillars", "second", "fcos", "faster_rcnn"),
        *("votenet_ablation", "votenet_beta", "votenet_controls", "fcos_threshold"),
    ),
    "variants": ("search_2d", "search_3d", "confirm_2d", "confirm_3d"),
}
HEADER = """\
| Study | Seeds | Metric | Detected | Arm | Baseline | Change | 95% interval | Verdict | Findable |
|---|--:|---|--:|---|--:|--:|--:|---|--:|"""


def comparisons(studies: Sequence[str]) -> Iterator[dict[str, Any]]:
    for study in studies:
        report = json.loads((HERE / f"{study}.json").read_bytes())
        detected = {arm["arm"]: fmean(arm["detected_shares"]) for arm in report["arms"]}
        for row in report["comparisons"]:
            yield {**row, "study": study, "detected": detected[row["arm"]]}


def table(studies: Sequence[str]) -> str:
    lines = [
        f"| [{row['study']}]({row['study']}.yaml) | {len(row['values'])} | {row['metric']} "
        f"| {row['detected']:.0%} | {row['arm']} "
        f"| {wording.spread((row['baseline_mean'], row['baseline_sd']))} "
        f"| {wording.figure(row['delta'], '+.1f')} | {wording.interval(row)} "
        f"| {wording.verdict(row)} | {row['smallest_gain']:.1f} |"
        for row in comparisons(studies)
    ]
    return "\n".join([HEADER, *lines])


if __name__ == "__main__":
    for name, studies in TABLES.items():
        rows = [{**row, "detector": row["study"]} for row in comparisons(studies)]
        (HERE / f"{name}.svg").write_text(plots.forest(rows), encoding="utf-8")
        print(table(studies), end="\n\n")
