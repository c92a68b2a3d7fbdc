"""RoIAlign over a feature pyramid, in fixed shapes. Its twin is torchvision's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torchvision
from torch import Tensor

from dw2d3d.ops.custom import operator

_INPUTS = "Tensor rois, Tensor levels, Tensor[] maps, float[] scales"


def pyramid_roi_align(
    maps: Sequence[Tensor],
    scales: Sequence[float],
    rois: Tensor,
    levels: Tensor,
    size: int,
    sampling_ratio: int,
) -> Tensor:
    """(R, C, size, size) features, with pixels aligned as in Detectron2's ROIAlignV2.

    Args:
        maps: (B, C, H, W) for each level.
        scales: each level's 1 / stride.
        rois: (R, 5) float32 image number, left, top, right and bottom.
        levels: (R,) the map that each RoI is pooled from.
    """
    return _RoiAlign.apply(rois, levels, list(scales), size, sampling_ratio, *maps).movedim(3, 1)


class _RoiAlign(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        rois: Tensor,
        levels: Tensor,
        scales: list[float],
        size: int,
        ratio: int,
        *maps: Tensor,
    ) -> Tensor:
        ctx.save_for_backward(rois, levels, *maps)
        ctx.scales, ctx.ratio = scales, ratio
        return _roi_align(rois, levels, list(maps), scales, size, ratio)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rois, levels, *maps = ctx.saved_tensors
        sums = _roi_align_backward(gradient, rois, levels, maps, ctx.scales, ctx.ratio)
        return (*[None] * 5, *(each.movedim(3, 1).to(gradient.dtype) for each in sums))


def _empty_pooled(
    rois: Tensor, levels: Tensor, maps: list[Tensor], scales: list[float], size: int, ratio: int
) -> Tensor:
    return maps[0].new_empty(rois.shape[0], size, size, maps[0].shape[1])


def _empty_sums(
    gradient: Tensor, rois: Tensor, levels: Tensor, maps: list[Tensor], *_: Any
) -> list[Tensor]:
    return [rois.new_empty(each.movedim(1, 3).shape) for each in maps]


@operator(f"({_INPUTS}, int size, int ratio) -> Tensor", _empty_pooled, "triton_roi_align")
def _roi_align(
    rois: Tensor, levels: Tensor, maps: list[Tensor], scales: list[float], size: int, ratio: int
) -> Tensor:
    pooled = _empty_pooled(rois, levels, maps, scales, size, ratio)
    for level, (features, scale) in enumerate(zip(maps, scales)):
        own = levels == level
        found = torchvision.ops.roi_align(features.float(), rois[own], size, scale, ratio, True)
        pooled[own] = found.movedim(1, 3).to(pooled.dtype)
    return pooled


@operator(f"(Tensor gradient, {_INPUTS}, int ratio) -> Tensor[]", _empty_sums, "triton_roi_align")
def _roi_align_backward(
    gradient: Tensor,
    rois: Tensor,
    levels: Tensor,
    maps: list[Tensor],
    scales: list[float],
    ratio: int,
) -> list[Tensor]:
    sums, bins = [], gradient.shape[1:3]
    for level, (features, scale) in enumerate(zip(maps, scales)):
        own = levels == level
        found = torch.ops.torchvision._roi_align_backward(
            gradient[own].float().movedim(3, 1),
            rois[own],
            scale,
            *bins,
            *features.shape,
            ratio,
            True,
        )
        sums.append(found.movedim(1, 3).contiguous())
    return sums
