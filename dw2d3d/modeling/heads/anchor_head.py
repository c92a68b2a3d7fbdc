"""The anchor head of the KITTI detectors."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dw2d3d.core import DetectedScore, Positives, Term, Weighting
from dw2d3d.modeling.detections import Detections
from dw2d3d.modeling.heads.anchors import (
    YAWS,
    AnchorGrid,
    assign,
    decode,
    direction_of,
    encode,
    with_direction,
)
from dw2d3d.modeling.losses import FocalLoss, Scalars, rows_at
from dw2d3d.modeling.voting import vote
from dw2d3d.ops import check_iou_backend, paired_iou_3d, rotated_nms
from dw2d3d.ops.boxes import is_proper
from dw2d3d.ops.convolution import conv2d
from dw2d3d.ops.fixed_shapes import decisive

_BOX_WEIGHT, _DIRECTION_WEIGHT = 2.0, 0.2
_PRIOR = 0.01


class AnchorHead(nn.Module):
    """For each anchor, C class logits, 7 box residuals, 2 direction logits, and any score."""

    def __init__(
        self,
        in_channels: int,
        anchors: AnchorGrid,
        weighting: Weighting,
        *,
        detected_score: DetectedScore | None = None,
        match_any_class: bool = False,
        iou_backend: str = "exact",
        candidates: int = 100,
        score_threshold: float = 0.1,
        nms_threshold: float = 0.01,
        max_detections: int = 50,
    ) -> None:
        super().__init__()
        check_iou_backend(iou_backend)
        self.anchors, self.weighting, self.iou_backend = anchors, weighting, iou_backend
        self.match_any_class = match_any_class
        self.candidates, self.max_detections = candidates, max_detections
        self.score_threshold, self.nms_threshold = score_threshold, nms_threshold
        self.detected_score = detected_score or DetectedScore()
        self.widths = [anchors.num_classes, 7, 2, self.detected_score.outputs]
        # One convolution for all outputs reads the large feature map once.
        self.conv = nn.Conv2d(in_channels, anchors.per_cell * sum(self.widths), 1)
        nn.init.normal_(self.conv.weight, std=0.01)
        bias = torch.zeros(anchors.per_cell, sum(self.widths))
        bias[:, : anchors.num_classes] = math.log(_PRIOR / (1 - _PRIOR))
        self.conv.bias = nn.Parameter(bias.flatten())

    def channels_of(self, classes: list[str], chosen: list[str]) -> Tensor:
        """Which channels of `conv` serve the chosen classes, in a head for all `classes`."""
        others = sum(self.widths[1:])
        channels = torch.arange(len(classes) * len(YAWS) * (len(classes) + others))
        anchors = [classes.index(name) for name in chosen]
        outputs = [*anchors, *range(-others, 0)]
        return channels.view(len(classes), len(YAWS), -1)[anchors][..., outputs].flatten()

    def forward(self, features: Tensor) -> Tensor:
        """(B, in_channels, rows, columns) → (B, anchors, outputs)."""
        outputs = conv2d(features, self.conv.weight, self.conv.bias)
        return outputs.permute(0, 2, 3, 1).reshape(len(features), -1, sum(self.widths))

    def losses(self, predictions: Tensor, boxes: Tensor, labels: Tensor) -> tuple[Scalars, Scalars]:
        """Losses and statistics, against (B, M, 7) boxes whose (B, M) labels are −1 on padding."""
        if labels.shape[1] == 0:
            boxes, labels = F.pad(boxes, (0, 0, 0, 1)), F.pad(labels, (0, 1), value=-1)
        boxes = torch.where(labels[..., None] >= 0, boxes, 0.0)
        match = assign(self.anchors, boxes, labels, self.match_any_class)
        objects, valid = match.frames * labels.shape[1] + match.boxes, match.valid
        label, anchors = labels.flatten()[objects].clamp(min=0), self.anchors(match.anchors)
        targets = torch.where(valid[:, None], boxes.flatten(0, 1)[objects], anchors)
        own = rows_at(predictions, match.frames * predictions.shape[1] + match.anchors)
        logits, residuals, directions, score = own.split(self.widths, 1)

        focal = FocalLoss()
        all_logits = predictions[..., : self.widths[0]].float()
        background = focal.of_background(all_logits, match.is_background)
        error = residuals - encode(targets, anchors)
        error = torch.cat([error[:, :6], error[:, 6:].sin()], 1)
        box = F.smooth_l1_loss(error, torch.zeros_like(error), reduction="none", beta=1 / 9).sum(1)
        direction = F.cross_entropy(directions, direction_of(targets[:, 6]), reduction="none")
        counts = box.new_zeros(len(labels)).index_add(0, match.frames, valid.to(box.dtype))
        normalizer = counts.clamp(min=1).sum()
        terms = {
            "loss_cls": Term("class", focal.of_positives(logits, label), normalizer, background),
            "loss_box": Term("box", _BOX_WEIGHT * box, normalizer),
            "loss_dir": Term("direction", _DIRECTION_WEIGHT * direction, normalizer),
        }
        ious = paired_iou_3d(decode(residuals.detach(), anchors), targets, self.iou_backend)
        positives = Positives(logits.sigmoid(), label, ious, objects, valid)
        losses, statistics = self.weighting(positives, terms)
        statistics["num_pos_anchors"] = valid.sum() / len(labels)
        return {**losses, **self.detected_score.losses(score, positives, normalizer)}, statistics

    def detect(self, predictions: Tensor) -> Detections:
        """One frame's (anchors, outputs) predictions → its detections, best first."""
        boxes, logits, score = self.decode_best(predictions, self.candidates)
        probs = logits.sigmoid()
        passes = (probs > self.score_threshold) & is_proper(boxes)[:, None]
        rows, labels = passes.nonzero(as_tuple=True)
        found = Detections(
            boxes[rows], self.detected_score.rescore(probs, score)[rows, labels], labels
        )
        return vote(self.detected_score, found.at(self.survivors(found)), found)

    def decode_best(self, predictions: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The best `count` anchors' (..., N, 7) boxes, class logits and detected-score logits.

        A box may be non-finite or have no volume, which `is_proper` tells.
        """
        best = decisive(predictions[..., : self.widths[0]].amax(-1))
        index = best.topk(min(count, best.shape[-1])).indices
        own = predictions.gather(-2, index[..., None].expand(*index.shape, sum(self.widths)))
        logits, residuals, directions, score = decisive(own).float().split(self.widths, -1)
        boxes = decode(residuals, self.anchors(index))
        yaw = with_direction(boxes[..., 6], directions.argmax(-1))
        return torch.cat([boxes[..., :6], yaw[..., None]], -1), logits, score

    def survivors(self, found: Detections) -> Tensor:
        """Apply NMS by class and the score threshold. Returns (K,) indices, best first."""
        keep = rotated_nms(found.boxes, found.scores, self.nms_threshold, found.labels)
        return keep[found.scores[keep] > self.score_threshold][: self.max_detections]
