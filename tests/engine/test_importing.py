"""Each detector has a dense twin here, which draws its weights under MMDetection3D's names."""

import itertools
import math
import os
import shlex
import sys
import types
from collections import OrderedDict

import numpy as np
import pytest
import torch
import torchvision
from torch.nn import functional as F

from dw2d3d.cli import main
from dw2d3d.config import load_config
from dw2d3d.engine.checkpoint import Checkpointer
from dw2d3d.engine.importing.convert import _with_classes
from dw2d3d.engine.set_up import load_detector
from dw2d3d.engine.weights import read_weights
from dw2d3d.modeling.build import build_detector

CPU = ["MODEL.DEVICE", "cpu"]
THEIRS = ["Pedestrian", "Cyclist", "Car"]
RANGE = [0, -1.6, -3, 4.8, 1.6, 1]
SIZES, BOTTOMS = [[0.9, 0.7, 1.8], [1.9, 0.5, 1.6], [4.4, 1.8, 1.5]], [-1.0, -1.2, -1.6]
POINTS = torch.rand(300, 4, generator=torch.Generator().manual_seed(0))
POINTS = POINTS * torch.tensor([4.8, 3.2, 4, 1]) + torch.tensor([0, -1.6, -3, 0])
IMAGE = torch.randint(256, (3, 64, 96), generator=torch.Generator().manual_seed(0)).byte()
PROJECTION = torch.tensor([[48.3, -60.7, 0, 97], [32.1, 0, -40.9, 23], [1, 0, 0, 2]])


