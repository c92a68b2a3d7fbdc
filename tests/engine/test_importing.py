"""`dw2d3d import-checkpoint`, against the twins."""

import os
import shlex
import sys
import types
from collections import OrderedDict

import numpy as np
import pytest
import torch

from dw2d3d.checkpoint.checkpointer import Checkpointer
from dw2d3d.checkpoint.mmdet3d.convert import _with_classes
from dw2d3d.checkpoint.weights import read_weights
from dw2d3d.cli import main
from dw2d3d.config import load_config
from dw2d3d.data.dataset import Dataset
from dw2d3d.engine.resolve import Purpose, resolve
from dw2d3d.engine.run import load_detector
from dw2d3d.modeling.build import build_detector
from dw2d3d.modeling.spec import spec_of_class
from dw2d3d.structures import Frame, Labels
from tests.engine.mmdet3d_twins import (
    CONFIGS,
    IMAGE,
    POINTS,
    PROJECTION,
    RANGE,
    SIZES,
    THEIRS,
    ZOO,
    Twin,
)

CPU = ["MODEL.DEVICE", "cpu"]


@pytest.fixture
def convert(tmp_path):
    """Saves the content, imports it as the command does, and returns the config's path."""

    def run(content, *arguments, **how):
        torch.save(content, tmp_path / "source.pth", **how)
        paths = [tmp_path / "source.pth", tmp_path / "new" / "ours.pth"]
        main(["import-checkpoint", *map(str, [*paths, *arguments])])
        return tmp_path / "new" / "ours.yaml"

    return run


def saved(weights, config, classes=THEIRS):
    meta = {"cfg": CONFIGS.get(config, config), "dataset_meta": {"classes": classes}}
    return {"meta": meta, "state_dict": OrderedDict(weights.items())}


def load(config, *overrides):
    cfg = load_config(config, [*CPU, "DATASETS.TEST", "", *map(str, overrides)])
    resolved, model = load_detector(cfg)
    return resolved.cfg, model


def assert_same_outputs(model, twin, order, tolerance=1e-3):
    """`order` is the twin's number for each of the model's classes."""
    inputs = [{"points": POINTS, "image": IMAGE, "projection": PROJECTION}]
    scenes = spec_of_class(type(model)).pipeline.collate(inputs, torch.device("cpu"))
    expected = twin.outputs[:, order][..., [*order, *range(-9, 0)]]
    assert expected.std(0).min() > 10 * tolerance  # the input shows in every output
    with torch.no_grad():
        found = model.predict(scenes)[0].view_as(expected)
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("detector", CONFIGS)
def test_an_imported_model_predicts_as_its_twin(convert, detector):
    twin = Twin(detector)
    cfg, model = load(convert(saved(twin, detector)))
    assert cfg.DATASETS.CLASSES == ("Car", "Pedestrian", "Cyclist") and cfg.MODEL.DW.ENABLED
    assert_same_outputs(model, twin, [2, 0, 1])
    head, half = model.head, 0.2  # the first anchors are in the middle of a 0.4 m cell
    car = [half, -1.6 + (0.4 if detector == "second" else half), -1.6 + 1.5 / 2, *SIZES[2], 0]
    torch.testing.assert_close(head.anchors(torch.tensor(0)), torch.tensor(car))
    limits = (head.nms_threshold, head.score_threshold, head.candidates, head.max_detections)
    assert limits == (0.2, 0.3, 70, 9)
    if detector == "imvoxelnet":
        assert (cfg.INPUT.FORMAT, cfg.INPUT.MIN_SIZE_TEST) == ("BGR", 192)


