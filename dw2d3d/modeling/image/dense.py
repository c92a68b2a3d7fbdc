"""The training step that RetinaNet and FCOS share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from detectron2.config import configurable
from detectron2.layers import batched_nms
from detectron2.modeling.meta_arch.dense_detector import DenseDetector
from detectron2.structures import Boxes, ImageList, Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from dw2d3d.core import DetectedScore, Positives, Term, Weighting
from dw2d3d.modeling.detections import Detections
from dw2d3d.modeling.image.matching import BACKGROUND, IGNORED, by_anchor, grid_anchors
from dw2d3d.modeling.image.regression import regress
from dw2d3d.modeling.losses import FocalLoss, Scalars, rows_at
from dw2d3d.modeling.voting import vote
from dw2d3d.ops.fixed_shapes import select
from dw2d3d.structures.images import GroundTruth2D


class Matches(NamedTuple):
    """The N positives among the A anchors of B images."""

    places: Tensor  # (N,) among all B · A
    valid: Tensor  # (N,) False on padding
    anchors: Tensor  # (N, 4)
    boxes: Tensor  # (N, 4) ground truth; the anchor itself on padding
    labels: Tensor  # (N,)
    objects: Tensor  # (N,) the number of that box in the batch
    is_background: Tensor  # (B, A)

    @classmethod
    def of(cls, owners: Tensor, levels: list[Tensor], truth: GroundTruth2D) -> Matches:
        """Gather the positives, given each level's anchors and the (B, A) result of `assign`."""
        positives, count = select(owners >= 0, headroom=4), owners.shape[1]
        places, valid = positives.index, positives.mask()
        objects = places // count * truth.labels.shape[1] + owners.flatten()[places].clamp(min=0)
        anchors = torch.cat(levels)[places % count]
        boxes = truth.boxes.flatten(0, 1)[objects].where(valid[:, None], anchors)
        labels = truth.labels.flatten()[objects].clamp(min=0)
        return cls(places, valid, anchors, boxes, labels, objects, owners == BACKGROUND)

    def own(self, levels: list[Tensor], width: int) -> Tensor:
        """The positives' (N, width) of each level's (B, A · width, H, W) predictions."""
        return rows_at(torch.cat(by_anchor(levels, width), 1), self.places)


