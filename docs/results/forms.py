"""New forms of the weight, for search_2d.yaml and search_3d.yaml."""

import torch

from dw2d3d import register_weighting
from dw2d3d.core import Weighting
from dw2d3d.core.weight import confidence, rescale, weigh


def margin(weighting, positives):
    """(N,) wi before it is clamped: 0 at the threshold, and 1 at IoU 1."""
    t = weighting.thresholds
    t = t[positives.labels] if t.ndim else t
    return (positives.ious.detach().nan_to_num(0, 0, 0).clamp(0, 1) - t) / (1 - t)


def on_boxes(weights, terms):
    return {
        t.tag: torch.ones_like(weights) if t.tag == "class" else weights for t in terms.values()
    }


@register_weighting("near")
class Near(Weighting):
    """Box terms weigh most at the threshold."""

    def weights(self, positives, verdict, terms):
        peak = 0.25 + torch.exp(-((2 * margin(self, positives)) ** 2))
        return on_boxes(rescale(peak, positives.valid, self.alpha, self.normalize), terms)


@register_weighting("scored")
class Scored(Weighting):
    """DW on the box terms, and a class score that learns how well its box does."""

    def weights(self, positives, verdict, terms):
        weights = weigh(verdict, positives.valid, self.alpha, self.beta, self.normalize)
        return on_boxes(weights, terms)

    def forward(self, positives, terms):
        q = ((1 + margin(self, positives)) / 2).clamp(0, 1)
        p = positives.probs.gather(1, positives.labels[:, None])[:, 0].clamp(1e-6, 1 - 1e-6)
        extra = -q * p.log() - (1 - q) * (-p).log1p()
        terms = {
            name: term._replace(values=term.values + extra) if term.tag == "class" else term
            for name, term in terms.items()
        }
        return super().forward(positives, terms)


@register_weighting("by-object")
def by_object(positives, verdict):
    """Each object has the DW of its best-scoring sample, and shares it out by score."""
    group = positives.objects.unique(return_inverse=True)[1]
    p = torch.where(positives.valid, verdict.prob + 1e-6, 0.0)
    zeros = torch.zeros_like(p)
    is_best = positives.valid & (p == zeros.scatter_reduce(0, group, p, "amax")[group])
    done = zeros.scatter_reduce(0, group, confidence(verdict) * is_best, "amax")[group]
    return (1 - done) * p / zeros.index_add(0, group, p)[group].clamp(min=1e-6)


@register_weighting("both")
class Both(Scored):
    """The weights of by-object on every term, with the class score of scored."""

    def weights(self, positives, verdict, terms):
        weights = by_object(positives, verdict)
        weights = rescale(weights, positives.valid, self.alpha, self.normalize)
        return {term.tag: weights for term in terms.values()}
