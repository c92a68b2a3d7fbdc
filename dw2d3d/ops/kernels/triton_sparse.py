"""Sparse convolution and its two gradients, as gathers that feed matrix products."""

# mypy: allow-untyped-defs
import torch
import triton
import triton.language as tl
from torch import Tensor

_ROWS_PER_PART = 4096  # of the weight gradient, whose parts are summed in a fixed order


def sparse_conv(features: Tensor, weight: Tensor, table: Tensor) -> Tensor:
    """(N, C) features, (K, C, D) weight, (M, K) table of rows or N → (M, D)."""
    taps, before, after = weight.shape
    output = features.new_empty(len(table), after)
    blocks = _blocks(features, before, after)
    grid = triton.cdiv(len(table), blocks["ROWS"]), triton.cdiv(after, blocks["BLOCK_D"])
    tensors = (features.contiguous(), weight.contiguous(), table.contiguous(), output)
    gather_matmul[grid](*tensors, len(table), len(features), taps, before, after, **blocks)
    return output


def sparse_conv_backward(
    gradient: Tensor, features: Tensor, weight: Tensor, table: Tensor
) -> tuple[Tensor, Tensor]:
    """(M, D) gradient, and the (N, K) table of each input's outputs → (N, C) and (K, C, D)."""
    taps, before, after = weight.shape
    gradient, blocks = gradient.contiguous(), _blocks(features, before, after)
    span = _ROWS_PER_PART if len(table) > _ROWS_PER_PART else 256
    parts = triton.cdiv(len(table), span)
    sums = weight.new_empty(parts, *weight.shape, dtype=torch.float32)
    tiles = triton.cdiv(before, blocks["BLOCK_C"]) * triton.cdiv(after, blocks["BLOCK_D"])
    tensors = (features.contiguous(), gradient, table.contiguous(), sums)
    weight_gradient[taps, tiles, parts](
        *tensors, len(table), len(gradient), taps, before, after, span, **blocks
    )
    return sparse_conv(gradient, weight.transpose(1, 2), table), sums.sum(0)


def _blocks(features: Tensor, before: int, after: int) -> dict[str, int]:
    """Tensor cores need 16 channels or more. Float32 does without them, and takes small blocks."""
    rows, most = (64, 32) if features.dtype == torch.float32 else (128, 64)
    block_c, block_d = (min(max(triton.next_power_of_2(n), 16), most) for n in (before, after))
    return {"ROWS": rows, "BLOCK_C": block_c, "BLOCK_D": block_d}


@triton.jit
def _load_rows(matrix, row, present, channel, WIDTH: tl.constexpr):
    """A block of a (rows, WIDTH) matrix, with zeros where there is no such row or channel."""
    place = row.to(tl.int64)[:, None] * WIDTH + channel[None, :]
    return tl.load(matrix + place, present[:, None] & (channel < WIDTH)[None, :], 0.0)


@triton.jit(do_not_specialize=["rows", "missing"])
def gather_matmul(
    features,
    weight,
    table,
    output,
    rows,
    missing,
    K: tl.constexpr,
    C: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK_C: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    d = tl.program_id(1) * BLOCK_D + tl.arange(0, BLOCK_D)
    steps: tl.constexpr = (C + BLOCK_C - 1) // BLOCK_C
    total = tl.zeros((ROWS, BLOCK_D), tl.float32)
    for step in range(K * steps):
        tap, c = step // steps, step % steps * BLOCK_C + tl.arange(0, BLOCK_C)
        source = tl.load(table + row * K + tap, row < rows, missing)
        inputs = _load_rows(features, source, source < missing, c, C)
        weights = _load_rows(weight, tap * C + c, c < C, d, D)
        total = tl.dot(inputs, weights, total, input_precision="ieee")
    inside = (row < rows)[:, None] & (d < D)[None, :]
    tl.store(output + row[:, None] * D + d[None, :], total.to(output.dtype.element_ty), inside)


@triton.jit(do_not_specialize=["rows", "missing"])
def weight_gradient(
    features,
    gradient,
    table,
    sums,
    rows,
    missing,
    K: tl.constexpr,
    C: tl.constexpr,
    D: tl.constexpr,
    SPAN: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK_C: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    tap, tile, part = tl.program_id(0), tl.program_id(1), tl.program_id(2).to(tl.int64)
    across: tl.constexpr = (D + BLOCK_D - 1) // BLOCK_D
    c = tile // across * BLOCK_C + tl.arange(0, BLOCK_C)
    d = tile % across * BLOCK_D + tl.arange(0, BLOCK_D)
    total = tl.zeros((BLOCK_C, BLOCK_D), tl.float32)
    for start in range(0, SPAN, ROWS):
        row = part * SPAN + start + tl.arange(0, ROWS)
        target = tl.load(table + row * K + tap, row < rows, missing)
        inputs = _load_rows(features, row, target < missing, c, C)
        outputs = _load_rows(gradient, target, target < missing, d, D)
        total = tl.dot(tl.trans(inputs), outputs, total, input_precision="ieee")
    place = ((part * K + tap) * C + c[:, None]) * D + d[None, :]
    tl.store(sums + place, total, (c < C)[:, None] & (d < D)[None, :])
