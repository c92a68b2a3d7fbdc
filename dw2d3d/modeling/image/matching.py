"""Detectron2's anchors, matching and sampling, for a whole padded batch at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from detectron2.modeling.matcher import Matcher
from torch import Tensor
from torch.nn import functional as F

from dw2d3d.ops import paired_iou_2d
from dw2d3d.ops.fixed_shapes import decisive, draw_like, has_fixed_shapes
from dw2d3d.structures.images import GroundTruth2D

BACKGROUND, IGNORED = -1, -2  # An anchor's owner is one of these, or its ground-truth box's index
_BOXES_AT_ONCE = 128

# (b, m, 1, 4) boxes and (b, 1, A, 4) candidates → (b, m, A), where 0 is no match at all.
Quality = Callable[[Tensor, Tensor], Tensor]


class Best(NamedTuple):
    """The best ground-truth box of each of A anchors or proposals, in B images."""

    quality: Tensor  # (B, A) with its best box; 0 if there is none
    box: Tensor  # (B, A) the first such box
    is_favourite: Tensor  # (B, A) whether some box has no better candidate


def grid_anchors(generator: Any, features: Sequence[Tensor]) -> list[Tensor]:
    """A DefaultAnchorGenerator's (H · W · A, 4) anchors on each (B, C, H, W) level.

    It counts cells in integers, so that the compiler can tell how many there are.
    """
    levels = []
    for level, stride, cell in zip(features, generator.strides, generator.cell_anchors):
        y, x = (torch.arange(size, device=cell.device) for size in level.shape[2:])
        x, y = torch.broadcast_tensors(x, y[:, None])
        centres = (torch.stack([x, y, x, y], 2) + generator.offset) * stride
        levels.append((centres[:, :, None] + cell).flatten(0, 2))
    return levels


def by_anchor(levels: Sequence[Tensor], width: int) -> list[Tensor]:
    """Each level's (B, A · width, H, W) predictions as (B, H · W · A, width)."""
    return [level.movedim(1, 3).unflatten(3, (-1, width)).flatten(1, 3) for level in levels]


def best_boxes(quality: Quality, candidates: Tensor, truth: GroundTruth2D) -> Best:
    """Compare (B or 1, A, 4) candidates with all boxes of their image."""
    candidates = candidates.expand(len(truth.labels), -1, -1)
    if has_fixed_shapes():
        return _best_boxes(quality, candidates, *truth)
    # Run eagerly, the table would fill much memory, and mostly with padding.
    images = []
    for image, count in enumerate((truth.labels >= 0).sum(1).tolist()):
        own = (field[image, None, :count] for field in truth)
        images.append(_best_boxes(quality, candidates[image, None], *own))
    return Best(*map(torch.cat, zip(*images)))


def _best_boxes(quality: Quality, candidates: Tensor, boxes: Tensor, labels: Tensor) -> Best:
    best = candidates.new_zeros(candidates.shape[:2])
    box, is_favourite = best.long(), best.bool()
    for start in range(0, labels.shape[1], _BOXES_AT_ONCE):
        part = slice(start, start + _BOXES_AT_ONCE)
        real = labels[:, part, None] >= 0
        table = quality(boxes[:, part, None], candidates[:, None]) * real
        own, first = table.max(1)
        box, best = torch.where(own > best, start + first, box), torch.maximum(own, best)
        is_favourite = is_favourite | ((table == table.amax(2, keepdim=True)) & real).any(1)
    return Best(best, box, is_favourite)


def match_by_iou(matcher: Matcher, candidates: Tensor, truth: GroundTruth2D) -> Tensor:
    """Match (B or 1, A, 4) candidates as `matcher` would, and return their (B, A) owners."""
    best = best_boxes(paired_iou_2d, candidates, truth)
    kind = torch.full_like(best.box, matcher.labels[0])
    for label, least in zip(matcher.labels[1:], matcher.thresholds[1:]):
        kind = torch.where(best.quality >= least, label, kind)
    if matcher.allow_low_quality_matches:
        kind = torch.where(decisive(best.is_favourite), 1, kind)
    owners = torch.where(kind == 1, best.box, torch.where(kind == 0, BACKGROUND, IGNORED))
    return owners.where(truth.labels[:, :1] >= 0, BACKGROUND)


def sample(owners: Tensor, count: int, positives: int) -> tuple[Tensor, Tensor]:
    """Draw up to `positives` of each image's positives, and then background up to `count` in all.

    Returns:
        (B, count) indices into the (B, A) owners, and their owners: IGNORED on padding.
    """
    keys = F.pad(draw_like(owners), (0, count))
    padded = F.pad(owners, (0, count), value=IGNORED)
    first = keys.where(padded >= 0, -1).topk(positives)
    second = keys.where(padded == BACKGROUND, -1).topk(count)
    drawn = torch.cat([first.values, second.values], 1) >= 0
    order = drawn.int().argsort(dim=1, descending=True, stable=True)[:, :count]
    index = torch.cat([first.indices, second.indices], 1).gather(1, order)
    valid = drawn.gather(1, order)
    return index * valid, padded.gather(1, index).where(valid, IGNORED)
