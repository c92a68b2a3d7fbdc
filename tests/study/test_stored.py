"""format_1/ is a study as the first release with studies stored it, less weights and log.txt."""

import json
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

from dw2d3d.cli import main
from dw2d3d.study.definition import read_study
from dw2d3d.study.plan import Plan

STORED = Path(__file__).with_name("format_1")


def write_scans():
    for part in ("points", "labels"):
        Path("scans", part).mkdir(parents=True)
    corners = np.mgrid[-1.8:1.8:9j, -0.7:0.7:5j, -0.7:0.7:5j].reshape(3, -1).T
    for frame, centre in enumerate([(9, 2, -1), (20, -6, -1)]):
        np.save(f"scans/points/{frame}.npy", (corners + centre).astype(np.float32))
        Path(f"scans/labels/{frame}.txt").write_text("{} {} {} 3.9 1.6 1.5 0 car\n".format(*centre))


def test_format_1_opens_whole_and_trains_nothing_again(started, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scans()
    shutil.copytree(STORED, "out")
    main(["compare", "out/study.yaml", "--output", "out"])
    now, then = (json.loads(Path(folder, "report.json").read_bytes()) for folder in ("out", STORED))
    assert not started and then["comparisons"][0]["delta"] is not None
    assert {key: now[key] for key in then} == then


@pytest.mark.parametrize("opened_before", [False, True])
def test_format_1_does_not_stand_for_scans_mended_since(
    started, tmp_path, monkeypatch, opened_before
):
    monkeypatch.chdir(tmp_path)
    write_scans()
    shutil.copytree(STORED, "out")
    if opened_before:
        main(["compare", "out/study.yaml", "--output", "out"])
    scan = Path("scans/points/0.npy")
    np.save(scan, np.load(scan) + np.float32(0.1))
    os.utime(scan, (0, 0 if opened_before else time.time() + 1))
    plan = Plan(read_study("out/study.yaml"), tmp_path / "out")
    assert not any(run.finished for run in plan.in_order())


def test_a_new_arm_gets_no_verdict_against_a_format_1_baseline(started, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scans()
    shutil.copytree(STORED, "out")
    with Path("out/study.yaml").open("a") as study:
        study.write("arms: [dw, ghm]\n")
    main(["compare", "out/study.yaml", "--output", "out"])
    report = json.loads(Path("out/report.json").read_bytes())
    assert [run.arm for run in started] == ["ghm"]
    assert [row["delta"] is None for row in report["comparisons"]] == [False, True]
    assert "ghm: no verdict" in report["remarks"][-1]
