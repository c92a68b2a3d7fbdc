"""The two Detectron2 examples against the stock models, and against a loop over samples."""

import json
import math
import runpy
import shutil
import sys
from functools import partial
from pathlib import Path

import detectron2
import pytest
import torch
from detectron2.config import LazyCall as L
from detectron2.config import LazyConfig, get_cfg, instantiate
from detectron2.data import DatasetCatalog
from detectron2.engine import DefaultTrainer, SimpleTrainer
from detectron2.layers import ShapeSpec
from detectron2.modeling.backbone.resnet import BasicBlock
from PIL import Image

from dw2d3d import add_dw_config
from dw2d3d.modeling.image.layers import use_quick_layers
from examples import detectron2_lazy, detectron2_yaml
from tests.modeling.test_image_detectors import (
    assert_same_steps,
    batch,
    slow_dense_losses,
    slow_roi_losses,
)

PACKAGE = Path(detectron2.__file__).parent
# An installed Detectron2 has its configs inside the package, and a checkout beside it.
ZOO = next(
    path for path in (PACKAGE / "model_zoo/configs", PACKAGE.parent / "configs") if path.is_dir()
)
THRESHOLD = 0.3
YAML = {
    "retinanet": "COCO-Detection/retinanet_R_50_FPN_1x.yaml",
    "faster": "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml",
}
SLIM = """
    MODEL.DEVICE cpu MODEL.RESNETS.NORM BN MODEL.BACKBONE.FREEZE_AT 0 MODEL.FPN.OUT_CHANNELS 8
    MODEL.RESNETS.STEM_OUT_CHANNELS 8 MODEL.RESNETS.RES2_OUT_CHANNELS 8
    MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS [[1.0]]
    MODEL.RESNETS.WIDTH_PER_GROUP 2 MODEL.RETINANET.NUM_CLASSES 3 MODEL.ROI_HEADS.NUM_CLASSES 3
    MODEL.ROI_BOX_HEAD.FC_DIM 16 MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE 32
"""
LAZY = ["fcos", "retinanet", "mask_rcnn_fpn", "cascade_rcnn"]


def yaml_models(name, beta):
    cfg = get_cfg()
    add_dw_config(cfg)
    cfg.merge_from_file(str(ZOO / YAML[name]))
    dw = ["MODEL.DW.ENABLED", True, "MODEL.DW.BETA", beta, "MODEL.DW.IOU_THRESHOLD", THRESHOLD]
    cfg.merge_from_list(SLIM.split() + dw)
    stock = DefaultTrainer.build_model(cfg)
    use_quick_layers(stock)  # or another rounding would swap proposals that nearly tie
    return detectron2_yaml.Trainer.build_model(cfg), stock


def slim_lazy_config(name):
    """A model of Detectron2's own LazyConfigs, for three classes and quick to run."""
    model = LazyConfig.load(str(ZOO / f"common/models/{name}.py")).model
    resnet = model.backbone.bottom_up
    resnet.stem.update(out_channels=8, norm="BN")
    resnet.stages = [
        [L(BasicBlock)(in_channels=8 + i, out_channels=9 + i, stride=stride)]
        for i, stride in enumerate((1, 2, 2, 2))
    ]
    if "roi_heads" not in model:
        model.num_classes = 3
        if name == "retinanet":
            model.backbone.top_block.in_channels = 12
            model.anchor_generator.aspect_ratios, model.head.num_anchors = [1.0], 3
        model.head.conv_dims = [32]
        return model
    model.backbone.out_channels = model.proposal_generator.head.in_channels = 8
    heads = model.roi_heads
    heads.update(num_classes=3, batch_size_per_image=32)
    heads.mask_head.update(input_shape=L(ShapeSpec)(channels=8), conv_dims=[8])
    for head in heads.box_heads if "box_heads" in heads else [heads.box_head]:
        head.update(input_shape=L(ShapeSpec)(channels=8, height=7, width=7), fc_dims=[1024])
    return model


def lazy_models(name, beta):
    ours, stock = slim_lazy_config(name), slim_lazy_config(name)
    detectron2_lazy.add_dw(ours, THRESHOLD, beta=beta)
    if name == "fcos":
        stock.head.norm = lambda width: torch.nn.GroupNorm(min(32, width), width)
    return instantiate(ours), instantiate(stock)


def twins(build, name, beta):
    """Ours and the stock model, with equal weights under which some samples are detected."""
    torch.manual_seed(0)
    ours, stock = build(name, beta)
    with torch.no_grad():
        for key, parameter in ours.named_parameters():
            if key.endswith("cls_score.bias"):
                parameter.normal_()
                parameter[0] += 3
            if name == "fcos" and key == "head.bbox_pred.bias":
                parameter.fill_(2)
    stock.load_state_dict(ours.state_dict())
    return ours, stock.to(memory_format=torch.channels_last) if build is yaml_models else stock


