"""docs/evidence.md says what the committed reports hold, and these are of the committed studies."""

import json
import runpy
from pathlib import Path

import pytest
from scipy import stats

from dw2d3d.study.definition import read_study

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "evidence.md").read_text(encoding="utf-8")


def files(pattern):
    found = sorted(DOCS.glob(f"results/{pattern}"))
    return pytest.mark.parametrize("file", found, ids=lambda file: file.stem)


def test_the_tables_are_those_of_the_reports():
    script = runpy.run_path(str(DOCS / "results/summarize.py"))
    claims, forms = map(script["table"], script["TABLES"].values())
    assert f"{claims}\n\n" in PAGE and f"{forms}\n\n" in PAGE


@files("*.yaml")
def test_every_study_is_listed_where_it_belongs(file):
    assert read_study(file).arms
    done, not_run = PAGE.split("## Not run")
    done += (DOCS / "speed.md").read_text(encoding="utf-8")
    assert f"(results/{file.name})" in (done if file.with_suffix(".json").exists() else not_run)


@files("*.json")
def test_a_report_has_all_the_runs_of_its_study(file):
    report, study = json.loads(file.read_bytes()), read_study(file.with_suffix(".yaml"))
    assert report["seeds"] == list(study.seeds) and not report["failed"] + report["unfinished"]
    pairs = [(row["detector"], row["arm"]) for row in report["comparisons"]]
    assert pairs == [(detector, arm) for detector in study.detectors for arm in study.arms]
    for row in report["comparisons"]:
        welch = stats.ttest_ind(row["values"], row["baseline"], equal_var=False)
        assert (row["ci_low"], row["ci_high"]) == pytest.approx(welch.confidence_interval())
