"""Focal loss, split into the part that a weighting sees and the part that it leaves alone."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

Scalars = dict[str, Tensor]  # losses or statistics, by name


def rows_at(predictions: Tensor, index: Tensor) -> Tensor:
    """Gather (N, C) float32 rows of (B, A, C) predictions, by (N,) indices among all B · A."""
    return predictions.flatten(0, 1).index_select(0, index).float()


@dataclass(frozen=True)
class FocalLoss:
    alpha: float = 0.25  # the weight of the ground-truth class; negative for no balancing
    gamma: float = 2.0

    def of_positives(self, logits: Tensor, labels: Tensor) -> Tensor:
        """(N, C) logits, (N,) classes → (N,), each summed over its C logits."""
        is_true = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
        true_share = self.alpha if self.alpha >= 0 else 1.0
        losses = self._of_wrong(torch.where(is_true, -logits, logits))
        return (losses * torch.where(is_true, true_share, self._false_share)).sum(1)

    def of_background(self, logits: Tensor, is_background: Tensor) -> Tensor:
        """(..., C) logits, (...,) mask → the sum over all background samples."""
        return self._false_share * (self._of_wrong(logits) * is_background[..., None]).sum()

    @property
    def _false_share(self) -> float:
        return 1 - self.alpha if self.alpha >= 0 else 1.0

    def _of_wrong(self, logits: Tensor) -> Tensor:
        """Return −p^γ · ln(1 − p), the focal loss of logits whose target is 0."""
        return logits.sigmoid() ** self.gamma * F.softplus(logits)
