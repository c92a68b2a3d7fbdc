"""A study's figures, as report.json holds them."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from dw2d3d.modeling.build import spec_of
from dw2d3d.study.definition import BASELINE
from dw2d3d.study.plan import Plan, overlaps
from dw2d3d.study.runs import Run
from dw2d3d.study.statistics import differences, mean_and_sd, with_power

# The first that an evaluator gives is its headline.
_HEADLINES = (r"bbox/AP", r"mean/3d/moderate/AP40", r"mAP@0\.5", r"mAP@.*")
_BY_CLASS = re.compile(
    r"bbox/(?:(?P<name>.+)/)?(?P<kind>AP|AP50|AP75)"
    r"|(?:mean|(?P<name2>.+))/(?P<kind2>(?:3d|bev)/moderate/AP40)"
    r"|(?:m|(?P<name3>.+)/)(?P<kind3>AP@[\d.]+)"
)
_MIXED = (
    "{detector}, {arm}: no verdict, since the arm and its baseline were trained by versions of "
    "dw2d3d that read or score data differently. --overwrite trains both with this one."
)


def findings(plan: Plan) -> dict[str, Any]:
    rows = [row for detector in plan.runs for row in _comparisons(plan, detector)]
    mixed = [row for row in rows if _mixes_revisions(plan.runs[row["detector"]], row["arm"])]
    pairs = [([None], [None]) if row in mixed else (row["baseline"], row["values"]) for row in rows]
    for row, (baseline, values), difference in zip(rows, pairs, differences(pairs)):
        row.update(with_power(difference, baseline, values, tests=len(rows))._asdict())
    runs = [(run, run.outcome()) for run in plan.in_order()]
    versions = [outcome["versions"] for _, outcome in runs if "versions" in outcome]
    baselines = [arms[BASELINE][0] for arms in plan.runs.values()]
    remarks = [remark for run in baselines for remark in overlaps(plan, run, allowed=True)]
    remarks += map(_MIXED.format_map, mixed)
    return {
        "title": plan.study.title,
        "seeds": list(plan.study.seeds),
        "comparisons": rows,
        "remarks": list(dict.fromkeys(remarks)),
        "failed": [_described(run, error=o["error"]) for run, o in runs if "error" in o],
        "unfinished": [_described(run) for run, outcome in runs if not outcome],
        "classes": [row for detector in plan.runs for row in _class_rows(plan, detector)],
        "arms": [
            _arm_row(runs, arms[BASELINE][0])
            for arms in plan.runs.values()
            for runs in arms.values()
        ],
        "versions": [each for i, each in enumerate(versions) if each not in versions[:i]],
    }


def _mixes_revisions(arms: Mapping[str, Sequence[Run]], arm: str) -> bool:
    """Whether any seed's two runs differ in REVISION. A seed added to both later is fair."""
    pairs = (pair for pair in zip(arms[BASELINE], arms[arm]) if all(run.finished for run in pair))
    return any(a.outcome().get("revision") != b.outcome().get("revision") for a, b in pairs)


def _comparisons(plan: Plan, detector: str) -> Iterator[dict[str, Any]]:
    arms = plan.runs[detector]
    domain = "3d" if spec_of(arms[BASELINE][0].cfg()).pipeline.sensors.is_3d else "2d"
    for dataset in arms[BASELINE][0].config["DATASETS.TEST"]:
        table = _scores(arms, dataset)
        headlines = (key for pattern in _HEADLINES for key in table if re.fullmatch(pattern, key))
        metric = plan.study.detectors[detector].metric or next(headlines, None)
        scores = table[metric or ""]
        baseline = dict(zip(("baseline_mean", "baseline_sd"), mean_and_sd(scores[BASELINE])))
        for arm in plan.study.arms:
            yield {
                "domain": domain,
                "detector": detector,
                "dataset": dataset,
                "arm": arm,
                "metric": metric,
                "baseline": scores[BASELINE],
                "values": scores[arm],
                **baseline,
                **dict(zip(("mean", "sd"), mean_and_sd(scores[arm]))),
            }


def _class_rows(plan: Plan, detector: str) -> Iterator[dict[str, Any]]:
    """Yield each arm's mean and sd for each class, and for all classes together (None)."""
    arms = plan.runs[detector]
    for dataset in arms[BASELINE][0].config["DATASETS.TEST"]:
        table = _scores(arms, dataset)
        for match in filter(None, map(_BY_CLASS.fullmatch, table)):
            yield {
                "detector": detector,
                "dataset": dataset,
                "metric": match["kind"] or match["kind2"] or match["kind3"],
                "class": match["name"] or match["name2"] or match["name3"],
                "arms": {arm: _rounded(mean_and_sd(table[match[0]][arm])) for arm in arms},
            }


def _arm_row(runs: Sequence[Run], baseline: Run) -> dict[str, Any]:
    first = runs[0]
    return {
        "detector": first.detector,
        "arm": first.arm,
        "steps": first.steps,
        "changes": {key: v for key, v in first.config.items() if v != baseline.config[key]},
        "training_seconds": [_training_seconds(run) for run in runs],
        "detected_shares": [_detected_share(run) for run in runs],
        "folders": [f"runs/{run.folder.name}" for run in runs],
    }


def _training_seconds(run: Run) -> float | None:
    """Add up the time of its steps, counting each once however often the run was stopped."""
    seconds, done = 0.0, 0.0
    for line in run.log():
        if "time" in line:
            seconds += (line["iteration"] + 1 - done) * line["time"]
            done = line["iteration"] + 1
    return round(seconds, 1) if run.finished else None


def _detected_share(run: Run) -> float | None:
    """The mean share of the positives that were detected. DW does little where it is small."""
    shares = [line["dw/detected"] for line in run.log() if "dw/detected" in line]
    return round(fmean(shares), 3) if shares and run.finished else None


def _scores(arms: Mapping[str, Sequence[Run]], dataset: str) -> dict[str, dict[str, list[Any]]]:
    """Tabulate a test set's scores by metric, arm and seed. A missing or NaN score is None."""
    table: dict[str, Any] = defaultdict(lambda: {arm: [None] * len(arms[arm]) for arm in arms})
    for arm, runs in arms.items():
        for seed, run in enumerate(runs):
            for metric, score in run.outcome().get("results", {}).get(dataset, {}).items():
                table[metric][arm][seed] = score if math.isfinite(score) else None
    return table


def _rounded(values: Sequence[float | None]) -> list[float | None]:
    return [None if value is None else round(value, 2) for value in values]


def _described(run: Run, **more: str) -> dict[str, Any]:
    place = {"detector": run.detector, "arm": run.arm, "seed": run.config["SEED"]}
    return {**place, "folder": f"runs/{run.folder.name}", **more}
