"""Backbones that Detectron2's YAML configs cannot express."""

from __future__ import annotations

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, ResNet, build_resnet_backbone
from detectron2.modeling.backbone.fpn import LastLevelP6P7
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem
from torch import nn


@BACKBONE_REGISTRY.register()
def build_fcos_resnet_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    """RetinaNet's backbone, but with P6 and P7 made from P5 and not from C5."""
    width = cfg.MODEL.FPN.OUT_CHANNELS
    return _fpn(cfg, build_resnet_backbone(cfg, input_shape), LastLevelP6P7(width, width, "p5"))


@BACKBONE_REGISTRY.register()
def build_tiny_resnet_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    """One basic block a stage, of any width: a backbone to train from scratch on a CPU."""
    resnets = cfg.MODEL.RESNETS
    stem = BasicStem(input_shape.channels, resnets.STEM_OUT_CHANNELS, resnets.NORM)
    stages = []
    before = resnets.STEM_OUT_CHANNELS
    for stage in range(4):
        width = resnets.RES2_OUT_CHANNELS * 2**stage
        stages.append([BasicBlock(before, width, stride=2 if stage else 1, norm=resnets.NORM)])
        before = width
    return _fpn(cfg, ResNet(stem, stages, out_features=cfg.MODEL.FPN.IN_FEATURES), None)


def _fpn(cfg: CfgNode, bottom_up: ResNet, top_block: nn.Module | None) -> FPN:
    fpn = cfg.MODEL.FPN
    return FPN(bottom_up, fpn.IN_FEATURES, fpn.OUT_CHANNELS, fpn.NORM, top_block, fpn.FUSE_TYPE)
