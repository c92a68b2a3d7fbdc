import base64
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from filelock import FileLock

from dw2d3d.cli import main
from dw2d3d.data import catalog
from dw2d3d.data.synth import write_streets
from dw2d3d.study.job import carry_out

ROOT = Path(__file__).parents[2]
FCOS = "detectors: {FCOS: fcos_dw}\nevaluations: 1\n"
WEIGHTINGS = """
import os
from dw2d3d import register_weighting

@register_weighting("{name}")
def weights(positives, verdict):
    {body}
"""


def weights_of(folder):
    return torch.load(folder / "model_final.pth", weights_only=True)["model"]


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_one_config_against_itself(started, quick, tmp_path):
    command = ["compare", "--config-file", "fcos_dw", "--demo", "--output", str(tmp_path), *quick]
    main([*command, "SOLVER.MAX_ITER", "60", "--seeds", "2"])
    (row,) = json.loads((tmp_path / "report.json").read_text())["comparisons"]
    results = [json.loads((run.folder / "results.json").read_text()) for run in started]
    scores = [each[row["dataset"]]["bbox/AP"] for each in results]
    assert [(run.config["MODEL.DW.ENABLED"], run.config["SEED"]) for run in started] == [
        (enabled, seed) for seed in (0, 1) for enabled in (False, True)
    ]
    assert (row["baseline"], row["values"]) == (scores[::2], scores[1::2]) and max(scores) > 0
    assert (row["domain"], row["detector"], row["arm"]) == ("2d", "fcos", "dw")
    assert row["ci_low"] < row["delta"] < row["ci_high"]
    for name in ("report.html", "report.md"):
        assert f"{row['mean']:.1f} ± {row['sd']:.1f}" in (tmp_path / name).read_text()
    assert [path.name for path in started[0].folder.glob("*.pth")] == ["model_final.pth"]


def test_only_new_runs_are_started_and_a_neutral_arm_equals_the_baseline(compare, started):
    compare(FCOS + "seeds: 1\narms: [dw]")
    compare(FCOS + "seeds: 1\narms: {dw: dw, none: {MODEL.DW.BETA: 0}}")
    assert [run.arm for run in started] == ["baseline", "dw", "none"]
    baseline, neutral = weights_of(started[0].folder), weights_of(started[2].folder)
    assert all(torch.equal(baseline[name], neutral[name]) for name in baseline)
    report = compare(FCOS + "seeds: 2\narms: [dw]", "--report-only")
    assert len(started) == 3 and [run["seed"] for run in report["unfinished"]] == [1, 1]
    with pytest.raises(SystemExit, match="no run of this study"):
        compare(FCOS, "--report-only", "SOLVER.MAX_ITER", 3)
    compare(FCOS + "seeds: 1\narms: [dw]", "--overwrite")
    assert len(started) == 5


def test_arms_start_from_a_shared_run_and_fail_with_it(compare, started):
    study = "demo: true\nseeds: 1\n"
    study += "detectors: {A: {config: fcos_dw, start_from: {config: fcos, set: %s}}}"
    compare(study % "{SOLVER.BASE_LR: 0.002}")
    shared, *arms = started
    assert [run.arm for run in started] == [None, "baseline", "dw"]
    for run in arms:
        assert f"Loaded {shared.folder}/model_final.pth" in (run.folder / "log.txt").read_text()
    with pytest.raises(SystemExit, match="runs that failed: 3"):
        compare(study % "{MODEL.WEIGHTS: absent.pth}")
    assert len(started) == 4
    compare(study % "{SOLVER.BASE_LR: 0.002}" + "\narms: [GHM]", "--overwrite")
    assert [run.finished for run in started[:3]] == [True, True, False]  # its start is gone
    with pytest.raises(SystemExit, match="comes from the run that all arms start from"):
        compare(study % "{}" + "\narms: {other: {MODEL.WEIGHTS: x.pth}}")


@pytest.mark.parametrize("body", ["raise KeyError('<b>broken')", "os._exit(9)"])
def test_a_failed_run_is_reported_and_the_others_go_on(compare, tmp_path, body):
    name = f"fails_{len(body)}"
    (tmp_path / f"{name}.py").write_text(WEIGHTINGS.format(name=name, body=body))
    with pytest.raises(SystemExit, match="runs that failed: 1"):
        compare(FCOS + f"seeds: 1\nimports: [{name}.py]\narms: [{name}]", "--jobs", 2)
    report = json.loads((tmp_path / "out/report.json").read_text())
    (row,), (failure,) = report["comparisons"], report["failed"]
    assert row["values"] == [None] and row["baseline"] != [None] and failure["arm"] == name
    cause = "&lt;b&gt;broken" if "raise" in body else "ended without a result"
    assert cause in (tmp_path / "out/report.html").read_text()
    assert "runs missing: 1" in (tmp_path / "out/report.md").read_text()


