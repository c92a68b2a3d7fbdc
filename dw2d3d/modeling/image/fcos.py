from __future__ import annotations

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, build_backbone
from detectron2.modeling.meta_arch.fcos import FCOS, FCOSHead
from torch import Tensor, nn
from torch.nn import functional as F

from dw2d3d.modeling.image.dense import Matches, WeightedDenseDetector, head_norm
from dw2d3d.modeling.image.matching import BACKGROUND, best_boxes
from dw2d3d.modeling.losses import Scalars
from dw2d3d.modeling.weighting import build_detected_score, build_weighting
from dw2d3d.structures.images import GroundTruth2D

_LARGEST_AREA = 1e8


@META_ARCH_REGISTRY.register()
class DWFCOS(WeightedDenseDetector, FCOS):
    """FCOS, with a weighting on its positives' class and box terms, which YAML can configure."""

    initial_normalizer = 300.0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        fcos = cfg.MODEL.FCOS
        backbone = build_backbone(cfg)
        shapes = [backbone.output_shape()[name] for name in fcos.IN_FEATURES]
        head = FCOSHead(
            input_shape=shapes,
            conv_dims=[shapes[0].channels] * fcos.NUM_CONVS,
            num_classes=fcos.NUM_CLASSES,
            norm=head_norm(fcos.NORM),
        )
        # The distances pass a ReLU. From a bias of 0, a side can start below 0 and never learn.
        nn.init.ones_(head.bbox_pred.bias)
        return {
            "backbone": backbone,
            "head": head,
            "head_in_features": fcos.IN_FEATURES,
            "num_classes": fcos.NUM_CLASSES,
            "test_score_thresh": fcos.SCORE_THRESH_TEST,
            "test_topk_candidates": max(1000, 10 * cfg.TEST.DETECTIONS_PER_IMAGE),  # of a level
            "test_nms_thresh": fcos.NMS_THRESH_TEST,
            "max_detections_per_image": cfg.TEST.DETECTIONS_PER_IMAGE,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "weighting": build_weighting(cfg),
            "detected_score": build_detected_score(cfg),
        }

    def is_stock(self) -> bool:
        return type(self) is DWFCOS

    def assign(self, levels: list[Tensor], truth: GroundTruth2D) -> Tensor:
        """A location takes the smallest box that it is near the centre of, and is the level for."""
        anchors = torch.cat(levels)
        x, y = (anchors[:, :2] + anchors[:, 2:]).T / 2
        stride = anchors[:, 2] - anchors[:, 0]
        number, radius = torch.arange(len(x), device=x.device), self.center_sampling_radius * stride
        least = torch.where(number < len(levels[0]), 0, 4 * stride)
        most = torch.where(number < len(x) - len(levels[-1]), 8 * stride, torch.inf)

        def quality(boxes: Tensor, _: Tensor) -> Tensor:
            left, top, right, bottom = boxes.unbind(3)
            off_centre = (x - (left + right) / 2).abs().maximum((y - (top + bottom) / 2).abs())
            nearest = (x - left).minimum(right - x).minimum((y - top).minimum(bottom - y))
            farthest = (x - left).maximum(right - x).maximum((y - top).maximum(bottom - y))
            fits = (off_centre < radius) & (nearest > 0) & (farthest > least) & (farthest < most)
            return fits * (_LARGEST_AREA - (right - left) * (bottom - top))

        best = best_boxes(quality, anchors[None], truth)
        return best.box.where(best.quality > 0, BACKGROUND)

    def weighted_losses(self, predictions: Any, matches: Matches) -> tuple[Scalars, Scalars]:
        losses, statistics = self.class_and_box_losses(predictions, matches, "giou")
        losses = {
            "loss_fcos_cls": losses.pop("class"),
            "loss_fcos_loc": losses.pop("box"),
            **losses,
        }
        if self.detected_score.outputs:  # which takes the place of the centre-ness
            return losses, statistics
        # Distances to the (near, far) sides, along (x, y).
        sides = self.box2box_transform.get_deltas(matches.anchors, matches.boxes).view(-1, 2, 2)
        wanted = (sides.amin(1) / sides.amax(1)).prod(1).sqrt()
        centerness_loss = F.binary_cross_entropy_with_logits(
            matches.own(predictions[2], 1)[:, 0], wanted, matches.valid.float(), reduction="sum"
        )
        return {
            **losses,
            "loss_fcos_ctr": centerness_loss / self.loss_normalizer.clone(),
        }, statistics