def test_a_half_precision_file_of_the_older_format_and_layout(convert):
    twin = Twin("second")
    weights = {
        f"module.{name}": (tensor.movedim(0, 4) if tensor.ndim == 5 else tensor).half()
        for name, tensor in twin.items()
        if "num_batches" not in name
    }
    meta = {"config": CONFIGS["second"], "CLASSES": ("Van", "Car", "Cyclist")}
    config = convert({"meta": meta, "state_dict": weights}, _use_new_zipfile_serialization=False)
    cfg, model = load(config)
    assert cfg.DATASETS.CLASSES == ("Car", "Cyclist", "Van")
    assert_same_outputs(model, twin, [1, 2, 0], tolerance=1e-2)


@pytest.mark.parametrize(("detector", "classes"), [("pointpillars", 3), ("second", 1)])
def test_bare_zoo_weights_work_with_the_shipped_config(convert, capsys, detector, classes):
    twin = Twin(detector, classes, **ZOO[detector])
    weights = convert(dict(twin)).with_suffix(".pth")
    notes = capsys.readouterr().err
    assert "no readable config" in notes and "names no classes" in notes
    _, model = load(f"{detector}_dw", "MODEL.WEIGHTS", weights)
    assert model.head.anchors.num_classes == classes
    small = {
        "pointpillars": ["MODEL.PILLARS.SIZE", 0.2, "MODEL.PILLARS.MAX_POINTS", 2],
        "second": ["MODEL.VOXELS.SIZE", "0.1,0.2,0.1"],
    }[detector]
    _, model = load(f"{detector}_dw", "MODEL.WEIGHTS", weights, "MODEL.POINT_RANGE", RANGE, *small)
    assert_same_outputs(model, twin, [2, 0, 1] if classes == 3 else [0])


def test_classes_can_be_renamed_and_chosen(convert):
    twin = Twin("pointpillars")
    options = ["--classes", "Cyclist,Car,Tram", "DATASETS.CLASSES", "Tram,Car"]
    _, model = load(convert(saved(twin, "pointpillars"), *options))
    assert_same_outputs(model, twin, [2, 1])
    torch.testing.assert_close(model.head.anchors.sizes, torch.tensor(SIZES)[[2, 1]])


def test_renamed_classes_keep_the_zoos_anchors_where_the_file_has_no_config():
    zoo = ["Pedestrian", "Cyclist", "Car"]
    sizes = _with_classes(load_config("second"), ["ped", "bike", "car"], zoo).MODEL.ANCHOR_HEAD.SIZE
    assert [sizes[name][0] for name in ("ped", "bike", "car")] == [0.8, 1.76, 3.9]


