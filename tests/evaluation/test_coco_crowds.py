import json

import pytest
from detectron2.structures import BoxMode
from PIL import Image

from dw2d3d import Predictor
from dw2d3d.evaluation.coco import evaluate_coco
from dw2d3d.structures import Frame, Labels


def grid(count):
    return [[20 * (n % 20), 20 * (n // 20), 16, 16] for n in range(count)]


def score(count, false=0, **more):
    """Perfect detections of `count` objects, ranked below `false` false positives."""
    fields = [{"bbox": box, **{k: v(box) for k, v in more.items()}} for box in grid(count)]
    objects = [{"category": "a", "bbox_mode": BoxMode.XYWH_ABS, **each} for each in fields]
    found = [{"score": 0.9, "bbox": [900, 900, 5, 5]}] * false + [
        {"score": 0.5, **each} for each in fields
    ]
    frame = Frame(1, size=(999, 999), labels=Labels.of_annotations(objects))
    return evaluate_coco([frame], [{"image_id": 1, "category_id": 0, **d} for d in found], ["a"])


def test_perfect_detections_of_a_crowd_score_100():
    metrics = score(300, keypoints=lambda box: [*box[:2], 2] * 17)
    for name in ("AP", "AP50", "APs", "ARs", "AR600", "a/AP"):
        assert metrics[f"bbox/{name}"] == pytest.approx(100)
    assert metrics["bbox/AR100"] == pytest.approx(100 / 3)
    assert metrics["keypoints/AP50"] == pytest.approx(100)


def test_data_like_cocos_keeps_its_limit():
    assert score(100, false=100)["bbox/AP"] == 0
    assert score(101, false=101)["bbox/AP"] == pytest.approx(50)


@pytest.fixture
def data(tmp_path):
    def write(count):
        Image.effect_noise((400, 300), 99).save(tmp_path / f"{count}.png")
        coco = {
            "images": [{"id": 0, "file_name": f"{count}.png"}],
            "categories": [{"id": 1, "name": "a"}],
            "annotations": [{"image_id": 0, "category_id": 1, "bbox": b} for b in grid(count)],
        }
        (tmp_path / f"{count}.json").write_text(json.dumps(coco))
        return f"coco:{tmp_path}/{count}.json"

    return write


def keep_all(head):
    """An untrained model's boxes then all count, up to its limits."""
    return [f"MODEL.{head}.SCORE_THRESH_TEST", 0, f"MODEL.{head}.NMS_THRESH_TEST", 1]


def detections(folder):
    (path,) = folder.glob("inference/coco_instances_results.json")
    return len(json.loads(path.read_text()))


def test_a_model_trained_on_crowds_detects_them(train_net, data, tmp_path):
    sets = ["DATASETS.TRAIN", data(150), "DATASETS.TEST", data(3)]
    run = train_net("faster_rcnn_dw", *sets, *keep_all("ROI_HEADS"))
    assert 250 < detections(run) <= 300
    assert len(Predictor(run)(tmp_path / "150.png").names) > 250


def test_a_crowd_that_the_run_never_saw_gives_a_note(train_net, data, tmp_path, caplog):
    run = train_net("faster_rcnn_dw", "DATASETS.TRAIN", data(3), "DATASETS.TEST", "")
    predictor = Predictor(run, {"MODEL.ROI_HEADS.NMS_THRESH_TEST": 1})
    predictor.model.roi_heads.box_predictor.cls_score.bias.data[0] = 9
    assert len(predictor(tmp_path / "3.png").names) == 100
    assert "more objects than TEST.DETECTIONS_PER_IMAGE 100" in caplog.text


def test_a_crowded_test_set_raises_the_limits_that_the_user_left_open(train_net, data):
    common = ["DATASETS.TRAIN", data(3), *keep_all("RETINANET")]
    run = train_net("retinanet_dw", *common, "DATASETS.TEST", data(4))
    assert detections(run) <= 100
    scoring = ["--eval-only", *common, "DATASETS.TEST", data(300)]
    scoring += ["MODEL.WEIGHTS", run / "model_final.pth"]
    assert detections(train_net("retinanet_dw", *scoring, output="open")) > 500
    chosen = ["TEST.DETECTIONS_PER_IMAGE", 100]
    assert detections(train_net("retinanet_dw", *scoring, *chosen, output="chosen")) <= 100
