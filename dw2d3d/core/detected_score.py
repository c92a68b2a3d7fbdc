"""The detected score: DW's verdict, learned as a score. This is our extension, not the paper's.

A head offers one more logit for each sample. It learns whether the sample's box will count as a
detection, and rescores the boxes before NMS, much as the IoU scores of IoU-Net, CIA-SSD, GFL and
VarifocalNet do. Each kept box is then refined by Gidaris and Komodakis's box voting.
"""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dw2d3d.core.seam import Positives
from dw2d3d.core.weight import Threshold, as_thresholds


class DetectedScore(nn.Module):
    """With its defaults it does nothing, so a head calls it whether it is on or not.

    Args:
        iou_threshold: where the target is one half; one number, or one per class.
        learns: whether the head has the extra logit.
        ramp: the range of IoU over which the target rises from 0 to 1.
        power: the detected score's share in the geometric mean with the class score.
        vote_iou: a candidate votes for a kept box if their IoU is above this. At 1, none does.

    Attributes:
        outputs: how many logits the head must add for each sample: 1, or 0.
    """

    thresholds: Tensor

    def __init__(
        self,
        iou_threshold: Threshold = 0.5,
        *,
        learns: bool = False,
        ramp: float = 0.6,
        loss_weight: float = 1.0,
        power: float = 0.5,
        vote_iou: float = 1.0,
    ) -> None:
        super().__init__()
        self.outputs, self.ramp, self.loss_weight = int(learns), ramp, loss_weight
        self.power, self.vote_iou, self.votes = power, vote_iou, vote_iou < 1
        self.register_buffer("thresholds", as_thresholds(iou_threshold), persistent=False)

    def targets(self, positives: Positives) -> Tensor:
        """(N,) from 0 to 1."""
        threshold = self.thresholds[positives.labels] if self.thresholds.ndim else self.thresholds
        ious = positives.ious.detach().float().nan_to_num(0, 0, 0)
        return (0.5 + (ious - threshold) / self.ramp).clamp(0, 1)

    def losses(
        self, logits: Tensor, positives: Positives, normalizer: Tensor | float
    ) -> dict[str, Tensor]:
        """The loss of the positives' (N, outputs) logits, by its name; empty if none is learned."""
        if not self.outputs:
            return {}
        logits, targets = logits[:, 0].float(), self.targets(positives)
        each = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return {
            "loss_score": self.loss_weight * each.where(positives.valid, 0.0).sum() / normalizer
        }

    def rescore(self, probs: Tensor, logits: Tensor) -> Tensor:
        """(..., C) class probabilities and (..., outputs) logits → (..., C) scores."""
        if not self.outputs:
            return probs
        return probs ** (1 - self.power) * logits.float().sigmoid() ** self.power

    def vote(self, ious: Tensor, scores: Tensor, offsets: Iterable[Tensor]) -> Tensor:
        """How far the votes of N candidates move each of K kept boxes, as (K, D).

        Args:
            ious: (K, N), with 0 for the candidates of another class.
            scores: (N,). A vote counts by its score squared.
            offsets: for each of a box's D numbers, (K, N): a candidate's, less the kept box's.
        """
        weights = torch.where(ious > self.vote_iou, scores.square(), 0.0)
        weights = weights / weights.sum(1, keepdim=True).clamp(min=1e-30)
        return torch.stack([(weights * each).where(weights > 0, 0.0).sum(1) for each in offsets], 1)
