"""Building a detector. Importing this module registers ours with Detectron2."""

from __future__ import annotations

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, build_model
from torch import nn

from dw2d3d.errors import UserError, blaming_config
from dw2d3d.modeling.detector_3d import Detector3D
from dw2d3d.modeling.detectors import (
    imvotenet,  # noqa: F401
    imvoxelnet,  # noqa: F401
    mvxnet,  # noqa: F401
    pointpillars,  # noqa: F401
    second,  # noqa: F401
    votenet,  # noqa: F401
)
from dw2d3d.modeling.detectors import parta2 as detector  # noqa: F401
from dw2d3d.modeling.image import backbones, fcos, retinanet, roi_heads  # noqa: F401
from dw2d3d.modeling.image.layers import use_quick_layers
from dw2d3d.modeling.weighting import refuse_other_weightings, weightings_of

# These have the stock parts' parameters, and with DW off their losses.
_META_ARCHITECTURES = {"RetinaNet": "DWRetinaNet", "FCOS": "DWFCOS"}
_ROI_HEADS = {name: f"DW{name}" for name in ("StandardROIHeads", "CascadeROIHeads", "Res5ROIHeads")}


def build_detector(cfg: CfgNode) -> nn.Module:
    """Detectron2's `build_model`, with stock heads swapped for those that take a weighting."""
    cfg = cfg.clone()
    cfg.defrost()
    cfg.MODEL.META_ARCHITECTURE = _meta_architecture(cfg)
    cfg.MODEL.ROI_HEADS.NAME = _ROI_HEADS.get(cfg.MODEL.ROI_HEADS.NAME, cfg.MODEL.ROI_HEADS.NAME)
    with blaming_config("model"):
        model = build_model(cfg)
    if cfg.MODEL.DW.ENABLED and not weightings_of(model):
        raise UserError(
            f"MODEL.DW.ENABLED is set, but this {type(model).__name__} has no head that takes DW. "
            f"RetinaNet, FCOS, the 3D detectors and {', '.join(_ROI_HEADS)} do."
        )
    refuse_other_weightings(model, cfg)
    use_quick_layers(model)
    if isinstance(model, Detector3D):
        _keep_norms_up(model, cfg.SOLVER.MAX_ITER)
    if any(cfg.MODEL.RESNETS.DEFORM_ON_PER_STAGE):  # its kernels need contiguous weights
        return model
    nn.utils.convert_conv2d_weight_memory_format(model, torch.channels_last)
    return nn.utils.convert_conv3d_weight_memory_format(model, torch.channels_last_3d)


def detector_class(cfg: CfgNode) -> type[nn.Module]:
    return META_ARCH_REGISTRY.get(_meta_architecture(cfg))


def _keep_norms_up(model: nn.Module, steps: int) -> None:
    """At the recipes' momentum of 0.01, a short run would end with statistics of its early self."""
    for module in model.modules():
        if isinstance(module, (nn.BatchNorm1d, nn.BatchNorm2d)):
            module.momentum = max(module.momentum or 0.0, min(30 / steps, 0.1))


def _meta_architecture(cfg: CfgNode) -> str:
    name = _META_ARCHITECTURES.get(cfg.MODEL.META_ARCHITECTURE, cfg.MODEL.META_ARCHITECTURE)
    if name not in META_ARCH_REGISTRY:
        raise UserError(f"MODEL.META_ARCHITECTURE: there is no detector {name!r}")
    return name
