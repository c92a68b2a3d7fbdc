"""Building a detector. Importing this module registers ours with Detectron2."""

from __future__ import annotations

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, build_model
from torch import nn

from dw2d3d.core import DetectedScore
from dw2d3d.errors import UserError, blaming_config
from dw2d3d.modeling.detectors.base import Detector3D  # that package registers the 3D detectors
from dw2d3d.modeling.image.layers import use_quick_layers
from dw2d3d.modeling.image.specs import ANY_OTHER, ROI_HEADS_WITH_DW, WITH_DW
from dw2d3d.modeling.spec import DetectorSpec, spec_of_class
from dw2d3d.modeling.weighting import refuse_other_weightings, weightings_of


def build_detector(cfg: CfgNode) -> nn.Module:
    """Detectron2's `build_model`, with stock heads swapped for those that take a weighting."""
    cfg = cfg.clone()
    cfg.defrost()
    cfg.MODEL.META_ARCHITECTURE = _meta_architecture(cfg)
    heads = cfg.MODEL.ROI_HEADS
    heads.NAME = ROI_HEADS_WITH_DW.get(heads.NAME, heads.NAME)
    with blaming_config("model"):
        model = build_model(cfg)
    if cfg.MODEL.DW.ENABLED and not weightings_of(model):
        raise UserError(
            f"MODEL.DW.ENABLED is set, but this {type(model).__name__} has no head that takes DW. "
            f"RetinaNet, FCOS, the 3D detectors and {', '.join(ROI_HEADS_WITH_DW)} do."
        )
    scores = [each for each in model.modules() if isinstance(each, DetectedScore)]
    if cfg.MODEL.DETECTED_SCORE.ENABLED and not any(x.outputs or x.votes for x in scores):
        raise UserError(
            f"MODEL.DETECTED_SCORE.ENABLED is set, but no head of this {type(model).__name__} "
            "learns that score or votes"
        )
    refuse_other_weightings(model, cfg)
    use_quick_layers(model)
    if isinstance(model, Detector3D):
        _raise_norm_momentum(model, cfg.SOLVER.MAX_ITER)
    if any(cfg.MODEL.RESNETS.DEFORM_ON_PER_STAGE):  # its kernels need contiguous weights
        return model
    nn.utils.convert_conv2d_weight_memory_format(model, torch.channels_last)
    return nn.utils.convert_conv3d_weight_memory_format(model, torch.channels_last_3d)


def spec_of(cfg: CfgNode) -> DetectorSpec:
    return spec_of_class(META_ARCH_REGISTRY.get(_meta_architecture(cfg))) or ANY_OTHER


def _raise_norm_momentum(model: nn.Module, steps: int) -> None:
    """Raise batch norm's momentum in a short run, whose statistics would be stale at 0.01."""
    for module in model.modules():
        if isinstance(module, (nn.BatchNorm1d, nn.BatchNorm2d)):
            module.momentum = max(module.momentum or 0.0, min(30 / steps, 0.1))


def _meta_architecture(cfg: CfgNode) -> str:
    name = WITH_DW.get(cfg.MODEL.META_ARCHITECTURE, cfg.MODEL.META_ARCHITECTURE)
    if name not in META_ARCH_REGISTRY:
        raise UserError(
            f"MODEL.META_ARCHITECTURE: there is no detector {name!r}. Your own needs --import."
        )
    return name