def test_the_printed_commands_score_and_fine_tune(
    convert, capsys, own_streets, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for number, scan in enumerate(own_streets.glob("training/velodyne/*.bin")):
        with scan.open("ab") as file:  # the twin's range ends before the scans begin
            file.write(torch.tensor([4, number / 10, 0, 0.5]).numpy().tobytes())
    name = f"kitti:{own_streets}"
    data = ["DATASETS.TRAIN", f"{name}:train", "DATASETS.TEST", f"{name}:val"]
    quick = [*CPU, "SOLVER.MAX_ITER", 2, "SOLVER.IMS_PER_BATCH", 2]
    convert(saved(Twin("pointpillars"), "pointpillars"), *data, *quick)
    commands = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    for command in commands:
        main(shlex.split(command)[1:])
    assert (tmp_path / "output/ours_eval/results.json").exists()
    assert "MMDET3D_QUIRKS: true" in torch.load("output/ours/model_final.pth")["config"]


def test_a_crowd_raises_an_imported_models_limit_unless_the_user_set_it(convert, caplog):
    labels = Labels(np.array(["Car"] * 90), np.ones((90, 7)))
    crowd = Dataset.of([Frame("crowd", points=POINTS.numpy(), labels=labels)])
    for own, limit in (([], 180), (["TEST.DETECTIONS_PER_IMAGE", 7], 7)):
        cfg = load_config(convert(saved(Twin("pointpillars"), "pointpillars"), "--overwrite", *own))
        cfg = resolve(cfg, Purpose.TEST, load=lambda *_: crowd).cfg
        assert limit == cfg.TEST.DETECTIONS_PER_IMAGE and "MODEL.POINT_RANGE" in cfg.DATASETS.KEEP
    assert "is 7, but a frame has 90 objects" in caplog.text


def test_fine_tuning_keeps_each_shared_class_and_names_what_changed(convert, caplog):
    twin = Twin("pointpillars")
    changes = ["DATASETS.CLASSES", "Cyclist,Van,Car", "MODEL.ANCHOR_HEAD.Z", "0"]
    changes += ["MODEL.DW.IOU_THRESHOLD", "0.5", "MODEL.ANCHOR_HEAD.SIZE", "2,1,1"]
    changes += ["MODEL.ANCHOR_HEAD.NEGATIVE_IOU", "0.4", "MODEL.ANCHOR_HEAD.POSITIVE_IOU", "0.6"]
    cfg = load_config(convert(saved(twin, "pointpillars")), CPU + changes)
    model = build_detector(cfg)
    fresh = model.head.conv.bias.detach().view(3, 2, 12).clone()
    Checkpointer(model, cfg).restore(read_weights(cfg.MODEL.WEIGHTS, cfg), "x", whole=False)
    biases, theirs = model.head.conv.bias.view(3, 2, 12), twin["bbox_head.conv_cls.bias"]
    assert biases[::2, :, 0:3:2].equal(theirs.view(3, 2, 3)[1:, :, 1:])
    assert biases[::2, :, 3:10].equal(twin["bbox_head.conv_reg.bias"].view(3, 2, 7)[1:])
    assert biases[1].equal(fresh[1]) and biases[..., 1].equal(fresh[..., 1])
    assert "another model: MODEL.ANCHOR_HEAD.Z was" in caplog.text


def test_scoring_with_another_config_is_refused_or_told(convert, caplog):
    config = convert(saved(Twin("pointpillars"), "pointpillars"))
    config.write_text(config.read_text().replace("SCORE_THRESH_TEST: 0.3", "SCORE_THRESH_TEST: 0"))
    load(config)
    assert "MODEL.ANCHOR_HEAD.SCORE_THRESH_TEST was 0.3" in caplog.text
    config.write_text(config.read_text().replace("[4.4, 1.8, 1.5]", "[3.9, 1.6, 1.56]"))
    with pytest.raises(ValueError, match=r"MODEL\.ANCHOR_HEAD\.SIZE was"):
        load(config)


@pytest.mark.parametrize("zipped", [True, False])
def test_nothing_in_a_runners_file_is_imported_or_run(tmp_path, monkeypatch, zipped):
    library = types.ModuleType("absent_library")
    library.History = type("History", (), {"__module__": library.__name__, "mean": None})
    history = library.History()
    history.values = np.arange(3.0)

    class Call:
        def __init__(self, *reduced):
            self.reduced = reduced

        def __reduce__(self):
            return self.reduced

    twin, made = Twin("pointpillars"), tmp_path / "made"
    content = saved(twin, CONFIGS["pointpillars"] + f"\nx = open({str(made)!r}, 'w')")
    content["optimizer"] = {"state": {0: {"exp_avg": torch.ones(3), "step": np.int64(1)}}}
    content["message_hub"] = [history, {1, 2}, Call(getattr, (library.History, "mean"))]
    content["meta"]["hook"] = Call(os.mkdir, (str(made),))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, library.__name__, library)
        torch.save(content, tmp_path / "run.pth", _use_new_zipfile_serialization=zipped)
    main(["import-checkpoint", str(tmp_path / "run.pth"), str(tmp_path / "ours.pth")])
    assert not made.exists()
    assert_same_outputs(load(tmp_path / "ours.yaml")[1], twin, [2, 0, 1])
    with pytest.raises(ValueError, match="dw2d3d import-checkpoint"):
        load("pointpillars", "MODEL.WEIGHTS", tmp_path / "run.pth")


