import json
import shutil

import numpy as np
import pytest
import torch
import yaml

from dw2d3d.config import load_config
from dw2d3d.config.loading import SHIPPED, apply_overrides
from dw2d3d.config.values import Source, flatten
from dw2d3d.data.transforms.origin import local_frames
from dw2d3d.engine.resolve import Purpose, resolve
from dw2d3d.modeling.build import build_detector, spec_of
from dw2d3d.modeling.heads.anchors import assign

CLASSES = ("bike rider", "vehicle", "walker")


def pipeline_of(cfg):
    return spec_of(cfg).pipeline(cfg)


def derived(config, name, overrides=""):
    """The config once it is fitted to this data, with its overrides set as a study sets them."""
    cfg = load_config(config)
    apply_overrides(cfg, overrides.split(), Source.FILE)
    return resolve(cfg, Purpose.INSPECT, load=lambda cfg, _: pipeline_of(cfg).load(name)).cfg


def all_round(scale=1.0, ahead=0.0):
    """From a sensor at the ground, whose intensities are bytes."""

    def change(number, points, boxes):
        for rows in (points, boxes):
            xy = (rows[:, 0] + ahead + 1j * rows[:, 1]) * 1j**number
            rows[:, :3] = np.c_[xy.real, xy.imag, rows[:, 2] + 1.73] * scale
        boxes[:, 3:6] *= scale
        boxes[:, 6] += number % 4 * np.pi / 2
        return points * (1, 1, 1, 255), boxes

    return change


def results(run):
    return next(iter(json.loads((run / "results.json").read_text()).values()))


@pytest.mark.parametrize("config", ["pointpillars_dw", "second_dw_small"])
@pytest.mark.parametrize(("scale", "ahead"), [(0.15, 0), (1, 70)], ids=["indoors", "100 m"])
def test_the_grid_and_the_anchors_fit_the_data(lidar_folder, config, scale, ahead):
    name = f"lidar:{lidar_folder(all_round(scale, ahead))}"
    cfg = derived(config, name)
    assert cfg.DATASETS.CLASSES == CLASSES and cfg.INPUT.LIDAR.INTENSITY_MAX == 255
    head = cfg.MODEL.ANCHOR_HEAD
    np.testing.assert_allclose(head.SIZE["vehicle"], np.multiply((3.9, 1.6, 1.55), scale), 0.1)
    assert head.Z["walker"] == pytest.approx(0.87 * scale, rel=0.1)

    model, shipped = build_detector(cfg), build_detector(load_config(config))
    assert 0.05 < np.prod(model.grid.shape[:2]) / np.prod(shipped.grid.shape[:2]) < 2.2
    total = matched = 0
    for frame in local_frames(cfg, pipeline_of(cfg).load(name).frames):
        boxes = torch.tensor(frame.labels.boxes).float()
        labels = torch.tensor([CLASSES.index(kind) for kind in frame.labels.names])
        match = assign(model.head.anchors, boxes[None], labels[None])
        total, matched = total + len(boxes), matched + len(match.boxes[match.valid].unique())
    assert matched > 0.7 * total


def test_anchor_coverage_agrees_with_the_assignment():
    cfg = load_config("pointpillars", ["MODEL.PILLARS.SIZE", "0.32", "MODEL.BEV.STRIDES", "2,2,1"])
    random = np.random.default_rng(1)
    boxes = random.uniform((5, -30, 0, 0.4, 0.3, 1, -3), (60, 30, 1, 1.2, 0.8, 2, 3), (2000, 7))
    expected = spec_of(cfg).derivation.matches_anchors(cfg, "Pedestrian", boxes).mean()
    frames = torch.tensor(boxes).float().view(20, 100, 7)
    match = assign(build_detector(cfg).head.anchors, frames, torch.ones(20, 100).long())
    found = len((100 * match.frames + match.boxes)[match.valid].unique()) / 2000
    assert 0.3 < expected < 0.8 and found == pytest.approx(expected, abs=0.05)


