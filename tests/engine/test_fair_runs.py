"""A run stops early where its scores would mislead, or could not be had."""

import shutil

import pytest
from detectron2.modeling import META_ARCH_REGISTRY

from dw2d3d.config import load_config
from dw2d3d.core import DetectedWeight, Weighting
from dw2d3d.engine.compiled_step import FORCE, CompiledStep
from dw2d3d.engine.first_stage import first_stage_config
from dw2d3d.modeling.detectors.pointpillars import PointPillars
from dw2d3d.modeling.image.fcos import DWFCOS

NO_TEST = ("DATASETS.TEST", "")


@META_ARCH_REGISTRY.register()
class WithOwnWeight(DWFCOS):
    @classmethod
    def from_config(cls, cfg):
        return {**super().from_config(cfg), "weighting": DetectedWeight(0.5)}


@META_ARCH_REGISTRY.register()
class WithFixedBeta(DWFCOS):
    @classmethod
    def from_config(cls, cfg):
        arguments = super().from_config(cfg)
        arguments["weighting"].beta = 3.0
        return arguments


@META_ARCH_REGISTRY.register()
class WithIdleWeight(PointPillars):
    """It holds the weighting that was asked for, but its head has another."""

    def __init__(self, cfg):
        super().__init__(cfg)
        self.idle, self.head.weighting = self.head.weighting, Weighting(0.5)


@META_ARCH_REGISTRY.register()
class WithDiscardedWeight(WithIdleWeight):
    def __init__(self, cfg):
        super().__init__(cfg)
        self.head.weighting.register_forward_hook(lambda _, given, __: self.idle(*given) and None)


@pytest.mark.parametrize(
    "arm",
    [("WEIGHTING", "ghm"), ("BETA", 2), ("IOU_THRESHOLD", 0.3), ("ENABLED", False)],
    ids=lambda arm: arm[0],
)
def test_a_models_own_weight_must_be_the_one_asked_for(train_net, arm):
    model = ["fcos_dw", "MODEL.META_ARCHITECTURE", "WithOwnWeight", *NO_TEST]
    with pytest.raises(SystemExit, match="applies a DetectedWeight of its own"):
        train_net(*model, f"MODEL.DW.{arm[0]}", arm[1])
    assert (train_net(*model, "MODEL.DW.IOU_THRESHOLD", 0.5) / "model_final.pth").exists()


def test_a_weighting_is_not_changed_after_it_is_built(train_net):
    with pytest.raises(SystemExit, match="applies a DetectedWeight of its own"):
        train_net("fcos_dw", "MODEL.META_ARCHITECTURE", "WithFixedBeta", *NO_TEST)


def test_a_weighting_is_not_asked_for_with_dw_off(train_net):
    with pytest.raises(SystemExit, match="has DW off"):
        train_net("fcos", "MODEL.DW.WEIGHTING", "ghm")


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("model", ["WithIdleWeight", "WithDiscardedWeight"])
def test_the_weighting_must_reach_the_loss(train_net, tmp_path, monkeypatch, model, compiled):
    monkeypatch.setenv(FORCE, "1")
    monkeypatch.setattr(CompiledStep, "compile", None)  # it must stop before that
    keys = ["MODEL.META_ARCHITECTURE", model, "SOLVER.COMPILE", compiled]
    with pytest.raises(SystemExit, match="never reached the loss"):
        train_net("pointpillars_dw", *keys, *NO_TEST)
    assert not list(tmp_path.glob("run/*.pth"))


@pytest.mark.parametrize(
    ("config", "file"),
    [
        ("fcos", "image_2/{}.png"),
        ("pointpillars", "velodyne/{}.bin"),
        ("imvoxelnet", "image_2/{}.png"),
    ],
)
def test_a_training_frame_in_the_test_set_is_refused(train_net, own_streets, config, file):
    shutil.copy(*(own_streets / "training" / file.format(x) for x in ("000002", "000008")))
    with pytest.raises(SystemExit, match=r"1 of the 3 frames.*000008.*equals.*000002"):
        train_net(config, data=own_streets)
    run = train_net(config, "DATASETS.ALLOW_OVERLAP", True, data=own_streets)
    assert "1 of the 3 frames" in (run / "log.txt").read_text()


def test_only_the_training_set_itself_may_be_scored_unasked(train_net, streets):
    with pytest.raises(SystemExit, match="3 of the 3 frames"):
        train_net("fcos", "DATASETS.TRAIN", f"kitti:{streets}:train,kitti:{streets}:trainval")
    run = train_net("fcos", "DATASETS.TEST", f"kitti:{streets}:train")
    assert "7 of the 7 frames" in (run / "log.txt").read_text()
    leaky = ["DATASETS.TEST", f"kitti:{streets}:trainval"]
    with pytest.raises(SystemExit, match="7 of the 10 frames"):
        train_net("fcos", "--resume", *leaky)
    train_net("fcos", "--eval-only", *leaky)
    assert "7 of the 10 frames" in (run / "eval/log.txt").read_text()


def test_a_first_stage_may_overlap_if_its_run_may():
    cfg = load_config("imvotenet", ["DATASETS.ALLOW_OVERLAP", "True"])
    assert first_stage_config(cfg).DATASETS.ALLOW_OVERLAP


def test_a_benchmark_keeps_the_copies_that_its_splits_have(train_net, own_streets, monkeypatch):
    shutil.copy(*(own_streets / f"training/image_2/00000{x}.png" for x in (2, 8)))
    monkeypatch.setenv(
        "DETECTRON2_DATASETS", str(own_streets.rename(own_streets.with_name("kitti")).parent)
    )
    run = train_net("fcos", "DATASETS.TRAIN", "kitti_2d_train", "DATASETS.TEST", "kitti_2d_val")
    assert "1 of the 3 frames" in (run / "log.txt").read_text()


@pytest.mark.parametrize(
    ("config", "file"),
    [
        ("fcos", "training/image_2/000009.png"),
        ("imvoxelnet", "training/image_2/000009.png"),
        ("votenet", "**/depth/000008.mat"),
    ],
)
def test_a_bad_test_frame_stops_the_run_before_it_trains(
    train_net, streets, rooms, tmp_path, config, file
):
    data = shutil.copytree(rooms if config == "votenet" else streets, tmp_path / "data")
    (path,) = data.glob(file)
    path.write_bytes(path.read_bytes()[:2001])
    with pytest.raises(SystemExit, match=path.name):
        train_net(config, data=data)
    assert not (tmp_path / "run").exists()
