"""The training step that RetinaNet and FCOS share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from detectron2.config import configurable
from detectron2.modeling.meta_arch.dense_detector import DenseDetector
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from dw2d3d.core import Positives, Term, Weighting
from dw2d3d.modeling.image.regression import regress
from dw2d3d.modeling.losses import FocalLoss


class Matches(NamedTuple):
    """The N positives among the R anchors of B images."""

    where: tuple[Tensor, Tensor]  # (N,) images and (N,) anchors
    anchors: Tensor  # (N, 4)
    boxes: Tensor  # (N, 4) true boxes
    labels: Tensor  # (N,)
    objects: Tensor  # (N,) rows of the batch's true boxes
    is_background: Tensor  # (B, R)


class WeightedDenseDetector(DenseDetector):
    """Stands before a stock dense detector among the bases, and uses its matching rule."""

    initial_normalizer: float
    loss_normalizer: Tensor

    @configurable
    def __init__(self, *, weighting: Weighting, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.weighting = weighting
        # Not persistent, so that weights interchange with stock models. The trainer saves it.
        normalizer = torch.tensor(self.initial_normalizer)
        self.register_buffer("loss_normalizer", normalizer, persistent=False)

    def flatten(self, predictions: list[list[Tensor]], widths: list[int]) -> list[Tensor]:
        """Each prediction's levels as one float32 (B, R, width) tensor."""
        levels = self._transpose_dense_predictions(predictions, widths)
        return [torch.cat(per_level, 1).float() for per_level in levels]

    @torch.no_grad()
    def match(self, features: list[Tensor], targets: list[Instances]) -> Matches:
        levels = self.anchor_generator(features)
        anchors = Boxes.cat(levels).tensor
        background = self.num_classes
        codes = anchors.new_full((len(targets), len(anchors)), background, dtype=torch.long)
        # The stock rule hands out classes. Giving each object a class of its own, past the
        # background's, makes it tell which object it matched.
        first = background + 1
        for image, target in enumerate(targets):
            if len(target):  # FCOS's rule fails on an empty image in Detectron2 0.6
                own = torch.arange(first, first + len(target), device=anchors.device)
                numbered = Instances(target.image_size, gt_boxes=target.gt_boxes, gt_classes=own)
                codes[image] = self.label_anchors(levels, [numbered])[0][0]
                first += len(target)
        index = (codes > background).nonzero(as_tuple=True)
        objects = codes[index] - (background + 1)
        return Matches(
            index,
            anchors[index[1]],
            torch.cat([target.gt_boxes.tensor for target in targets])[objects],
            torch.cat([target.gt_classes for target in targets])[objects],
            objects,
            codes == background,
        )

    def class_and_box_losses(
        self, logits: Tensor, deltas: Tensor, matches: Matches, loss_type: str, beta: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """Both weighted losses, from (B, R, C) logits and (B, R, 4) deltas."""
        count = len(matches.labels)
        self.loss_normalizer = 0.9 * self.loss_normalizer + 0.1 * max(count, 1)
        focal = FocalLoss(self.focal_loss_alpha, self.focal_loss_gamma)
        own_logits, own_deltas = logits[matches.where], deltas[matches.where]
        box_losses, ious = regress(
            self.box2box_transform, own_deltas, matches.anchors, matches.boxes, loss_type, beta
        )
        valid = torch.ones_like(ious, dtype=torch.bool)
        class_losses = focal.of_positives(own_logits, matches.labels)
        background = focal.of_background(logits, matches.is_background)
        losses, statistics = self.weighting(
            Positives(own_logits.sigmoid(), matches.labels, ious, matches.objects, valid),
            {
                "class": Term("class", class_losses, self.loss_normalizer, background),
                "box": Term("box", box_losses, self.loss_normalizer),
            },
        )
        get_event_storage().put_scalars(num_pos_anchors=count / len(logits), **statistics)
        return losses["class"], losses["box"]


def head_norm(name: str) -> str | Callable[[int], nn.Module]:
    """A norm as the heads take it. Detectron2 0.6 tries it on one channel, where "GN" fails."""
    return (lambda width: nn.GroupNorm(math.gcd(32, width), width)) if name == "GN" else name