def test_a_stray_label_does_not_stretch_the_range(lidar_folder):
    folder = lidar_folder()
    before = derived("pointpillars", f"lidar:{folder}").MODEL.POINT_RANGE
    with (folder / "labels/f0.txt").open("a") as file:
        file.write("-1000 -1000 -1000 4 2 2 0 vehicle")
    after = derived("pointpillars", f"lidar:{folder}").MODEL.POINT_RANGE
    np.testing.assert_allclose(after, before, atol=0.7)


def test_a_range_far_from_the_origin_is_not_emptied_by_rotation(lidar_folder):
    folder = lidar_folder(lambda _, p, b: (p + np.eye(4)[1] * 300, b + np.eye(7)[1] * 300))
    assert derived("pointpillars", f"lidar:{folder}").INPUT.LIDAR.MAX_TURN > 0  # about the scan
    moves = derived("pointpillars", f"lidar:{folder}", "INPUT.LIDAR.ORIGIN 0,0,0").INPUT.LIDAR
    assert moves.FLIP_PROBABILITY == moves.MAX_TURN == moves.MAX_SCALING == 0


def test_kittis_names_do_not_bring_kittis_heights(lidar_folder):
    folder = lidar_folder(all_round(), names={"Car": "Car", "Cyclist": "Cyclist"})
    cfg = derived("second_dw", f"lidar:{folder}")
    assert cfg.DATASETS.CLASSES == ("Car", "Cyclist") and cfg.MODEL.ANCHOR_HEAD.Z["Car"] > 0.6
    cfg = derived("second_dw", f"lidar:{folder}", "MODEL.ANCHOR_HEAD.Z.Car -1")  # the recipe's
    assert cfg.MODEL.ANCHOR_HEAD.Z["Car"] == -1 and cfg.MODEL.ANCHOR_HEAD.Z["Cyclist"] > 0.6


def test_what_the_user_set_stays(lidar_folder, tmp_path):
    name = f"lidar:{lidar_folder(all_round(scale=3))}"
    assert derived("pointpillars_dw", name).MODEL.PILLARS.SIZE > 0.2
    cfg = derived("pointpillars_dw", name, "MODEL.PILLARS.SIZE 0.16 DATASETS.CLASSES vehicle")
    assert cfg.MODEL.PILLARS.SIZE == 0.16 and cfg.DATASETS.CLASSES == ("vehicle",)
    assert cfg.MODEL.POINT_RANGE[0] < -80

    own = {"POINT_RANGE": [-100, -90, -1, 100, 90, 3], "DW": {"IOU_THRESHOLD": 0.6}}
    own["ANCHOR_HEAD"] = {"SIZE": {"walker": [1, 1, 2]}, "POSITIVE_IOU": 0.2}
    tree = {"_BASE_": str(SHIPPED / "projects/pointpillars_dw.yaml"), "MODEL": own}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(tree))
    cfg = derived(tmp_path / "mine.yaml", name)
    assert list(cfg.MODEL.POINT_RANGE) == own["POINT_RANGE"] and cfg.MODEL.DW.IOU_THRESHOLD == 0.6
    sizes = cfg.MODEL.ANCHOR_HEAD.SIZE
    assert sizes["walker"] == (1, 1, 2) and sizes["vehicle"][0] > 3
    assert 500 < build_detector(cfg).grid.shape[0] < 800  # the cells divide that range


def test_kitti_keeps_its_recipe_and_a_further_class_gets_its_own_anchor(own_streets):
    name = f"kitti:{own_streets}"
    assert derived("second_dw", name).dump() == load_config("second_dw").dump().replace(
        "NUM_CLASSES: 80", "NUM_CLASSES: 3"
    )
    with (own_streets / "training/label_2/000000.txt").open("a") as file:
        file.write("Van 0 0 0 1 1 99 99 2.2 1.9 5 0 1.7 20 0")
    cfg = derived("second_dw", name, "DATASETS.CLASSES Car,Van")
    assert cfg.MODEL.ANCHOR_HEAD.SIZE == {"Car": (3.9, 1.6, 1.56), "Van": (5, 1.9, 2.2)}
    assert cfg.MODEL.POINT_RANGE == load_config("second_dw").MODEL.POINT_RANGE


