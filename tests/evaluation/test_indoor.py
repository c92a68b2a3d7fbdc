import json
import logging
import math

import numpy as np
import pytest
import torch
from detectron2.structures import Instances
from detectron2.utils import comm

from dw2d3d.evaluation.indoor import (
    SAVED_PER_FRAME,
    IndoorEvaluator,
    evaluate_indoor,
)
from dw2d3d.evaluation.ranking import DetectionArrays
from dw2d3d.ops import pairwise_iou_3d
from dw2d3d.structures import Boxes3D

CLASSES = ["bed", "chair", "desk"]


def bar(x, length=1):
    return [x, 0, 0, length, 1, 1, 0]


def frame_dict(boxes, names=None, name="a"):
    names = np.array(["bed"] * len(boxes) if names is None else names, str)
    return {"image_id": name, "boxes": np.array(boxes, float).reshape(-1, 7), "names": names}


def beds(boxes, scores=None):
    scores = np.linspace(0.75, 0.5, len(boxes)) if scores is None else np.array(scores, float)
    return DetectionArrays(np.array(boxes, float).reshape(-1, 7), scores, np.zeros(len(boxes), int))


def random_frames(seed, count=12):
    """Crowded frames with tied scores, boxes of a class that is not scored, and empty frames."""
    rng = np.random.default_rng(seed)
    frames, detections = [], []
    for number in range(count):
        boxes = rng.uniform([0, 0, 0, 0.6, 0.6, 0.6, -3], [2, 2, 0.2, 2, 2, 1, 3], (number % 6, 7))
        names = rng.choice([*CLASSES, "lamp"], len(boxes))
        frames.append(frame_dict(boxes, names, f"{number:06d}"))
        guesses = np.vstack([boxes, bar(1)]).repeat(number % 5 * 8, 0)
        guesses = (guesses + rng.normal(0, 0.17, guesses.shape)).astype("f4")
        scores = (rng.integers(0, 16, len(guesses)) / 16).astype("f4")
        detections.append(DetectionArrays(guesses, scores, rng.integers(0, 3, len(guesses))))
    return frames, detections


def slow_ap(frames, detections, label, threshold):
    truths = [torch.tensor(x["boxes"][x["names"] == CLASSES[label]]) for x in frames]
    queue = sorted(
        (-found.scores[position], frame, position)
        for frame, found in enumerate(detections)
        for position in np.flatnonzero(found.labels == label)
    )
    tables = [
        pairwise_iou_3d(torch.tensor(x.boxes).double(), y) for x, y in zip(detections, truths)
    ]
    taken, recalls, precisions = set(), [0], [0]
    for rank, (_, frame, position) in enumerate(queue, 1):
        ious = tables[frame][position].tolist()
        if ious and max(ious) > threshold:
            taken.add((frame, ious.index(max(ious))))
        recalls.append(len(taken) / sum(map(len, truths)))
        precisions.append(len(taken) / rank)
    steps = range(1, len(recalls))
    return 100 * sum((recalls[i] - recalls[i - 1]) * max(precisions[i:]) for i in steps)


def process(evaluator, frame, found):
    instances = Instances(
        (1, 1),
        pred_boxes=Boxes3D(torch.tensor(found.boxes)),
        scores=torch.tensor(found.scores),
        pred_classes=torch.tensor(found.labels),
    )
    evaluator.process([{"image_id": frame["image_id"]}], [{"instances": instances}])


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_a_slow_twin(seed):
    frames, detections = random_frames(seed)
    expected = {}
    for threshold in (0.25, 0.5):
        aps = [slow_ap(frames, detections, label, threshold) for label in range(3)]
        expected.update({f"{name}/AP@{threshold}": ap for name, ap in zip(CLASSES, aps)})
        expected[f"mAP@{threshold}"] = np.mean(aps)
    assert 0 < expected["mAP@0.5"] < expected["mAP@0.25"] < 100
    assert evaluate_indoor(frames, detections, CLASSES) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("truths", "found", "loose", "strict"),
    [
        ([bar(0), bar(5)], [bar(9), bar(0), bar(5)], 200 / 3, 200 / 3),  # the envelope
        ([bar(0)], [bar(0, 2)], 100, 0),  # an IoU of exactly 0.5
        ([bar(0), bar(0.25)], [bar(0), bar(0.1)], 50, 50),  # no second choice
        ([bar(0)], [bar(math.nan), bar(0)], 100, 100),
        ([bar(0)], [bar(0, -1), bar(0)], 50, 50),
        ([bar(0), bar(5, 0)], [bar(0), bar(5, 0)], 50, 50),
        ([bar(0)], [], 0, 0),
    ],
)
def test_cases_worked_out_on_paper(truths, found, loose, strict):
    expected = {"mAP@0.25": loose, "mAP@0.5": strict, "bed/AP@0.25": loose, "bed/AP@0.5": strict}
    assert evaluate_indoor([frame_dict(truths)], [beds(found)], CLASSES) == pytest.approx(expected)


def test_processes_and_order_do_not_change_the_result(tmp_path, monkeypatch):
    frames, detections = random_frames(0)
    assert max(len(found.scores) for found in detections) > SAVED_PER_FRAME
    main, other = (IndoorEvaluator(frames, CLASSES, tmp_path) for _ in range(2))
    for number in reversed(range(len(frames))):
        process([main, other][number % 2], frames[number], detections[number])
    sent = []
    monkeypatch.setattr(comm, "gather", lambda part: sent.append(part) or sent)
    monkeypatch.setattr(comm, "is_main_process", lambda: len(sent) == 2)
    assert other.evaluate() == {}
    assert not any(tmp_path.iterdir())
    assert main.evaluate() == evaluate_indoor(frames, detections, CLASSES)


def test_scores_all_detections_and_writes_the_best(tmp_path, caplog):
    frame = frame_dict([bar(0)])
    evaluator = IndoorEvaluator([frame], CLASSES, tmp_path / "out")
    process(evaluator, frame, beds([bar(0)] + [bar(5.1)] * 199, [0.1] + [0.3] * 199))
    with caplog.at_level(logging.INFO):
        assert evaluator.evaluate()["mAP@0.5"] == 0.5
    assert "0.50" in caplog.text
    saved = {"names": ["bed"] * 100, "scores": [0.3] * 100, "boxes": [bar(5.1)] * 100}
    assert json.loads((tmp_path / "out/detections.json").read_text()) == [
        {"image_id": "a", **saved}
    ]


def test_no_ground_truth_and_unprocessed_frames(tmp_path):
    evaluator = IndoorEvaluator([frame_dict([])], CLASSES, tmp_path)
    process(evaluator, frame_dict([]), beds([bar(0)]))
    assert evaluator.evaluate() == {}
    evaluator.reset()
    with pytest.raises(ValueError, match="never processed, such as a"):
        evaluator.evaluate()
