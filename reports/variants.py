"""`both`, the best variant of the search in variants.md. Load it with --import."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from dw2d3d import register_weighting
from dw2d3d.core import Positives, Term, Verdict
from dw2d3d.core.seam import SharedWeight
from dw2d3d.core.weight import confidence, rescale


@register_weighting("both")
class Both(SharedWeight):
    """DW for each object, and a class score that learns how well its box does."""

    def weight(self, positives: Positives, verdict: Verdict) -> Tensor:
        """(N,) each object has the DW of its best-scoring sample, and shares it out by score."""
        objects = positives.objects.contiguous()
        group = torch.searchsorted(objects.sort().values, objects)  # unlike unique, of fixed shape
        p = torch.where(positives.valid, verdict.prob + 1e-6, 0.0)
        zeros = torch.zeros_like(p)
        is_best = positives.valid & (p == zeros.scatter_reduce(0, group, p, "amax")[group])
        done = zeros.scatter_reduce(0, group, confidence(verdict) * is_best, "amax")[group]
        totals = zeros.index_add(0, group, p)[group].clamp(min=1e-6)
        weights = (1 - done) ** self.beta * p / totals
        return rescale(weights, positives.valid, self.alpha, self.normalize)

    def score_loss(self, positives: Positives) -> Tensor:
        """(N,) cross-entropy of p_y with a target of 1/2 at the threshold, and of 1 at IoU 1."""
        t = self.thresholds[positives.labels] if self.thresholds.ndim else self.thresholds
        margin = (positives.ious.detach().nan_to_num(0, 0, 0).clamp(0, 1) - t) / (1 - t)
        target = ((1 + margin) / 2).clamp(0, 1)
        p = positives.probs.gather(1, positives.labels[:, None])[:, 0].clamp(1e-6, 1 - 1e-6)
        return -target * p.log() - (1 - target) * (-p).log1p()

    def forward(
        self, positives: Positives, terms: Mapping[str, Term]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        extra = self.score_loss(positives)
        terms = {
            name: term._replace(values=term.values + extra) if term.tag == "class" else term
            for name, term in terms.items()
        }
        return super().forward(positives, terms)