class Twin(OrderedDict):
    """A state dict that grows as its layers are run."""

    def __init__(self, detector, classes=3, **sizes):
        torch.manual_seed(0)
        with torch.no_grad():
            features = getattr(self, detector)(**sizes)
        maps = [
            self.conv(f"bbox_head.conv_{name}", features, 2 * classes * width, 1, bias=True)
            for name, width in (("cls", classes), ("reg", 7), ("dir_cls", 2))
        ]
        # By (cell, anchor's class, heading, output).
        self.outputs = torch.cat(
            [m[0].flatten(1).T.unflatten(1, (classes, 2, -1)) for m in maps], 3
        )

    def draw(self, name, *shape, fan_in=None):
        self[name] = torch.randn(shape) * (2 / (fan_in or math.prod(shape[1:]))) ** 0.5
        return self[name]

    def norm(self, name, x, eps=1e-3):
        parts = ("running_mean", "running_var", "weight", "bias")
        for part, least in zip(parts, (-0.5, 0.5, 0.5, -0.2)):
            self[f"{name}.{part}"] = torch.rand(x.shape[1]) + least
        self[f"{name}.num_batches_tracked"] = torch.tensor(7)
        return F.batch_norm(x, *(self[f"{name}.{part}"] for part in parts), eps=eps)

    def conv(self, name, x, width, size=3, stride=1, padding=None, bias=False):
        weight = self.draw(f"{name}.weight", width, x.shape[1], *[size] * (x.ndim - 2))
        bias = self.draw(f"{name}.bias", width) if bias else None
        convolve = F.conv2d if x.ndim == 4 else F.conv3d
        return convolve(x, weight, bias, stride, size // 2 if padding is None else padding)

    def bev(self, x, widths, depths, strides, up):
        joined = []
        for block, (width, depth, stride) in enumerate(zip(widths, depths, strides)):
            for layer in range(depth):
                name = f"backbone.blocks.{block}"
                x = self.conv(f"{name}.{3 * layer}", x, width, stride=1 if layer else stride)
                x = self.norm(f"{name}.{3 * layer + 1}", x).relu()
            name, size = f"neck.deblocks.{block}", 2**block
            weight = self.draw(f"{name}.0.weight", width, up, size, size, fan_in=width)
            joined.append(self.norm(f"{name}.1", F.conv_transpose2d(x, weight, stride=size)).relu())
        return torch.cat(joined, 1)

    def pointpillars(self, width=8, bev=((8, 12), (2, 3), (2, 2), 6)):
        cells = ((POINTS[:, :2] - torch.tensor(RANGE[:2])) / 0.2).long()
        pillars, slots = cells.unique(dim=0), []
        for cell in pillars:
            own = POINTS[(cells == cell).all(1)][:2]
            centre = torch.tensor([*(cell * 0.2 + 0.1 + torch.tensor(RANGE[:2])), -1])
            offsets = own[:, :3] - centre
            rows = torch.cat([offsets, own[:, 3:], own[:, :3] - own[:, :3].mean(0), offsets], 1)
            slots.append(F.pad(rows, (0, 0, 0, 2 - len(own))))
        name = "voxel_encoder.pfn_layers.0"
        x = self.draw(f"{name}.linear.weight", width, 10) @ torch.stack(slots).mT
        canvas = torch.zeros(1, width, 16, 24)
        canvas[0, :, pillars[:, 1], pillars[:, 0]] = self.norm(f"{name}.norm", x).relu().amax(2).T
        return self.bev(canvas, *bev)

    def sparse(self, name, x, active, width, kernel=(3, 3, 3), stride=1, padding=1):
        name = f"middle_encoder.{name}"
        weight = self.draw(f"{name}.0.weight", width, *kernel, x.shape[1]).movedim(4, 1)
        if stride != 1:
            active = F.max_pool3d(active, kernel, stride, padding)
        x = self.norm(f"{name}.1", F.conv3d(x, weight, None, stride, padding))
        return x.relu() * active, active

    def second(self, widths=(4, 6, 6), depth=1, out=5, bev=((8, 12), (2, 3), (1, 2), 6)):
        x, active = torch.zeros(1, 4, 41, 16, 48), torch.zeros(1, 1, 41, 16, 48)
        cells = ((POINTS[:, :3] - torch.tensor(RANGE[:3])) / torch.tensor([0.1, 0.2, 0.1])).long()
        for cell in cells:
            column, row, layer = cell
            x[0, :, layer, row, column] = POINTS[(cells == cell).all(1)].mean(0)
            active[0, 0, layer, row, column] = 1
        state = self.sparse("conv_input", x, active, widths[0])
        state = self.sparse("encoder_layers.encoder_layer1.0", *state, widths[0])
        for stage, width in enumerate(widths[1:], 2):
            name, padding = f"encoder_layers.encoder_layer{stage}", (int(stage < len(widths)), 1, 1)
            state = self.sparse(f"{name}.0", *state, width, stride=2, padding=padding)
            for layer in range(1, depth + 1):
                state = self.sparse(f"{name}.{layer}", *state, width)
        x, _ = self.sparse("conv_out", *state, out, (3, 1, 1), (2, 1, 1), 0)
        return self.bev(x.flatten(1, 2), *bev)

    def imvoxelnet(self):
        resnet = torchvision.models.resnet18().eval()
        for name, tensor in resnet.state_dict().items():
            if not name.startswith("fc"):
                self[f"backbone.{name}"] = tensor.uniform_(0.5, 1) if tensor.ndim == 1 else tensor
        x = (IMAGE[None] - torch.tensor([90.0, 110, 130])[:, None, None]) / 50
        layers = list(resnet.children())[:-2]
        levels = list(itertools.accumulate(layers, lambda x, layer: layer(x), initial=x))[-4:]
        x = torch.zeros(1, 4, 1, 1)
        for number, level in reversed(list(enumerate(levels))):
            lateral = self.conv(f"neck.lateral_convs.{number}.conv", level, 4, 1, bias=True)
            x = lateral + F.interpolate(x, level.shape[2:])
            image = self.conv(f"neck.fpn_convs.{number}.conv", x, 4, bias=True)
        axes = [(torch.arange(n) + 0.5) * 0.4 + low for n, low in zip((12, 8, 10), RANGE)]
        u, v, depth = PROJECTION @ F.pad(torch.cartesian_prod(*axes), (0, 1), value=1).T
        places = torch.stack([u / depth / 48 - 1, v / depth / 32 - 1], 1)[None, None]
        x = F.grid_sample(image, places, "nearest", align_corners=True).view(1, 4, 12, 8, 10)

        def layer(name, x, width, **how):
            name = f"neck_3d.model.{name}"
            return self.norm(f"{name}.bn", self.conv(f"{name}.conv", x, width, **how), eps=1e-5)

        for stage, width in enumerate((8, 16, 6)):
            inner = layer(f"{2 * stage}.conv0", x, x.shape[1]).relu()
            x = (layer(f"{2 * stage}.conv1", inner, x.shape[1]) + x).relu()
            how = {"stride": (1, 1, 2)} if stage < 2 else {"padding": (1, 1, 0)}
            x = layer(2 * stage + 1, x, width, **how).relu()
        return x[..., 0].mT


HEAD = f"""
    bbox_head=dict(type='Anchor3DHead', num_classes=3, loss_bbox=dict(beta=1.0 / 9.0),
        anchor_generator=dict(type='AlignedAnchor3DRangeGenerator', rotations=[0, 1.5707963],
            sizes={SIZES}, ranges={[[0, -1.6, z, 4.8, 1.6, z] for z in BOTTOMS]})),
    test_cfg=dict(use_rotate_nms=True, nms_thr=0.2, score_thr=0.3, nms_pre=70, max_num=9))
"""
BEV = """
    backbone=dict(type='SECOND', layer_nums=[1, 2], layer_strides=%s, out_channels=[8, 12]),
    neck=dict(type='SECONDFPN', upsample_strides=[1, 2], out_channels=[6, 6]),"""
CONFIGS = {
    "pointpillars": f"""model = dict(type='VoxelNet',
    data_preprocessor=dict(voxel=True, voxel_layer=dict(max_num_points=2, max_voxels=(500, 900),
        point_cloud_range={RANGE}, voxel_size=[0.2, 0.2, 4])),
    voxel_encoder=dict(type='PillarFeatureNet', feat_channels=[8], voxel_size=[0.2, 0.2, 4],
        point_cloud_range={RANGE}),
    middle_encoder=dict(type='PointPillarsScatter', output_shape=[16, 24]),
    {BEV % [2, 2]}{HEAD}
test_pipeline = [dict(type='MultiScaleFlipAug3D', transforms=[
    dict(type='PointsRangeFilter', point_cloud_range=[0, -40, -3, 70, 40, 1])])]""",
    # As 1.0 laid it out, with the voxel layer at the top.
    "second": f"""model = dict(type='VoxelNet', voxel_encoder=dict(type='HardSimpleVFE'),
    voxel_layer=dict(max_voxels=900, point_cloud_range={RANGE}, voxel_size=[0.1, 0.2, 0.1]),
    middle_encoder=dict(type='SparseEncoder', sparse_shape=[41, 16, 48], output_channels=5,
        encoder_channels=((4,), (6, 6), (6, 6)), encoder_paddings=((1,), (1, 1), ((0, 1, 1), 1))),
    {BEV % [1, 2]}{HEAD}""",
    "imvoxelnet": f"""model = dict(type='ImVoxelNet', n_voxels=[12, 8, 10],
    data_preprocessor=dict(mean=[90, 110, 130], std=[50, 50, 50], pad_size_divisor=32),
    backbone=dict(type='mmdet.ResNet', depth=18, norm_cfg=dict(type='BN', requires_grad=False)),
    neck=dict(type='mmdet.FPN', in_channels=[64, 128, 256, 512], out_channels=4),
    neck_3d=dict(type='OutdoorImVoxelNeck', in_channels=4, out_channels=6),
    prior_generator=dict(type='AlignedAnchor3DRangeGenerator', ranges=[{RANGE}]),{HEAD}
test_dataloader = dict(dataset=dict(pipeline=[dict(type='Resize', scale=(640, 192))]))
test_pipeline = [dict(type='Resize', scale=(1280, 384))]""",
}
ZOO = {
    "pointpillars": {"width": 64, "bev": ((64, 128, 256), (4, 6, 6), (2, 2, 2), 128)},
    "second": {
        "widths": (16, 32, 64, 64),
        "depth": 2,
        "out": 128,
        "bev": ((128, 256), (6, 6), (1, 2), 256),
    },
}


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
    cfg = load_config(config, [*CPU, *map(str, overrides)])
    return cfg, load_detector(cfg, typed=overrides[::2])


def assert_same_outputs(model, twin, order, tolerance=1e-3):
    """`order` is the twin's number for each of the model's classes."""
    scenes = model.as_scenes([{"points": POINTS, "image": IMAGE, "projection": PROJECTION}])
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


def test_the_printed_commands_score_and_fine_tune(convert, capsys, streets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = ["DATASETS.TRAIN", f"kitti:{streets}:train", "DATASETS.TEST", f"kitti:{streets}:val"]
    quick = [*CPU, "SOLVER.MAX_ITER", 2, "SOLVER.IMS_PER_BATCH", 2]
    convert(saved(Twin("pointpillars"), "pointpillars"), *data, *quick)
    commands = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    for command in commands:
        main(shlex.split(command)[1:])
    assert (tmp_path / "output/ours_eval/results.json").exists()
    assert "MMDET3D_QUIRKS: true" in torch.load("output/ours/model_final.pth")["config"]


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
