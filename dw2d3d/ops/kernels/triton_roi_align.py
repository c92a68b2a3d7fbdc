"""RoIAlign on the levels of a pyramid, channels last, with one program for each row of bins."""

# mypy: allow-untyped-defs
import torch
import triton
import triton.language as tl
from torch import Tensor


def roi_align(
    rois: Tensor, levels: Tensor, maps: list[Tensor], scales: list[float], size: int, ratio: int
) -> Tensor:
    """(R, 5) RoIs, their (R,) levels, and (B, C, H, W) maps → (R, size, size, C)."""
    pooled = maps[0].new_empty(len(rois), size, size, maps[0].shape[1])
    rows = [each.permute(0, 2, 3, 1).contiguous() for each in maps]
    _launch(rois, levels, rows, pooled, scales, ratio, backward=False)
    return pooled


def roi_align_backward(
    gradient: Tensor,
    rois: Tensor,
    levels: Tensor,
    maps: list[Tensor],
    scales: list[float],
    ratio: int,
) -> list[Tensor]:
    """(R, size, size, C) → a float32 (B, H, W, C) gradient for each map."""
    sums = [x.new_zeros(x.permute(0, 2, 3, 1).shape, dtype=torch.float32) for x in maps]
    _launch(rois, levels, sums, gradient.contiguous(), scales, ratio, backward=True)
    return sums


def _launch(
    rois: Tensor,
    levels: Tensor,
    maps: list[Tensor],
    pooled: Tensor,
    scales: list[float],
    ratio: int,
    backward: bool,
) -> None:
    count, size, _, channels = pooled.shape
    block = min(triton.next_power_of_2(channels), 256)
    grid = count, size, triton.cdiv(channels, block)
    for level, (own, scale) in enumerate(zip(maps, scales)):
        tensors = (own, pooled, rois.contiguous(), levels.contiguous())
        constants = (size, channels, ratio, backward, block)
        align[grid](*tensors, level, scale, *own.shape[1:3], *constants, num_warps=1)


@triton.jit
def _reach(start, side, samples, limit):
    """The first and last pixel that the samples of a bin read, along one axis."""
    step = side / samples
    first = tl.minimum(tl.maximum(start + 0.5 * step, 0.0), limit - 1.0).to(tl.int32)
    last = tl.minimum(tl.maximum(start + side - 0.5 * step, 0.0) + 1, limit - 1.0).to(tl.int32)
    return first, last


@triton.jit
def _share(pixel, start, side, samples, limit):
    """A pixel's weight in the mean of a bin's linear samples, along one axis."""
    total, sample = tl.zeros((), tl.float32), tl.zeros((), tl.int32)
    while sample < samples:
        at = start + (sample + 0.5) * side / samples
        weight = 1 - tl.abs(tl.minimum(tl.maximum(at, 0.0), limit - 1.0) - pixel)
        total += tl.where((at >= -1) & (at <= limit), tl.maximum(weight, 0.0), 0.0)
        sample += 1
    return total / samples


@triton.jit(do_not_specialize=["level", "height", "width"])
def align(
    features,
    pooled,
    rois,
    levels,
    level,
    scale,
    height,
    width,
    SIZE: tl.constexpr,
    C: tl.constexpr,
    RATIO: tl.constexpr,
    BACKWARD: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Bilinear weights are a product of one for each axis, so a bin visits each pixel once."""
    number, bin_row = tl.program_id(0).to(tl.int64), tl.program_id(1)
    if tl.load(levels + number) == level:
        c, roi = tl.program_id(2) * BLOCK + tl.arange(0, BLOCK), rois + number * 5
        image = features + tl.load(roi).to(tl.int64) * height * width * C
        left, top = tl.load(roi + 1) * scale - 0.5, tl.load(roi + 2) * scale - 0.5
        bin_width = tl.div_rn(tl.load(roi + 3) * scale - 0.5 - left, 1.0 * SIZE)
        bin_height = tl.div_rn(tl.load(roi + 4) * scale - 0.5 - top, 1.0 * SIZE)
        across = tl.where(RATIO > 0, RATIO, tl.ceil(bin_width).to(tl.int32))
        down = tl.where(RATIO > 0, RATIO, tl.ceil(bin_height).to(tl.int32))
        is_empty = (across < 1) | (down < 1)
        across, down, y0 = tl.maximum(across, 1), tl.maximum(down, 1), top + bin_row * bin_height
        first_row, last_row = _reach(y0, bin_height, down, height)
        for bin_column in range(SIZE):
            x0 = left + bin_column * bin_width
            first_column, last_column = _reach(x0, bin_width, across, width)
            own = pooled + ((number * SIZE + bin_row) * SIZE + bin_column) * C + c
            values = tl.zeros((BLOCK,), tl.float32)
            if BACKWARD:
                values = tl.load(own, c < C, 0.0).to(tl.float32)
            y = first_row
            while y <= last_row:  # Triton 3.6's interpreter fails on a range of such bounds
                row_share = tl.where(is_empty, 0.0, _share(y, y0, bin_height, down, height))
                x = first_column
                while x <= last_column:
                    weight = row_share * _share(x, x0, bin_width, across, width)
                    pixel = image + (y * width + x) * C + c
                    if BACKWARD:
                        tl.atomic_add(pixel, weight * values, c < C, sem="relaxed")
                    else:
                        values += weight * tl.load(pixel, c < C, 0.0).to(tl.float32)
                    x += 1
                y += 1
            if not BACKWARD:
                tl.store(own, values.to(pooled.dtype.element_ty), c < C)
