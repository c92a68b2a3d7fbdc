"""DW and its two ablations, as weightings."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

from dw2d3d.core.seam import Positives, Tag, Term, Weighting
from dw2d3d.core.weight import Threshold, Verdict, check_factors, weigh


class DetectedWeight(Weighting):
    """`detected_weight` on every term.

    `use_iou=False` is DW-c (wi = 1) and `use_class=False` is DW-i (wc = 1). Neither changes which
    samples count as detected.
    """

    def __init__(
        self,
        iou_threshold: Threshold,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        normalize: bool = True,
        use_class: bool = True,
        use_iou: bool = True,
    ) -> None:
        super().__init__(iou_threshold)
        check_factors(alpha, beta)
        self.alpha, self.beta, self.normalize = alpha, beta, normalize
        self.use_class, self.use_iou = use_class, use_iou

    def weights(
        self, positives: Positives, verdict: Verdict, terms: Mapping[str, Term]
    ) -> dict[Tag, Tensor]:
        ones = torch.ones_like(verdict.iou_weight)
        verdict = Verdict(
            verdict.detected,
            verdict.class_weight if self.use_class else ones,
            verdict.iou_weight if self.use_iou else ones,
        )
        weights = weigh(verdict, positives.valid, self.alpha, self.beta, self.normalize)
        return {term.tag: weights for term in terms.values()}


# By the names that MODEL.DW.WEIGHTING takes.
WEIGHTINGS: dict[str, Callable[..., Weighting]] = {
    "dw": DetectedWeight,
    "dw-c": partial(DetectedWeight, use_iou=False),
    "dw-i": partial(DetectedWeight, use_class=False),
}