@pytest.mark.parametrize("config", ["pointpillars_dw", "parta2_dw"])
def test_a_run_repeats_its_settings_when_the_data_has_changed(train_net, lidar_folder, config):
    def saved(run):
        return dict(flatten(yaml.safe_load(torch.load(run / "model_final.pth")["config"])))

    folder = lidar_folder(all_round())
    data = ["DATASETS.TRAIN", f"lidar:{folder}:train", "DATASETS.TEST", f"lidar:{folder}:val"]
    data += ["MODEL.ANCHOR_HEAD.SCORE_THRESH_TEST", 0, "TEST.IOU_THRESHOLDS", "0.1,0.5"]
    run = train_net(config, *data)
    first = saved(run)
    assert "MODEL.ANCHOR_HEAD.Z {bike rider: 0.8" in (run / "log.txt").read_text()
    keys = [
        f"{name}@{iou}" for name in ("mAP", *(f"{c}/AP" for c in CLASSES)) for iou in (0.1, 0.5)
    ]
    assert list(results(run)) == keys

    shutil.copy(folder / "ImageSets/val.txt", folder / "ImageSets/train.txt")
    train_net(config, *data, "--eval-only")
    found = [(r / "inference/detections.json").read_text() for r in (run, run / "eval")]
    assert found[0] == found[1] and "vehicle" in found[0]
    train_net(config, *data, "--resume", "SOLVER.MAX_ITER", 3)
    assert saved(run) == {**first, "SOLVER.MAX_ITER": 3}
    again = derived(run / "config.yaml", f"lidar:{folder}:val")
    assert dict(flatten(yaml.safe_load(again.dump()))) == saved(run)


def test_a_split_with_no_labels_gets_detections(train_net, lidar_folder):
    folder = lidar_folder()
    for frame in (folder / "ImageSets/val.txt").read_text().split():
        (folder / f"labels/{frame}.txt").unlink()
    data = ["DATASETS.TRAIN", f"lidar:{folder}:train", "DATASETS.TEST", f"lidar:{folder}:val"]
    run = train_net("pointpillars_dw", *data, "MODEL.ANCHOR_HEAD.SCORE_THRESH_TEST", 0)
    assert results(run) == {} and "vehicle" in (run / "inference/detections.json").read_text()


def test_a_few_frames_are_learnt(train_net, lidar_folder):
    def small_and_behind(_, points, boxes):
        return points[:, :3] * (-0.2, -0.2, 0.2), boxes * (-0.2, -0.2, 0.2, 0.2, 0.2, 0.2, 1)

    name = f"lidar:{lidar_folder(small_and_behind)}:train"
    settings = ["DATASETS.TRAIN", name, "DATASETS.TEST", name, "SOLVER.MAX_ITER", 120]
    for key in ("MAX_TURN", "MAX_SCALING", "FLIP_PROBABILITY", "PASTE_COUNT"):
        settings += [f"INPUT.LIDAR.{key}", 0]
    assert results(train_net("pointpillars_dw", *settings))["vehicle/AP@0.5"] > 60


@pytest.mark.parametrize("config", ["second_dw", "imvoxelnet_dw"])
def test_kittis_layout_with_other_classes(train_net, own_streets, config):
    for label in (own_streets / "training/label_2").iterdir():
        label.write_text(label.read_text().replace("Car ", "AGV ").replace("Cyclist", "trike"))
    run = train_net(config, data=own_streets)
    assert torch.load(run / "model_final.pth")["classes"] == ["AGV", "Pedestrian", "trike"]
    train_net(config, "--eval-only", data=own_streets)
    assert "AGV/3d/hard/AP40" in results(run) and results(run / "eval") == results(run)
