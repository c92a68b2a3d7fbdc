"""The one place where per-sample losses are weighted and summed.

A head describes its positives and its unreduced loss terms; a `Weighting` returns the losses and
the statistics to log. Shapes are fixed and nothing is read back, so the call can be compiled.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from dw2d3d.core.weight import Threshold, Verdict, as_thresholds, check_factors, judge, masked_mean
from dw2d3d.errors import UserError

Tag = Literal["class", "box", "direction"]


class Positives(NamedTuple):
    """A head's N positive samples, padding included."""

    probs: Tensor  # (N, C) class probabilities
    labels: Tensor  # (N,) ground-truth classes, as columns of probs (on padding too)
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
        alpha, beta, normalize: the settings of MODEL.DW, for `weights` to apply.
        progress: () the share of training that is done, which the trainer keeps up to date.
            A subclass's own state belongs in buffers too, where checkpoints find it.
    """

    thresholds: Tensor
    progress: Tensor
    follows_config = False  # whether it was built from MODEL.DW

    def __init__(
        self,
        iou_threshold: Threshold,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        normalize: bool = True,
    ) -> None:
        super().__init__()
        check_factors(alpha, beta)
        self.alpha, self.beta, self.normalize = alpha, beta, normalize
        self.register_buffer("thresholds", as_thresholds(iou_threshold), persistent=False)
        self.register_buffer("progress", torch.zeros(()), persistent=False)

    def weights(
        self, positives: Positives, verdict: Verdict, terms: Mapping[str, Term]
    ) -> dict[Tag, Tensor]:
        """(N,) weights for each tag among the terms."""
        ones = torch.ones_like(verdict.iou_weight)
        return {term.tag: ones for term in terms.values()}

    def checked_weights(
        self, positives: Positives, verdict: Verdict, terms: Mapping[str, Term]
    ) -> dict[Tag, Tensor]:
        """Call `weights`, check its shapes, and zero the padding, where a NaN could leak in."""
        weights, name = self.weights(positives, verdict, terms), type(self).__name__
        checked = {}
        for term in terms.values():
            if not isinstance(weights, dict) or term.tag not in weights:
                raise UserError(f"{name}.weights must return a dict with the key {term.tag!r}")
            check_shape(weights[term.tag], positives, f"{name}.weights")
            checked[term.tag] = torch.where(positives.valid, weights[term.tag].float(), 0.0)
        return checked

    def forward(
        self, positives: Positives, terms: Mapping[str, Term]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The scalar loss of each term, by the same name, and scalar statistics."""
        with torch.no_grad():
            verdict = judge(positives.probs, positives.labels, positives.ious, self.thresholds)
            weights = self.checked_weights(positives, verdict, terms)
            statistics = _statistics(positives, verdict, torch.stack(list(weights.values())))
        losses = {}
        for name, term in terms.items():
            weighted = torch.where(positives.valid, weights[term.tag] * term.values, 0.0)
            losses[name] = (weighted.sum() + term.rest) / term.normalizer
        return losses, statistics


class SharedWeight(Weighting):
    """Gives all of a positive's terms the same weight. Subclasses override `weight`."""

    def weight(self, positives: Positives, verdict: Verdict) -> Tensor:
        """(N,) weights."""
        raise NotImplementedError

    def weights(
        self, positives: Positives, verdict: Verdict, terms: Mapping[str, Term]
    ) -> dict[Tag, Tensor]:
        weights = self.weight(positives, verdict)
        return {term.tag: weights for term in terms.values()}


def check_shape(weights: object, positives: Positives, source: str) -> None:
    """Broadcasting would turn (N, 1) weights into a wrong loss without a word."""
    if not isinstance(weights, Tensor) or weights.shape != positives.valid.shape:
        found = tuple(weights.shape) if isinstance(weights, Tensor) else type(weights).__name__
        raise UserError(
            f"{source} must give a tensor of one weight for each positive, of shape "
            f"{tuple(positives.valid.shape)}, not {found}"
        )


def _statistics(positives: Positives, verdict: Verdict, weights: Tensor) -> dict[str, Tensor]:
    """Scalars over the logged positives, all 0 if there is none. `weights` is (tags, N)."""
    logged = positives.valid if positives.logged is None else positives.valid & positives.logged
    # One zero is appended, because an empty tensor has no maximum.
    largest = nn.functional.pad(torch.where(logged, weights, 0.0), (0, 1)).amax()
    return {
        "dw/detected": masked_mean(verdict.detected.float(), logged),
        "dw/mean_weight": masked_mean(weights.mean(0), logged),
        "dw/detected_weight": masked_mean(weights.mean(0), logged & verdict.detected),
        "dw/max_weight": largest,
        "dw/mean_iou": masked_mean(positives.ious.float().nan_to_num(0, 0, 0).clamp(0, 1), logged),
    }
