"""Detectron2's ROI heads, with a weighting on the class and box terms of foreground RoIs."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.modeling.roi_heads import FastRCNNOutputLayers, Res5ROIHeads, StandardROIHeads
from detectron2.modeling.roi_heads.cascade_rcnn import CascadeROIHeads
from detectron2.modeling.roi_heads.fast_rcnn import fast_rcnn_inference
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn
from torch.nn import functional as F

from dw2d3d.core import DetectedScore, Positives, Term, Weighting
from dw2d3d.errors import UserError
from dw2d3d.modeling.detections import Detections
from dw2d3d.modeling.image.regression import regress
from dw2d3d.modeling.losses import Scalars
from dw2d3d.modeling.voting import vote
from dw2d3d.modeling.weighting import build_detected_score, build_weighting
from dw2d3d.ops.fixed_shapes import Selection, select


class SampledRois(NamedTuple):
    """The R RoIs that a batch trains on."""

    boxes: Tensor  # (R, 4)
    classes: Tensor  # (R,) K for background, and −1 on padding
    targets: Tensor  # (R, 4) the ground truth of the foreground; any proper box elsewhere
    objects: Tensor  # (R,) equal for the foreground of one object
    foreground: Selection


class DWOutputLayers(FastRCNNOutputLayers):
    """The box predictor, which is where an ROI head's losses are."""

    @configurable
    def __init__(
        self,
        input_shape: ShapeSpec,
        *,
        weighting: Weighting,
        detected_score: DetectedScore | None = None,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("use_sigmoid_ce"):  # on Detectron2's main branch
            raise UserError("DW's ROI heads use softmax: turn ROI_BOX_HEAD.USE_SIGMOID_CE off")
        super().__init__(input_shape, **kwargs)
        self.weighting, self.detected_score = weighting, detected_score or DetectedScore()
        if self.detected_score.outputs:
            self.score_pred = nn.Linear(self.cls_score.in_features, 1)
            nn.init.normal_(self.score_pred.weight, std=0.01)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        return {**super().from_config(cfg, input_shape), "weighting": build_weighting(cfg)}

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        """Class logits and deltas, and then the logits of any detected score."""
        score = [self.score_pred(features.flatten(1))] if self.detected_score.outputs else []
        return *super().forward(features), *score

    def inference(self, predictions: tuple[Tensor, ...], proposals: list[Instances]) -> Any:
        boxes = self.predict_boxes(predictions[:2], proposals)
        scores = self.predict_probs(predictions[:2], proposals)
        if self.detected_score.outputs:
            logits = predictions[2].split(list(map(len, proposals)))
            scores = list(map(self.detected_score.rescore, scores, logits))
        limits = self.test_score_thresh, self.test_nms_thresh, self.test_topk_per_image
        found, rows = fast_rcnn_inference(boxes, scores, [x.image_size for x in proposals], *limits)
        for image in zip(found, boxes, scores) if self.detected_score.votes else ():
            self._vote(*image)
        return found, rows

    def _vote(self, kept: Instances, boxes: Tensor, scores: Tensor) -> None:
        """Refine an image's boxes in place, by its (R, 4K or 4) boxes and (R, K + 1) scores."""
        rows, labels = (scores[:, :-1] > self.test_score_thresh).nonzero(as_tuple=True)
        voters = Boxes(boxes.unflatten(1, (-1, 4))[rows, labels if boxes.shape[1] > 4 else 0])
        voters.tensor.nan_to_num_()
        voters.clip(kept.image_size)
        own = Detections(kept.pred_boxes.tensor, kept.scores, kept.pred_classes)
        candidates = Detections(voters.tensor, scores[rows, labels], labels)
        kept.pred_boxes = Boxes(vote(self.detected_score, own, candidates).boxes)

    def losses(
        self, predictions: tuple[Tensor, ...], proposals: list[Instances]
    ) -> dict[str, Tensor]:
        """The losses, when Detectron2's ROI heads call with each image's sampled RoIs."""
        classes = torch.cat([p.gt_classes for p in proposals])
        # An image with no object has no gt_boxes, and no foreground either.
        matched = [p.gt_boxes if p.has("gt_boxes") else p.proposal_boxes for p in proposals]
        placed = torch.cat([F.pad(b.tensor, (0, 1), value=i) for i, b in enumerate(matched)])
        foreground = select(classes < self.num_classes)
        objects = torch.zeros_like(classes)  # the same for the same box in the same image
        objects[foreground.index] = placed[foreground.index].unique(dim=0, return_inverse=True)[1]
        boxes = torch.cat([p.proposal_boxes.tensor for p in proposals])
        rois = SampledRois(boxes, classes, placed[:, :4], objects, foreground)
        losses, statistics = self.weighted_losses(predictions, rois)
        get_event_storage().put_scalars(**statistics)
        return losses

    def weighted_losses(
        self, predictions: tuple[Tensor, ...], rois: SampledRois
    ) -> tuple[Scalars, Scalars]:
        """Losses and statistics of (R, K + 1) logits and (R, 4K) or (R, 4) deltas."""
        (logits, deltas), rows, valid = (
            predictions[:2],
            rois.foreground.index,
            rois.foreground.mask(),
        )
        labels, logits = rois.classes[rows] * valid, logits.float()
        sources, targets = rois.boxes[rows], rois.targets[rows]
        deltas = deltas.unflatten(1, (-1, 4))
        deltas = deltas[rows, labels if deltas.shape[1] > 1 else 0].float()
        settings = self.box_reg_loss_type, self.smooth_l1_beta
        box_losses, ious = regress(self.box2box_transform, deltas, sources, targets, *settings)
        class_losses = F.cross_entropy(logits, rois.classes.clamp(min=0), reduction="none")
        background = (class_losses * (rois.classes == self.num_classes)).sum()

        positives = Positives(
            probs=logits[rows].softmax(1),
            labels=labels,
            ious=ious,
            objects=rois.objects[rows],
            valid=valid,
            logged=(sources != targets).any(1),  # appended ground truth would flatter the figures
        )
        count = (rois.classes >= 0).sum().clamp(min=1)
        terms = {
            "loss_cls": Term("class", class_losses[rows], count, background),
            "loss_box_reg": Term("box", box_losses, count),
        }
        losses, statistics = self.weighting(positives, terms)
        if self.detected_score.outputs:
            losses.update(self.detected_score.losses(predictions[2][rows], positives, count))
        return {k: loss * self.loss_weight.get(k, 1.0) for k, loss in losses.items()}, statistics


@ROI_HEADS_REGISTRY.register()
class DWStandardROIHeads(StandardROIHeads):
    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        parts = super().from_config(cfg, input_shape)
        return {
            **parts,
            "box_predictor": _in_place_of(parts["box_predictor"], cfg, build_detected_score(cfg)),
        }


@ROI_HEADS_REGISTRY.register()
class DWRes5ROIHeads(Res5ROIHeads):
    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        parts = super().from_config(cfg, input_shape)
        return {
            **parts,
            "box_predictor": _in_place_of(parts["box_predictor"], cfg, build_detected_score(cfg)),
        }


@ROI_HEADS_REGISTRY.register()
class DWCascadeROIHeads(CascadeROIHeads):
    """A stage counts a sample as detected only from its own matching IoU upwards."""

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        parts = super().from_config(cfg, input_shape)
        stages = zip(parts["box_predictors"], cfg.MODEL.ROI_BOX_CASCADE_HEAD.IOUS)
        return {
            **parts,
            "box_predictors": [_in_place_of(stock, cfg, None, iou) for stock, iou in stages],
        }


def _in_place_of(
    stock: FastRCNNOutputLayers,
    cfg: CfgNode,
    detected_score: DetectedScore | None,
    least_threshold: float = 0.0,
) -> DWOutputLayers:
    return DWOutputLayers(
        cfg,
        ShapeSpec(channels=stock.cls_score.in_features),
        box2box_transform=stock.box2box_transform,
        weighting=build_weighting(cfg, least_threshold),
        detected_score=detected_score,
    )
