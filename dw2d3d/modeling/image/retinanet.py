from __future__ import annotations

from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, RetinaNet
from detectron2.structures import ImageList, Instances
from torch import Tensor

from dw2d3d.modeling.image.dense import WeightedDenseDetector, head_norm
from dw2d3d.modeling.weighting import build_weighting


@META_ARCH_REGISTRY.register()
class DWRetinaNet(WeightedDenseDetector, RetinaNet):
    """RetinaNet, with a weighting on its positives' class and box terms."""

    initial_normalizer = 100.0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        cfg = cfg.clone()
        cfg.MODEL.RETINANET["NORM"] = head_norm(cfg.MODEL.RETINANET.NORM)
        return {**super().from_config(cfg), "weighting": build_weighting(cfg)}

    def forward_training(
        self,
        images: ImageList,
        features: list[Tensor],
        predictions: list[list[Tensor]],
        gt_instances: list[Instances],
    ) -> dict[str, Tensor]:
        logits, deltas = self.flatten(predictions, [self.num_classes, 4])
        matches = self.match(features, gt_instances)
        class_loss, box_loss = self.class_and_box_losses(
            logits, deltas, matches, self.box_reg_loss_type, self.smooth_l1_beta
        )
        return {"loss_cls": class_loss, "loss_box_reg": box_loss}
