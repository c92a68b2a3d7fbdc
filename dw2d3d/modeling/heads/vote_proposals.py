"""What a vote head predicts for each cluster of votes, and the coding of boxes in it."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from dw2d3d.ops import wrap_angle

HEADINGS = 12
_BIN = 2 * math.pi / HEADINGS


class Proposals(NamedTuple):
    """Q in each of B frames, for C classes; float32."""

    clusters: Tensor  # (B, Q, 3) the votes that they are gathered around
    objectness: Tensor  # (B, Q, 2) logits of background and object
    classes: Tensor  # (B, Q, C) logits
    centres: Tensor  # (B, Q, 3)
    headings: Tensor  # (B, Q, HEADINGS) logits
    turns: Tensor  # (B, Q, HEADINGS) from each heading, in half bins
    sizes: Tensor  # (B, Q, C) logits of the class whose mean size to start from
    stretches: Tensor  # (B, Q, C, 3) size / that mean − 1

    @classmethod
    def split(cls, clusters: Tensor, outputs: Tensor, classes: int) -> Proposals:
        """From a layer's (B, Q, sum of `output_widths`) outputs."""
        objectness, logits, shifts, *rest, stretches = outputs.split(output_widths(classes), 2)
        stretches = stretches.unflatten(2, (classes, 3))
        return cls._make([clusters, objectness, logits, clusters + shifts, *rest, stretches])


def output_widths(classes: int) -> list[int]:
    return [2, classes, 3, HEADINGS, HEADINGS, classes, 3 * classes]


def decode(proposals: Proposals, mean_sizes: Tensor) -> Tensor:
    """(B, Q, 7) boxes, from the best heading and the best of the (C, 3) mean sizes."""
    heading, size = proposals.headings.argmax(2), proposals.sizes.argmax(2)
    yaw = wrap_angle((heading + pick(proposals.turns, heading) / 2) * _BIN)
    sides = mean_sizes[size] * (1 + pick(proposals.stretches, size))
    return torch.cat([proposals.centres, sides, yaw[..., None]], 2)


def encode_heading(yaw: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest heading, and the turn from it."""
    bins = (yaw / _BIN + 0.5).floor()
    return bins.long() % HEADINGS, 2 * (yaw / _BIN - bins)


def pick(options: Tensor, choices: Tensor) -> Tensor:
    """(B, Q, K, ...) options, (B, Q) choices → (B, Q, ...)."""
    index = choices.view(*choices.shape, *[1] * (options.ndim - 2))
    return options.take_along_dim(index, 2)[:, :, 0]
