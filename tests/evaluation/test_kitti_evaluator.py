import logging
import math

import numpy as np
import pytest
import torch
from detectron2.structures import Instances
from detectron2.utils import comm

from dw2d3d.evaluation.kitti_evaluator import KittiEvaluator
from dw2d3d.structures import Boxes3D, Calibration, KittiObjects

CLASSES = ["Pedestrian", "Car"]
CALIBRATION = Calibration(
    lidar_to_camera=np.array([[0.0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0]]),
    projection=np.array([[700.0, 0, 600, 0], [0, 700, 180, 0], [0, 0, 1, 0]]),
)
CAR = [15, 2, -1, 4, 1.6, 1.5, 0.3]


def frame_dict(name):
    frame = {"image_id": name, "calibration": CALIBRATION, "height": 375, "width": 1242}
    objects = KittiObjects.from_lidar_boxes(np.array([CAR]), ["Car"], CALIBRATION, (375, 1242))
    return frame | {"objects": objects}


def detect(evaluator, name, boxes):
    instances = Instances(
        (375, 1242),
        pred_boxes=Boxes3D(torch.tensor(boxes).reshape(-1, 7)),
        scores=torch.linspace(0.5, 0.9, len(boxes)),
        pred_classes=torch.ones(len(boxes), dtype=torch.long),
    )
    evaluator.process([{"image_id": name}], [{"instances": instances}])


def test_scores_and_writes_what_the_camera_sees(tmp_path, caplog):
    evaluator = KittiEvaluator([frame_dict("a"), frame_dict("b")], CLASSES, tmp_path / "out")
    behind, beside, broken = [-15, *CAR[1:]], [15, 40, *CAR[2:]], [*CAR[:3], math.inf, *CAR[4:]]
    detect(evaluator, "b", [])
    detect(evaluator, "a", [CAR, behind, beside, broken])
    with caplog.at_level(logging.INFO):
        figures = evaluator.evaluate()
    assert figures["Car/3d/moderate/APall"] == figures["mean/2d/moderate/APall"] == 50
    assert "APall" in caplog.text
    written = KittiObjects.read(tmp_path / "out/a.txt", scored=True)
    assert (written.names.tolist(), written.scores.tolist()) == (["Car"], [0.5])
    np.testing.assert_allclose(written.lidar_boxes(CALIBRATION), [CAR], atol=1e-3)
    assert (tmp_path / "out/b.txt").read_text() == ""


def test_an_unlabelled_split_is_only_written(tmp_path):
    frame = frame_dict("a")
    del frame["objects"]
    evaluator = KittiEvaluator([frame], CLASSES, tmp_path)
    detect(evaluator, "a", [CAR])
    assert evaluator.evaluate() == {}
    assert (tmp_path / "a.txt").read_text().startswith("Car ")


def test_frames_left_unprocessed_since_reset_are_an_error(tmp_path):
    evaluator = KittiEvaluator([frame_dict("a")], CLASSES, tmp_path)
    detect(evaluator, "a", [CAR])
    evaluator.reset()
    with pytest.raises(ValueError, match="never processed, such as a"):
        evaluator.evaluate()


def test_the_main_process_scores_the_frames_of_all(tmp_path, monkeypatch):
    main, other = (
        KittiEvaluator([frame_dict("a"), frame_dict("b")], CLASSES, tmp_path) for _ in range(2)
    )
    detect(main, "a", [CAR])
    detect(other, "b", [CAR])
    sent = []
    monkeypatch.setattr(comm, "gather", lambda part: sent.append(part) or sent)
    monkeypatch.setattr(comm, "is_main_process", lambda: len(sent) == 2)
    assert other.evaluate() == {}
    assert not any(tmp_path.iterdir())
    assert main.evaluate()["Car/3d/moderate/APall"] == 100