every_model = pytest.mark.parametrize(
    ("build", "name"), [(yaml_models, name) for name in YAML] + [(lazy_models, n) for n in LAZY]
)


@every_model
def test_beta_zero_gives_the_stock_losses(build, name):
    assert_same_steps(*twins(build, name, 0.0))


@every_model
def test_dw_equals_a_loop_over_samples(build, name):
    ours, slow = twins(build, name, 2.0)
    if name in ("fcos", "retinanet"):
        slow.losses = partial(slow_dense_losses, slow, [THRESHOLD] * 3)
    else:
        predictor = slow.roi_heads.box_predictor
        stages = zip(predictor, (0.5, 0.6, 0.7)) if "cascade" in name else [(predictor, THRESHOLD)]
        for stage, threshold in stages:
            stage.losses = partial(slow_roi_losses, stage, [threshold] * 3)
    logged = assert_same_steps(ours, slow)
    assert max(value for key, value in logged.items() if key.endswith("dw/max_weight")) > 1.02


@pytest.mark.parametrize("name", LAZY)
def test_a_lazy_config_trains_with_and_without_objects(name, tmp_path):
    shutil.copy(detectron2_lazy.__file__, tmp_path)
    (tmp_path / "mine.py").write_text(
        f"from {__name__} import slim_lazy_config\n"
        "from .detectron2_lazy import add_dw\n"
        f"model = slim_lazy_config({name!r})\n"
        "add_dw(model)\n"
    )
    LazyConfig.save(LazyConfig.load(str(tmp_path / "mine.py")), str(tmp_path / "config.yaml"))
    torch.manual_seed(0)
    model = instantiate(LazyConfig.load(str(tmp_path / "config.yaml")).model)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    trainer = SimpleTrainer(model, [batch((0, 3)), batch((0, 0))], optimizer)
    trainer.train(0, 2)  # which raises on a loss that is not finite
    ious = [h.values() for key, h in trainer.storage.histories().items() if "dw/mean_iou" in key]
    assert ious
    assert all(len(steps) == 2 and steps[1][0] == 0 for steps in ious)
    assert all(parameter.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("objects", [1, 0])
@pytest.mark.parametrize("name", YAML)
def test_the_script_trains(name, objects, tmp_path, monkeypatch):
    Image.new("RGB", (128, 128), "teal").save(tmp_path / "image.png")
    box = {"bbox": [20, 30, 90, 100], "bbox_mode": 0, "category_id": 1}
    entry = {"file_name": str(tmp_path / "image.png"), "annotations": [box] * objects}
    monkeypatch.setitem(DatasetCatalog.data, "mine", lambda: [entry])
    options = """
        MODEL.DW.ENABLED True MODEL.DW.BETA 2.0 DATASETS.TRAIN ('mine',) DATASETS.TEST ()
        INPUT.MIN_SIZE_TRAIN (128,) DATALOADER.FILTER_EMPTY_ANNOTATIONS False
        SOLVER.MAX_ITER 2 SOLVER.IMS_PER_BATCH 2 SEED 0 DATALOADER.NUM_WORKERS 0
    """
    files = ["MODEL.WEIGHTS", "", "OUTPUT_DIR", str(tmp_path)]
    command = ["script", "--config-file", str(ZOO / YAML[name]), *(SLIM + options).split(), *files]
    monkeypatch.setattr(sys, "argv", command)
    runpy.run_path(detectron2_yaml.__file__, run_name="__main__")
    logged = json.loads((tmp_path / "metrics.json").read_text().splitlines()[-1])
    assert math.isfinite(logged["total_loss"])
    assert "dw/detected" in logged
    assert (tmp_path / "model_final.pth").exists()


@pytest.mark.parametrize("name", YAML)
def test_a_stock_head_with_dw_on_stops_at_its_first_step(name):
    cfg = get_cfg()
    add_dw_config(cfg)
    cfg.merge_from_file(str(ZOO / YAML[name]))
    cfg.merge_from_list(SLIM.split())
    with_dw = cfg.clone()
    with_dw.MODEL.DW.ENABLED = True

    def train(cfg):
        model = DefaultTrainer.build_model(cfg)
        optimizer = DefaultTrainer.build_optimizer(cfg, model)
        SimpleTrainer(model, [batch((0, 3))], optimizer).train(0, 1)

    train(cfg)
    with pytest.raises(ValueError, match="no weighting reached the loss"):
        train(with_dw)