def test_a_killed_study_ends_as_an_unbroken_one(compare, started, quick, tmp_path):
    study, longer = "detectors: [fcos_dw]\nseeds: 1\narms: [dw*ghm]", ["SOLVER.MAX_ITER", "80"]
    unbroken = compare(study, *longer)
    baseline = started[0].folder  # copied, so that only the arm is trained twice
    shutil.copytree(baseline, tmp_path / "killed/runs" / baseline.name)
    command = [sys.executable, "-m", "dw2d3d", "compare", tmp_path / "study.yaml", "--demo"]
    command += ["--output", tmp_path / "killed", *quick, *longer]
    process = subprocess.Popen(command, cwd=ROOT, start_new_session=True)
    arm = tmp_path / "killed/runs" / started[1].folder.name
    try:
        wait_for((arm / "model_0000039.pth").exists)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert not (arm / "model_final.pth").exists()
    resumed = compare(study, *longer, output="killed")
    assert [run.folder for run in started[2:]] == [arm]
    for key in ("comparisons", "classes"):
        assert resumed[key] == unbroken[key]
    curves = [[line.get("bbox/AP") for line in run.log()] for run in started[1:]]
    assert curves[0] == curves[1] and curves[0][-1] > 0


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_and_the_page_needs_nothing_else(compare, started, own_streets, tmp_path):
    for label in own_streets.glob("training/label_2/*.txt"):
        label.write_text(label.read_text().replace("Car", "<script>class"))
    data = f"kitti:{own_streets}:train"
    study = "title: <script>title\nseeds: 1\ndetectors: {<script>detector: fcos_dw}\n"
    compare(
        study + "arms: {'<script>$\\x$|../a': dw}", "DATASETS.TRAIN", data, "DATASETS.TEST", data
    )
    page = Page((tmp_path / "out/report.html").read_text())
    assert "script" not in page.tags and "One seed proves nothing" in page.text
    assert all(f"<script>{name}" in page.text for name in ("title", "detector", "class", "$"))
    assert all(link.startswith(("data:", "#")) for link in page.links)
    plots = [base64.b64decode(link.split(",")[1]) for link in page.links if "svg+xml" in link]
    forest = ElementTree.fromstring(plots[0])
    assert len(plots) == 3 and "<script>$\\x$|../a" in "".join(forest.itertext())
    assert not [element for element in forest.iter() if element.tag.endswith("script")]
    table = [line for line in (tmp_path / "out/report.md").read_text().splitlines() if "|" in line]
    assert len({line.count("|") for line in table}) == 1 and "<" not in "".join(table)
    assert {run.folder.parent for run in started} == {tmp_path / "out/runs"}


@pytest.mark.parametrize("file", sorted(ROOT.glob("projects/studies/*.yaml")), ids=lambda f: f.stem)
def test_every_shipped_study_passes_its_smoke_test(file, tmp_path):
    main(["compare", file.stem, "--smoke", "--output", str(tmp_path)])
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["smoke"] and all(row["delta"] is not None for row in report["comparisons"])


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        ("detectors: [fcos_dw]\narms: [dw-x]", "fcos_dw, arm dw-x: .*WEIGHTING"),
        ("detectors: {A: {config: fcos_dw, metric: bbox/Carr/AP}}", "nearest are bbox/Car/AP"),
        ("detectors: {A: {config: pointpillars_dw, metric: mAP@0.5}}", "no metric mAP@0.5"),
        ("detectors: [fcos_dw]\nset: {DATASETS.CLASSES: [Car, Bus]}", "has no Bus"),
        ("detectors: [fcos_dw]\nset: {SOLVER.ACCUMULATE: 3}", "must be a multiple"),
        ("detectors: [fcos_dw]\narms: {a: {MODEL.DW.IOU_THRESHOLD.car: 0.6}}", "arm a: .*car"),
        ("detectors: [fcos_dw]\nset: {MODEL.FCOS.IN_FEATURES: p9}", "valid model"),
    ],
)
def test_the_smoke_test_shows_a_mistake(study, cause, quick, tmp_path):
    (tmp_path / "s.yaml").write_text(study)
    options = ["--smoke", "--output", str(tmp_path / "o"), *quick]
    with pytest.raises(SystemExit, match=cause):
        main(["compare", str(tmp_path / "s.yaml"), *options])


