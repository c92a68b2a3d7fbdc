"""The one place where per-sample losses are weighted and summed.

A head describes its positives and its unreduced loss terms; a `Weighting` returns the losses and
the statistics to log. Shapes are fixed and nothing is read back, so the call can be compiled.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from dw2d3d.core.weight import Threshold, Verdict, as_thresholds, judge

Tag = Literal["class", "box", "direction"]


class Positives(NamedTuple):
    """A head's N positive samples, padding included."""

    probs: Tensor  # (N, C) class probabilities
    labels: Tensor  # (N,) true classes, as columns of probs (on padding too)
    ious: Tensor  # (N,) IoU of the decoded box with its target
    objects: Tensor  # (N,) ids, equal for the samples of one object in the batch
    valid: Tensor  # (N,) False on padding
    logged: Tensor | None = None  # (N,) the valid samples that statistics cover; by default, all


class Term(NamedTuple):
    """One loss, (Σ weight · values + rest) / normalizer."""

    tag: Tag
    values: Tensor  # (N,) the loss of each positive
    normalizer: Tensor | float
    rest: Tensor | float = 0.0  # the summed loss of the negatives, which keep weight 1


class Weighting(nn.Module):
    """Gives every positive weight 1, which is the baseline. Subclasses override `weights`.

    Attributes:
        progress: () the share of training that is done, which the trainer keeps up to date.
            A subclass's own state belongs in buffers too, where checkpoints find it.
    """

    thresholds: Tensor
    progress: Tensor

    def __init__(self, iou_threshold: Threshold) -> None:
        super().__init__()
        self.register_buffer("thresholds", as_thresholds(iou_threshold), persistent=False)
        self.register_buffer("progress", torch.zeros(()), persistent=False)

    def weights(
        self, positives: Positives, verdict: Verdict, terms: Mapping[str, Term]
    ) -> dict[Tag, Tensor]:
        """(N,) weights for each tag among the terms."""
        ones = torch.ones_like(verdict.iou_weight)
        return {term.tag: ones for term in terms.values()}

    def forward(
        self, positives: Positives, terms: Mapping[str, Term]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The scalar loss of each term, by the same name, and scalar statistics."""
        with torch.no_grad():
            verdict = judge(positives.probs, positives.labels, positives.ious, self.thresholds)
            weights = self.weights(positives, verdict, terms)
            statistics = _statistics(positives, verdict, torch.stack(list(weights.values())))
        losses = {}
        for name, term in terms.items():
            weighted = torch.where(positives.valid, weights[term.tag] * term.values, 0.0)
            losses[name] = (weighted.sum() + term.rest) / term.normalizer
        return losses, statistics


def _statistics(positives: Positives, verdict: Verdict, weights: Tensor) -> dict[str, Tensor]:
    """Scalars over the logged positives, all 0 if there is none. `weights` is (tags, N)."""
    logged = positives.valid if positives.logged is None else positives.valid & positives.logged

    def mean(values: Tensor) -> Tensor:
        return torch.where(logged, values, 0.0).sum() / logged.sum().clamp(min=1)

    # One zero is appended, because an empty tensor has no maximum.
    largest = nn.functional.pad(torch.where(logged, weights, 0.0), (0, 1)).amax()
    return {
        "dw/detected": mean(verdict.detected.float()),
        "dw/mean_weight": mean(weights.mean(0)),
        "dw/max_weight": largest,
        "dw/mean_iou": mean(positives.ious.float().nan_to_num(0, 0, 0).clamp(0, 1)),
    }