class WeightedDenseDetector(DenseDetector):
    """Adds a weighting to a stock dense detector, which must follow it among the base classes."""

    initial_normalizer: float
    loss_normalizer: Tensor

    @configurable
    def __init__(
        self, *, weighting: Weighting, detected_score: DetectedScore | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.weighting, self.detected_score = weighting, detected_score or DetectedScore()
        # Not persistent, so that weights interchange with stock models. The trainer saves it.
        normalizer = torch.tensor(self.initial_normalizer)
        self.register_buffer("loss_normalizer", normalizer, persistent=False)

    def is_stock(self) -> bool:
        """Whether no subclass or part of a user's changes the anchors or the matching."""
        raise NotImplementedError

    def assign(self, levels: list[Tensor], truth: GroundTruth2D) -> Tensor:
        """(B, A) owners: the ground-truth box of each anchor, or BACKGROUND or IGNORED."""
        raise NotImplementedError

    def weighted_losses(self, predictions: Any, matches: Matches) -> tuple[Scalars, Scalars]:
        """Losses and statistics of the head's outputs."""
        raise NotImplementedError

    def forward_training(
        self,
        images: ImageList,
        features: list[Tensor],
        predictions: list[list[Tensor]],
        gt_instances: list[Instances],
    ) -> Scalars:
        """The losses, when the model is called as Detectron2 calls it, with a list of dicts."""
        truth = GroundTruth2D.stack(gt_instances)
        if self.is_stock():
            matches = self.match(features, truth)
        else:
            levels = self.anchor_generator(features)
            owners = torch.stack([self._labelled_owners(levels, each) for each in gt_instances])
            matches = Matches.of(owners, [level.tensor for level in levels], truth)
        losses, statistics = self.weighted_losses(predictions, matches)
        get_event_storage().put_scalars(**statistics)
        return losses

    def forward_inference(
        self, images: ImageList, features: list[Tensor], predictions: list[list[Tensor]]
    ) -> list[Instances]:
        """With the detected score, the head's third output holds its logits."""
        if not self.detected_score.outputs:
            return super().forward_inference(images, features, predictions)
        widths, anchors = [self.num_classes, 4, 1], self.anchor_generator(features)
        logits, deltas, score = self._transpose_dense_predictions(predictions, widths)
        scores = [self.detected_score.rescore(x.sigmoid(), own) for x, own in zip(logits, score)]
        return [
            self.inference_single_image(
                anchors, [x[i] for x in scores], [x[i] for x in deltas], size
            )
            for i, size in enumerate(images.image_sizes)
        ]

    def inference_single_image(
        self,
        anchors: list[Boxes],
        scores: list[Tensor],
        deltas: list[Tensor],
        size: tuple[int, int],
    ) -> Instances:
        if not self.detected_score.votes:
            return super().inference_single_image(anchors, scores, deltas, size)
        limits = self.test_score_thresh, self.test_topk_candidates
        decoded = self._decode_multi_level_predictions(anchors, scores, deltas, *limits, size)
        found = Detections(decoded.pred_boxes.tensor, decoded.scores, decoded.pred_classes)
        keep = batched_nms(*found, self.test_nms_thresh)[: self.max_detections_per_image]
        kept = decoded[keep]
        kept.pred_boxes = Boxes(vote(self.detected_score, found.at(keep), found).boxes)
        return kept

    def match(self, features: list[Tensor], truth: GroundTruth2D) -> Matches:
        """Match anchors to the ground truth in a way that compiles. The model must be stock."""
        levels = grid_anchors(self.anchor_generator, features)
        return Matches.of(self.assign(levels, truth), levels, truth)

    def _labelled_owners(self, levels: list[Boxes], target: Instances) -> Tensor:
        """One image's (A,) owners by `label_anchors`, which a subclass may override.

        That hands out classes. Giving each object a class of its own, past the background's, makes
        it tell which object it matched.
        """
        if not len(target):  # FCOS's rule fails on an empty image in Detectron2 0.6
            return torch.full((sum(map(len, levels)),), BACKGROUND, device=self.device)
        first = self.num_classes + 1
        own = torch.arange(first, first + len(target), device=self.device)
        numbered = Instances(target.image_size, gt_boxes=target.gt_boxes, gt_classes=own)
        return (self.label_anchors(levels, [numbered])[0][0] - first).clamp(min=IGNORED)

    def class_and_box_losses(
        self,
        predictions: list[list[Tensor]],
        matches: Matches,
        loss_type: str,
        beta: float = 0.0,
    ) -> tuple[Scalars, Scalars]:
        """The weighted "class" and "box" losses, that of any detected score, and statistics."""
        (logits, deltas, *third), count = predictions, matches.valid.sum()
        normalizer = 0.9 * self.loss_normalizer + 0.1 * count.clamp(min=1)
        self.loss_normalizer.copy_(normalizer)  # in place, so that a compiled step moves it too
        focal = FocalLoss(self.focal_loss_alpha, self.focal_loss_gamma)
        all_logits = torch.cat(by_anchor(logits, self.num_classes), 1)
        own_logits, own_deltas = rows_at(all_logits, matches.places), matches.own(deltas, 4)
        box_losses, ious = regress(
            self.box2box_transform, own_deltas, matches.anchors, matches.boxes, loss_type, beta
        )
        class_losses = focal.of_positives(own_logits, matches.labels)
        background = focal.of_background(all_logits.float(), matches.is_background)
        positives = Positives(
            own_logits.sigmoid(), matches.labels, ious, matches.objects, matches.valid
        )
        losses, statistics = self.weighting(
            positives,
            {
                "class": Term("class", class_losses, normalizer, background),
                "box": Term("box", box_losses, normalizer),
            },
        )
        if self.detected_score.outputs:
            losses.update(
                self.detected_score.losses(matches.own(third[0], 1), positives, normalizer)
            )
        return losses, {"num_pos_anchors": count / len(all_logits), **statistics}


def head_norm(name: str) -> str | Callable[[int], nn.Module]:
    """Return the head's `norm` argument. Detectron2 0.6 tries "GN" on one channel, and fails."""
    return (lambda width: nn.GroupNorm(math.gcd(32, width), width)) if name == "GN" else name
