"""Greedy NMS of axis-aligned boxes, with one program for each group."""

# mypy: allow-untyped-defs
import torch
import triton
import triton.language as tl
from torch import Tensor


def ranked_nms(boxes: Tensor, valid: Tensor, iou_threshold: float, count: int) -> Tensor:
    """(G, N, 4) boxes, best first, and their (G, N) mask → (G, count) ranks, padded with −1."""
    groups, size, _ = boxes.shape
    kept = boxes.new_full((groups, count), -1, dtype=torch.int64)
    columns, waiting = boxes.transpose(1, 2).contiguous(), valid.int().contiguous()
    block = min(triton.next_power_of_2(size), 2048)
    options = {"num_warps": max(block // 256, 1), "enable_fp_fusion": False}
    greedy[(groups,)](columns, waiting, kept, iou_threshold, size, count, block, **options)
    return kept


@triton.jit
def _box(columns, i, N: tl.constexpr):
    left, top = tl.load(columns + i, i < N, 0.0), tl.load(columns + N + i, i < N, 0.0)
    right = tl.load(columns + 2 * N + i, i < N, 0.0)
    return left, top, right, tl.load(columns + 3 * N + i, i < N, 0.0)


@triton.jit
def greedy(boxes, waiting, kept, threshold, N: tl.constexpr, K: tl.constexpr, BLOCK: tl.constexpr):
    group = tl.program_id(0).to(tl.int64)
    boxes, waiting, kept = boxes + group * 4 * N, waiting + group * N, kept + group * K
    firsts = tl.full((BLOCK,), N, tl.int32)
    for start in tl.static_range(0, N, BLOCK):
        i = start + tl.arange(0, BLOCK)
        firsts = tl.minimum(firsts, tl.where(tl.load(waiting + i, i < N, 0) > 0, i, N))
    best, count = tl.min(firsts, 0), tl.zeros((), tl.int32)
    # Each round keeps the best box that is still waiting, and strikes off those that it overlaps.
    while (best < N) & (count < K):
        tl.store(kept + count, best)
        x1, y1, x2, y2 = _box(boxes, best, N)
        firsts = tl.full((BLOCK,), N, tl.int32)
        for start in tl.static_range(0, N, BLOCK):
            i = start + tl.arange(0, BLOCK)
            left, top, right, bottom = _box(boxes, i, N)
            width = tl.maximum(tl.minimum(right, x2) - tl.maximum(left, x1), 0.0)
            shared = width * tl.maximum(tl.minimum(bottom, y2) - tl.maximum(top, y1), 0.0)
            union = (x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - shared
            overlaps = tl.div_rn(shared, tl.where(shared > 0, union, 1.0)) > threshold
            rivals = (tl.load(waiting + i, i < N, 0) > 0) & (i > best)
            tl.store(waiting + i, 0, rivals & overlaps)
            firsts = tl.minimum(firsts, tl.where(rivals & ~overlaps, i, N))
        best = tl.min(firsts, 0)
        count += 1
        tl.debug_barrier()  # so that the next round reads what this one stored
