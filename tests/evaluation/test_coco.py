import json
import math
import re

import pytest
import torch
from detectron2.structures import Boxes, BoxMode, Instances

from dw2d3d.data.dataset import Request
from dw2d3d.data.formats.coco import read_coco
from dw2d3d.evaluation.coco import CocoEvaluator, evaluate_coco
from dw2d3d.structures import Frame, Labels

FIGURES = "AP AP50 AP75 APs APm APl AR1 AR10 AR100 ARs ARm ARl"


def test_gives_the_twelve_figures_of_cocoapi(real_data, tmp_path):
    folder = real_data / "coco_results"
    truth = folder / "instances_val2014_100.json"
    for image in json.loads(truth.read_text())["images"]:
        (tmp_path / image["file_name"]).touch()
    dataset = read_coco(Request(truth), image_root=tmp_path)
    detections = json.loads((folder / "instances_val2014_fakebbox100_results.json").read_text())
    ids = list(dataset.class_ids.values())
    numbered = [{**d, "category_id": ids.index(d["category_id"])} for d in detections]
    metrics = evaluate_coco(dataset.frames, numbered, dataset.classes)

    published = (folder / "val2014_fake_eval_res.txt").read_text().split("type=bbox")[1]
    expected = [100 * float(value) for value in re.findall(r"\] = (\S+)", published)[:12]]
    assert [metrics[f"bbox/{name}"] for name in FIGURES.split()] == pytest.approx(
        expected, abs=0.05
    )
    assert metrics["bbox/AP"] == pytest.approx(50.4581, abs=1e-4)


def frame(image_id, *names, **more):
    boxes = [{"category": n, "bbox": [0, 0, 10, 10], "bbox_mode": BoxMode.XYXY_ABS} for n in names]
    return Frame(image_id, size=(99, 99), labels=Labels.of_annotations(boxes, **more))


def detection(image_id, label, score=0.5, box=(0, 0, 10, 10)):
    return {"image_id": image_id, "category_id": label, "score": score, "bbox": list(box)}


def test_classes_count_by_name_and_perfect_detections_score_100():
    frames = [frame(0, "b", "unknown to the model"), frame("frame", "a")]
    metrics = evaluate_coco(frames, [detection(0, 1), detection("frame", 0)], ["a", "b", "absent"])
    assert [metrics["bbox/AP"], metrics["bbox/a/AP75"]] == pytest.approx([100, 100])
    assert "bbox/absent/AP" not in metrics and "bbox/APl" not in metrics


def test_no_detection_scores_zero():
    assert evaluate_coco([frame(1, "a")], [], ["a"])["bbox/AP"] == 0


def test_a_detection_without_a_score_is_dropped():
    detections = [detection(1, 0, math.nan, (50, 50, 10, 10)), detection(1, 0)]
    assert evaluate_coco([frame(1, "a")], detections, ["a"])["bbox/AP"] == pytest.approx(100)


@pytest.mark.parametrize(("ignored", "expected"), [([], 50), ([[40, 40, 80, 80]], 100)])
def test_detections_in_an_ignored_region_go_unpunished(ignored, expected):
    detections = [detection(1, 0), detection(1, 0, 0.9, (50, 50, 10, 10))]
    metrics = evaluate_coco([frame(1, "a", ignored_boxes=ignored)], detections, ["a"])
    assert metrics["bbox/AP"] == pytest.approx(expected)


def test_the_result_file_has_the_data_sets_own_ids(tmp_path):
    evaluator = CocoEvaluator([frame(5, "a")], ["b", "a"], {"a": 17}, tmp_path)
    found = Instances((99, 99), pred_boxes=Boxes(torch.tensor([[1.0, 1, 10, 10]] * 2)))
    found.scores, found.pred_classes = torch.tensor([0.5, 0.5]), torch.tensor([0, 1])
    evaluator.process([{"image_id": 5}], [{"instances": found}])
    assert evaluator.evaluate()["bbox/AP"] == pytest.approx(70)  # IoU 0.81 passes 7 of 10 levels
    written = json.loads((tmp_path / "coco_instances_results.json").read_text())
    assert written == [detection(5, 17, box=(1, 1, 9, 9))]


@pytest.mark.parametrize(("sigma", "expected"), [(0.01, 0), (9, 100)])
def test_keypoints_are_scored_with_the_sigmas_given(sigma, expected):
    truth = frame(1, "a")
    truth.labels.annotations[0]["keypoints"] = [2.5, 2.5, 2, 6.5, 6.5, 2]
    found = {**detection(1, 0), "keypoints": [3, 3, 1, 7, 7, 1]}
    metrics = evaluate_coco([truth], [found], ["a"], keypoint_sigmas=[sigma] * 2)
    assert metrics["keypoints/AP"] == pytest.approx(expected)


@pytest.mark.parametrize("sigmas", [(), (0.1,), (0.1, 0.1, 0.1)])
def test_keypoints_are_not_scored_with_another_skeletons_sigmas(sigmas):
    truth = frame(1, "a")
    truth.labels.annotations[0]["keypoints"] = [2.5, 2.5, 2, 6.5, 6.5, 2]
    found = {**detection(1, 0), "keypoints": [2, 2, 1, 6, 6, 1]}
    metrics = evaluate_coco([truth], [found], ["a"], sigmas)
    assert "bbox/AP" in metrics and "keypoints/AP" not in metrics
