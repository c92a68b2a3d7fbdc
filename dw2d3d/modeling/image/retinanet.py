from __future__ import annotations

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, RetinaNet
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.matcher import Matcher
from torch import Tensor

from dw2d3d.modeling.image.dense import Matches, WeightedDenseDetector, head_norm
from dw2d3d.modeling.image.matching import match_by_iou
from dw2d3d.modeling.losses import Scalars
from dw2d3d.modeling.weighting import build_weighting
from dw2d3d.structures.images import GroundTruth2D


@META_ARCH_REGISTRY.register()
class DWRetinaNet(WeightedDenseDetector, RetinaNet):
    """RetinaNet, with a weighting on its positives' class and box terms."""

    initial_normalizer = 100.0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        cfg = cfg.clone()
        cfg.MODEL.RETINANET["NORM"] = head_norm(cfg.MODEL.RETINANET.NORM)
        return {**super().from_config(cfg), "weighting": build_weighting(cfg)}

    def is_stock(self) -> bool:
        kinds = type(self), type(self.anchor_generator), type(self.anchor_matcher)
        return kinds == (DWRetinaNet, DefaultAnchorGenerator, Matcher)

    def assign(self, levels: list[Tensor], truth: GroundTruth2D) -> Tensor:
        return match_by_iou(self.anchor_matcher, torch.cat(levels)[None], truth)

    def weighted_losses(self, predictions: Any, matches: Matches) -> tuple[Scalars, Scalars]:
        logits, deltas = predictions
        losses, statistics = self.class_and_box_losses(
            logits, deltas, matches, self.box_reg_loss_type, self.smooth_l1_beta
        )
        return {"loss_cls": losses["class"], "loss_box_reg": losses["box"]}, statistics
