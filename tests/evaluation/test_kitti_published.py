"""Real detectors' results on KITTI val, against the figures that their authors reported."""

import re
import tarfile

import numpy as np
import pytest

from dw2d3d.evaluation.kitti import evaluate_kitti
from dw2d3d.evaluation.kitti.files import read_submission

LEVELS = ("easy", "moderate", "hard")


@pytest.fixture(scope="module")
def val(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kitti_val")
    with tarfile.open(real_data / "kitti_val_results.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def score(val, results):
    submission = read_submission(val / "label_2", val / results, val / "val.txt", [])
    return evaluate_kitti(submission.labels, submission.results)


def test_point_gnn_as_the_devkit_scored_it(val):
    figures = score(val, "pointgnn")
    expected = {
        ("3d", "AP40"): [90.8509, 82.2949, 77.7184],
        ("3d", "AP11"): [87.8903, 78.3427, 77.3772],
        ("bev", "AP40"): [93.1991, 89.5924, 86.9794],
        ("2d", "AP40"): [96.7404, 93.4412, 90.8501],
    }
    curve = 100 * np.loadtxt(val / "pointgnn/reported/car_orientation_AOS.txt")[:, 1:]
    expected["aos", "AP40"], expected["aos", "AP11"] = curve[1:].mean(0), curve[::4].mean(0)
    for (metric, kind), values in expected.items():
        found = [figures[f"Car/{metric}/{level}/{kind}"] for level in LEVELS]
        assert found == pytest.approx(values, abs=0.001), (metric, kind)


def test_pointpillars_as_its_own_evaluator_scored_it(val):
    figures = score(val, "pointpillars")
    report = (val / "pointpillars/reported/eval_results.txt").read_text()
    rows = re.findall(r"^(\w+) \w+@[\d.]+: (.+)$", report, re.MULTILINE)
    assert len(rows) == 12
    for metric, (name, values) in zip(np.repeat(["2d", "aos", "bev", "3d"], 3), rows):
        found = [figures[f"{name}/{metric}/{level}/AP11"] for level in LEVELS]
        assert found == pytest.approx([*map(float, values.split())], abs=0.2), (name, metric)


def test_labels_score_100_against_themselves(val):
    figures = score(val, "label_2")
    assert [x for key, x in figures.items() if "/AP" in key] == pytest.approx([100] * 144)
