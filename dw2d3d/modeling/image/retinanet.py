from __future__ import annotations

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import META_ARCH_REGISTRY, RetinaNet
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.meta_arch.retinanet import RetinaNetHead
from torch import Tensor, nn

from dw2d3d.modeling.image.dense import Matches, WeightedDenseDetector, head_norm
from dw2d3d.modeling.image.matching import match_by_iou
from dw2d3d.modeling.losses import Scalars
from dw2d3d.modeling.weighting import build_detected_score, build_weighting
from dw2d3d.structures.images import GroundTruth2D


class ScoredRetinaNetHead(RetinaNetHead):
    """RetinaNet's head, with the detected score's logits as a third output of its box tower."""

    def __init__(self, cfg: CfgNode, input_shape: list[ShapeSpec]) -> None:
        super().__init__(cfg, input_shape)
        width, anchors = self.bbox_pred.in_channels, self.bbox_pred.out_channels // 4
        self.score_pred = nn.Conv2d(width, anchors, 3, padding=1)
        nn.init.normal_(self.score_pred.weight, std=0.01)

    def forward(self, features: list[Tensor]) -> tuple[list[Tensor], ...]:
        towers = [self.bbox_subnet(level) for level in features]
        logits = [self.cls_score(self.cls_subnet(level)) for level in features]
        return logits, list(map(self.bbox_pred, towers)), list(map(self.score_pred, towers))


@META_ARCH_REGISTRY.register()
class DWRetinaNet(WeightedDenseDetector, RetinaNet):
    """RetinaNet, with a weighting on its positives' class and box terms."""

    initial_normalizer = 100.0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        cfg = cfg.clone()
        cfg.MODEL.RETINANET["NORM"] = head_norm(cfg.MODEL.RETINANET.NORM)
        parts, detected_score = super().from_config(cfg), build_detected_score(cfg)
        if detected_score.outputs:
            shapes = parts["backbone"].output_shape()
            parts["head"] = ScoredRetinaNetHead(cfg, [shapes[x] for x in parts["head_in_features"]])
        return {**parts, "weighting": build_weighting(cfg), "detected_score": detected_score}

    def is_stock(self) -> bool:
        kinds = type(self), type(self.anchor_generator), type(self.anchor_matcher)
        return kinds == (DWRetinaNet, DefaultAnchorGenerator, Matcher)

    def assign(self, levels: list[Tensor], truth: GroundTruth2D) -> Tensor:
        return match_by_iou(self.anchor_matcher, torch.cat(levels)[None], truth)

    def weighted_losses(self, predictions: Any, matches: Matches) -> tuple[Scalars, Scalars]:
        losses, statistics = self.class_and_box_losses(
            predictions, matches, self.box_reg_loss_type, self.smooth_l1_beta
        )
        return {
            "loss_cls": losses.pop("class"),
            "loss_box_reg": losses.pop("box"),
            **losses,
        }, statistics
