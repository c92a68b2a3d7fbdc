"""The write-ups say what the committed reports hold, and these are of the committed studies."""

import json
import re
import runpy
from pathlib import Path

import pytest
from scipy import stats

from dw2d3d.study.definition import read_study
from dw2d3d.study.report import wording

ROOT = Path(__file__).parents[2]
REPORTS = ROOT / "reports"


def files(pattern):
    found = sorted(REPORTS.glob(pattern))
    return pytest.mark.parametrize("file", found, ids=lambda file: file.stem)


def test_the_tables_are_those_of_the_reports():
    script = runpy.run_path(str(REPORTS / "summarize.py"))
    for name, studies in script["TABLES"].items():
        page = (REPORTS / f"{name}.md").read_text(encoding="utf-8")
        assert script["table"](studies) + "\n\n" in page


def test_the_summary_in_the_manual_is_that_of_the_reports():
    page = (ROOT / "docs/evidence.md").read_text(encoding="utf-8")
    lines = re.findall(r"^\| .*\(\.\./reports/(\w+)\.yaml\)(.*)", page, re.MULTILINE)
    assert lines
    for study, cells in lines:
        (row,) = json.loads((REPORTS / f"{study}.json").read_bytes())["comparisons"]
        change = wording.figure(row["delta"], "+.1f")
        assert cells.endswith(f"| {len(row['values'])} | {change} | {wording.interval(row)} |")


@files("*.yaml")
def test_every_study_is_listed_where_it_belongs(file):
    assert read_study(file).arms
    done, not_run = (REPORTS / "README.md").read_text(encoding="utf-8").split("## Not run")
    assert f"({file.name})" in (done if file.with_suffix(".json").exists() else not_run)


@files("*.json")
def test_a_report_has_all_the_runs_of_its_study(file):
    report, study = json.loads(file.read_bytes()), read_study(file.with_suffix(".yaml"))
    assert report["seeds"] == list(study.seeds) and not report["failed"] + report["unfinished"]
    pairs = [(row["detector"], row["arm"]) for row in report["comparisons"]]
    assert pairs == [(detector, arm) for detector in study.detectors for arm in study.arms]
    for row in report["comparisons"]:
        welch = stats.ttest_ind(row["values"], row["baseline"], equal_var=False)
        assert (row["ci_low"], row["ci_high"]) == pytest.approx(welch.confidence_interval())