def test_reports_are_replaced_only_if_they_can_be_made_again(compare, started, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/report.md").write_text("my notes")
    with pytest.raises(SystemExit, match="name another --output"):
        compare(FCOS, output="mine")
    real = compare(FCOS + "seeds: 1")
    assert compare(FCOS, "--smoke") == real and (tmp_path / "out/smoke/report.html").exists()
    with FileLock(tmp_path / "out/.lock"), pytest.raises(SystemExit, match="another study"):
        compare(FCOS)


def test_the_demo_is_a_study_of_both_domains(started, quick, tmp_path):
    main(["demo", "--output", str(tmp_path), *quick])
    rows = json.loads((tmp_path / "report.json").read_text())["comparisons"]
    assert [(row["domain"], row["metric"], row["ci_low"]) for row in rows] == [
        ("2d", "bbox/AP", None),
        ("3d", "mean/3d/moderate/AP40", None),
    ]
    assert (tmp_path / "report.html").read_text().count("image/webp") == 2 + 4


def test_a_study_that_names_its_data_can_be_tried_on_generated_data(started, tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "_demo_scenes", lambda kind: tmp_path / "streets")
    write_streets(tmp_path / "streets", train=3, val=2, reach=32, image_width=640, azimuth_step=0.8)
    script = ROOT / "projects/compare_domains.py"
    options = ["--demo", "--seeds", "1", "--output", str(tmp_path / "out"), "SOLVER.MAX_ITER", "1"]
    monkeypatch.setattr(sys, "argv", [str(script), *options])
    runpy.run_path(str(script), run_name="__main__")
    assert {run.config["DATASETS.TRAIN"][0] for run in started} == {"synth_train"}
    assert len(started) == 8


def test_overwriting_keeps_the_users_files(compare, started, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/report.md").write_text("mine")
    compare(FCOS + "seeds: 1", "--overwrite")
    names = ("notes.txt", "inference/review.json", "model_1_best.pth")
    mine = [started[0].folder / name for name in names]
    for path in mine:
        path.write_text("mine")
    compare(FCOS + "seeds: 1", "--overwrite")
    assert len(started) == 4 and "Loaded" not in (started[0].folder / "log.txt").read_text()
    assert all(path.read_text() == "mine" for path in [*mine, tmp_path / "out/report.md.kept"])


def test_a_test_set_must_give_fair_scores(compare, started, own_streets, streets):
    (own_streets / "ImageSets/leaky.txt").write_text("000001\n000008")
    with pytest.raises(SystemExit, match="1 of the 2 frames of the test set"):
        compare(FCOS, "DATASETS.TEST", f"kitti:{own_streets}:leaky")
    for label in own_streets.glob("training/label_2/*.txt"):
        label.write_text("")
    with pytest.raises(SystemExit, match="has no labels"):
        compare(FCOS, "DATASETS.TEST", f"kitti:{own_streets}:val")
    assert not started
    (remark,) = compare(FCOS + "seeds: 1")["remarks"]  # the training set itself
    assert remark.startswith("7 of the 7 frames")


def test_data_that_changes_during_a_study_gives_no_verdict(compare, started, own_streets, tmp_path):
    image = own_streets / "training/image_2/000007.png"
    body = f"open({str(image)!r}, 'ab').write(b' '); return verdict.iou"
    (tmp_path / "meddles.py").write_text(WEIGHTINGS.format(name="meddles", body=body))
    study = FCOS + "seeds: 1\nimports: [meddles.py]\narms: [meddles]"
    with pytest.raises(SystemExit, match="its data changed while it trained"):
        compare(study, "DATASETS.TEST", f"kitti:{own_streets}:val")
    assert not list(started[1].folder.glob("*.pth"))


def test_a_job_does_not_train_code_that_was_edited_since_its_plan(compare, started, tmp_path):
    module = tmp_path / "edited.py"
    module.write_text(WEIGHTINGS.format(name="edited", body="return verdict.iou"))
    compare(FCOS + "seeds: 1\nimports: [edited.py]\narms: [edited]")
    started[1].forget_outcome()  # as if it were still in a queue
    module.write_text(module.read_text().replace("verdict.iou", "verdict.prob"))
    carry_out(started[1], [str(module)], "cpu")
    assert "changed after the study began" in started[1].outcome()["error"]