def test_weights_that_do_not_fit_are_refused_by_key(convert, tmp_path):
    twin = Twin("second")
    del twin["neck.deblocks.1.1.bias"]
    twin["roi_head.weight"], twin["bbox_head.conv_reg.bias"] = torch.ones(1), torch.ones(54)
    twin["backbone.blocks.0.1.running_var"][0] = torch.inf
    with pytest.raises(SystemExit) as refusal:
        convert(saved(twin, "second"))
    assert {line.strip() for line in str(refusal.value).splitlines()[1:]} == {
        "neck.deblocks.1.1.bias is missing",
        "roi_head.weight is not in the model",
        "bbox_head.conv_reg.bias is (54,), not (42,)",
        "backbone.blocks.0.1.running_var is not finite",
    }
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("1.5707963", "0.785", r"rotations is \[0, 0.785\]"),
        ("num_classes=3", "dir_offset=0.7854", "dir_offset is 0.7854"),
        ("num_classes=3", "dir_offset=-pi / 2", "dir_offset is -pi / 2"),
        ("num_classes=3", "num_classes=2", "num_classes is 2"),
        (str(SIZES), str([[w, length, h] for length, w, h in SIZES]), r"are \(w, l, h\)"),
        ("-1.2, 4.8", "-1.2, 5.0", "anchor_generator.ranges is"),
        ("'PillarFeatureNet'", "'DynamicPillarFeatureNet'", "voxel_encoder.type is Dynamic"),
        (f"\n        point_cloud_range={RANGE}),", "),", "voxel_encoder.point_cloud_range is"),
        ("feat_channels=[8]", "feat_channels=[8], legacy=False", "legacy is False"),
        ("'SECOND',", "'SECOND', norm_cfg=dict(type='BN'),", "backbone.norm_cfg.eps is 1e-05"),
        ("'SECOND',", "'SECOND', activation='GELU',", "backbone.activation is GELU"),
        ("40, 1]", "40, 0]", "PointsRangeFilter"),
        ("max_num_points=2", "max_num_points=-1", "voxel_layer.max_num_points = -1"),
        ("max_num=9", "max_num=many", "test_cfg.max_num = many"),
    ],
)
def test_a_setting_that_we_cannot_follow_is_refused_by_name(convert, before, after, message):
    assert CONFIGS["pointpillars"].count(before) == 1
    content = saved(Twin("pointpillars"), CONFIGS["pointpillars"].replace(before, after))
    with pytest.raises(SystemExit, match=message):
        convert(content)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("source.pth kept.pth", "kept.yaml exists"),
        ("source.pth source.pth --overwrite", "the source itself"),
        ("source.pth out.pkl", "must end in .pth"),
        ("source.pth out.pth DATASETS.CLASSES Van", "can only choose among"),
        ("source.pth out.pth --classes Car,Car,Van", "names a class twice"),
        ("source.pth out.pth MODEL.PILLARS.WIDTH", "KEY VALUE pairs"),
        ("cut.pth out.pth", "is damaged"),
        ("kept.yaml out.pth", "no PyTorch checkpoint"),
        ("other.pth out.pth", "Its modules are: pts_backbone"),
        ("absent.pth out.pth", "absent.pth"),
    ],
)
def test_a_refused_command_changes_no_file(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    torch.save(saved(Twin("pointpillars"), "pointpillars"), "source.pth")
    torch.save({"pts_backbone.weight": torch.ones(1)}, "other.pth")
    (tmp_path / "cut.pth").write_bytes((tmp_path / "source.pth").read_bytes()[:-900])
    (tmp_path / "kept.yaml").write_text("SEED: 1")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(SystemExit, match=message):
        main(["import-checkpoint", *arguments.split()])
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_overwrite_replaces_an_earlier_import(convert):
    content = saved(Twin("pointpillars"), "pointpillars")
    convert(content)
    assert load(convert(content, "--overwrite", "SEED", 5))[0].SEED == 5
