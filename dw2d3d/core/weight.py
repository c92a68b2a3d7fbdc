"""Detected Weight, reconstructed from its paper's text (docs/weight.md)."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Union

import torch
from torch import Tensor

Threshold = Union[float, Sequence[float], Tensor]  # one number, or one per class


class _Usage:
    judged = False  # only ever stored to here, so compiled code has no guard on it


usage = _Usage()  # tells a trainer that is not ours whether its model weighs any samples


class Verdict(NamedTuple):
    """Whether, and how clearly, each of N samples detects its object."""

    detected: Tensor  # (N,) bool
    class_weight: Tensor  # (N,) wc: the true class's lead over the runner-up, in [0, 1]
    iou_weight: Tensor  # (N,) wi: how far the IoU has come from the threshold to 1, in [0, 1]
    prob: Tensor  # (N,) the true class's probability; 0 where the sample is not finite
    iou: Tensor  # (N,) the IoU, in [0, 1]; 0 where the sample is not finite


def detected_weight(
    probs: Tensor,
    labels: Tensor,
    ious: Tensor,
    *,
    iou_threshold: Threshold,
    alpha: float = 1.0,
    beta: float = 1.0,
    normalize: bool = True,
) -> Tensor:
    """The loss weight of each positive sample: α · (1 − wc · wi)^β if detected, else α.

    Checking the labels waits for the device. In a compiled step, use `core.DetectedWeight`.

    Args:
        probs: (N, C) class probabilities: sigmoids, or a softmax with its background column.
        labels: (N,) ground-truth classes, as columns of `probs`.
        ious: (N,) IoU of each decoded box with its target.
        iou_threshold: in [0, 1); one number, or one per class, indexed by label.
        normalize: rescale the weights to mean α.

    Returns:
        (N,) float32 weights that carry no gradient.
    """
    check_factors(alpha, beta)
    thresholds = as_thresholds(iou_threshold)
    _check_samples(probs, labels, ious, thresholds)
    verdict = judge(probs, labels, ious, thresholds)
    return weigh(verdict, torch.ones_like(verdict.detected), alpha, beta, normalize)


def judge(probs: Tensor, labels: Tensor, ious: Tensor, thresholds: Tensor) -> Verdict:
    """Judge (N, C) probs, (N,) labels and (N,) ious against () or per-class thresholds."""
    usage.judged = True
    probs, labels, ious = probs.detach().float(), labels.long(), ious.detach().float()
    threshold = thresholds.to(ious.device)[labels] if thresholds.ndim else thresholds
    # Zeroing the true class leaves the runner-up, or 0 where there is no other class.
    runner_up = probs.scatter(1, labels[:, None], 0.0).amax(1)
    own = probs.gather(1, labels[:, None]).squeeze(1)
    finite = probs.isfinite().all(1) & ious.isfinite()
    lead, own, ious = (
        torch.where(finite, x.clamp(0, 1), 0.0) for x in (own - runner_up, own, ious)
    )
    detected = (lead > 0) & (ious >= threshold)
    return Verdict(detected, lead, ((ious - threshold) / (1 - threshold)).clamp(0, 1), own, ious)


def weigh(verdict: Verdict, valid: Tensor, alpha: float, beta: float, normalize: bool) -> Tensor:
    """(N,) weights. Samples outside the (N,) mask `valid` play no part in normalising."""
    return rescale((1 - confidence(verdict)) ** beta, valid, alpha, normalize)


def confidence(verdict: Verdict) -> Tensor:
    """(N,) wc · wi of the detected samples, and 0 of the others."""
    return torch.where(verdict.detected, verdict.class_weight * verdict.iou_weight, 0.0)


def rescale(weights: Tensor, valid: Tensor, alpha: float, normalize: bool) -> Tensor:
    """α times the (N,) weights, which `normalize` first brings to mean 1 over the valid ones."""
    weights = torch.where(valid, weights, 0.0)
    if normalize:
        total = weights.sum()
        weights = torch.where(total.abs() <= 1e-6, 1.0, weights * (valid.sum() / total))
    return alpha * weights


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The scalar mean of the values under a mask of their shape, or 0 if there is none."""
    return torch.where(mask, values, 0.0).sum() / mask.sum().clamp(min=1)


def as_thresholds(iou_threshold: Threshold) -> Tensor:
    """A checked () or (classes,) float32 tensor."""
    if isinstance(iou_threshold, (str, Mapping)) or torch.as_tensor(iou_threshold).ndim > 1:
        raise ValueError(
            f"the IoU threshold must be a number or a list of one per class, not {iou_threshold!r}"
        )
    thresholds = torch.as_tensor(iou_threshold, dtype=torch.float32).detach()
    if not ((thresholds >= 0) & (thresholds < 1)).all():
        raise ValueError(f"the IoU threshold must be at least 0 and below 1, not {iou_threshold}")
    return thresholds


def check_factors(alpha: float, beta: float) -> None:
    if not 0 < alpha < math.inf:
        raise ValueError(f"alpha must be above 0, not {alpha}")
    if not 0 <= beta < math.inf:
        raise ValueError(f"beta must be at least 0, not {beta}")


def _check_samples(probs: Tensor, labels: Tensor, ious: Tensor, thresholds: Tensor) -> None:
    if probs.ndim != 2 or not labels.shape == ious.shape == probs.shape[:1]:
        shapes = ", ".join(str(tuple(x.shape)) for x in (probs, labels, ious))
        raise ValueError(f"probs, labels and ious must be (N, C), (N,) and (N,), not {shapes}")
    if labels.is_floating_point():
        raise ValueError(f"labels must be integers, not {labels.dtype}")
    columns = probs.shape[1]
    classes = len(thresholds) if thresholds.ndim else columns
    if classes not in (columns, columns - 1):  # a last column for background needs no threshold
        raise ValueError(f"{classes} IoU thresholds for {columns} columns: give one per class")
    for label in labels.unique().tolist():
        if not 0 <= label < columns:
            raise ValueError(f"labels must be from 0 to {columns - 1}, not {label}")
        if label >= classes:
            raise ValueError(f"label {label} has no IoU threshold: give one per class")
