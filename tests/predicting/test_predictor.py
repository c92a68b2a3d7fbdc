import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from dw2d3d import Predictor
from dw2d3d.data.io.scans import read_scan
from dw2d3d.engine import testing
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import spec_of
from dw2d3d.structures import Calibration

IN_2D = ["fcos", "retinanet", "faster_rcnn"]
OUTDOORS = ["pointpillars", "second", "parta2", "mvxnet", "imvoxelnet"]
INDOORS = ["votenet", "imvotenet"]


def assert_same(found, expected):
    """In any order, since a batch's rounding may swap two scores."""
    assert len(found[1]) == len(expected[1]) > 0
    ours, theirs = (np.c_[boxes, scores] for boxes, _, scores in (found, expected))
    gaps = np.abs(ours[:, None] - theirs).max(2)
    gaps[np.array(found[1])[:, None] != np.array(expected[1])] = np.inf
    assert max(gaps.min(0).max(), gaps.min(1).max()) < 1e-4


@pytest.mark.parametrize("name", IN_2D + OUTDOORS + INDOORS)
def test_files_arrays_and_the_command_give_what_evaluation_scores(
    name, untrained, streets, rooms, predict, tmp_path, monkeypatch
):
    path, cfg, model = untrained(name)
    data = f"sunrgbd:{rooms}:val" if name in INDOORS else f"kitti:{streets}:val"
    dataset, outputs = spec_of(cfg).pipeline(cfg).load(data), []
    evaluator = dataset.evaluator(dataset, cfg, tmp_path)
    process = type(evaluator).process

    def watched(self, inputs, found):
        outputs.extend(x["instances"] for x in found)
        process(self, inputs, found)

    monkeypatch.setattr(type(evaluator), "process", watched)
    testing.test(cfg, model, {data: dataset}, tmp_path)
    names = np.array(cfg.DATASETS.CLASSES)
    scored = [(x.pred_boxes.tensor, names[x.pred_classes.numpy()], x.scores) for x in outputs]

    files = [Path(frame.file) for frame in dataset.frames]
    folder = predict(path, *files, "--formats", "json", *["kitti"] * (name in OUTDOORS))
    for file, expected in zip(files, scored, strict=True):
        written = json.loads((folder / f"{file.stem}.json").read_text())
        assert_same([written[key] for key in ("boxes", "names", "scores")], expected)
        if name in OUTDOORS:
            texts = [(x / f"{file.stem}.txt").read_text() for x in (folder, tmp_path / "inference")]
            assert texts[0] == texts[1]

    predictor, frame = Predictor(path), dataset.frames[0]
    assert_same(predictor(files[0]), scored[0])
    image, camera = np.array(Image.open(frame.image)), frame.calibration
    if name in INDOORS:
        found = predictor(read_scan(frame), image=image, calibration=camera.lidar_to_image)
    elif frame.scan:
        points = np.fromfile(files[0], "f4").reshape(-1, 4)
        found = predictor(points, image=image, calibration=camera)
    else:
        found = predictor(image, calibration=camera)
    assert_same(found, scored[0])
    assert (np.diff(found.scores) <= 0).all()


def test_a_checkpoint_needs_nothing_that_it_was_trained_with(pillars, streets, tmp_path):
    checkpoint = torch.load(pillars, weights_only=True)
    config = yaml.safe_load(checkpoint["config"])
    config["MODEL"].update(DEVICE="cuda:3", WEIGHTS="hf://gone/away", OF_A_LATER_DETECTRON2=1)
    config["MODEL"]["DW"].update(WEIGHTING="my_own", IOU_BACKEND="pytorch3d")
    config["DATASETS"]["TEST"] = ["kitti:/gone:val"]
    checkpoint["model"]["head.weighting.bins"] = torch.ones(3)
    torch.save({**checkpoint, "config": yaml.dump(config)}, tmp_path / "model_final.pth")
    scan, state = streets / "training/velodyne/000000.bin", torch.get_rng_state()
    assert_same(Predictor(tmp_path)(scan), Predictor(pillars)(scan))
    assert torch.get_rng_state().equal(state)

    torch.save({"model": checkpoint["model"]}, tmp_path / "bare.pth")
    with pytest.raises(UserError, match="no config and classes"):
        Predictor(tmp_path / "bare.pth")


def test_a_released_checkpoint_and_a_score_below_its_threshold(streets, pytestconfig):
    path = pytestconfig.rootpath / "tests/engine/format_1/model_final.pth"
    scan = streets / "training/velodyne/000000.bin"
    scores = Predictor(path, score=0)(scan).scores
    assert 0 < scores[-1] < 0.1
    middle = float(scores[len(scores) // 2])
    assert Predictor(path, score=middle)(scan).scores.tolist() == scores[scores >= middle].tolist()


def test_intensities_are_scaled_and_the_callers_array_is_left_alone(pillars, streets):
    points = np.fromfile(streets / "training/velodyne/000000.bin", "f4").reshape(-1, 4)
    raw = points * np.float32([1, 1, 1, 256])
    given = raw.copy()
    found = Predictor(pillars, {"INPUT.LIDAR.INTENSITY_MAX": 256})(given)
    assert_same(found, Predictor(pillars)(torch.tensor(points)))
    assert (given == raw).all()


def test_what_a_detector_lacks_is_named(pillars, fcos, untrained, streets, rooms):
    points, image = np.ones((5, 4)), np.zeros((8, 8, 3), np.uint8)
    calibration = Calibration.read(streets / "training/calib/000000.txt")
    lidar, flat, both = Predictor(pillars), Predictor(fcos), Predictor(untrained("mvxnet")[0])
    for call, message in [
        (lambda: lidar(image), "needs a point cloud"),
        (lambda: lidar(points.T[:2, :2]), "a row of numbers for each point"),
        (lambda: lidar(next(rooms.rglob("depth/*.mat"))), "is for streets"),
        (lambda: flat(streets / "training/velodyne/000000.bin"), "reads images alone"),
        (lambda: flat(image / 255), "RGB in uint8"),
        (lambda: both(points, calibration=calibration), "needs the camera's image"),
        (lambda: both(points, image=image), "needs the camera's calibration"),
    ]:
        with pytest.raises(UserError, match=message):
            call()
