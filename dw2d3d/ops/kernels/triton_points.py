"""Farthest-point sampling, the ball query and the three-neighbour search.

Products and sums are not fused, so that distances round as the Numba twins' do, and the indices are
the same. A distance and an index are packed into one int64, which orders as the pair does.
"""

# mypy: allow-untyped-defs
import torch
import triton
import triton.language as tl
from torch import Tensor

_NO_KEY = tl.constexpr(2**63 - 1)


def farthest_points(points: Tensor, count: int) -> Tensor:
    """(B, P, 3) → (B, count). One program works through each cloud."""
    clouds, size, _ = points.shape
    chosen = points.new_empty(clouds, count, dtype=torch.int32)
    nearest = points.new_full((clouds, size), torch.inf)
    block = min(triton.next_power_of_2(size), 4096)
    options = {"num_warps": max(block // 256, 1), "enable_fp_fusion": False}
    farthest[(clouds,)](_columns(points), nearest, chosen, size, count, block, **options)
    return chosen


def ball_query(points: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    """(B, P, 3) and (B, M, 3) → (B, M, count). One program fills each ball."""
    clouds, balls, _ = centres.shape
    found = points.new_full((clouds, balls, count), -1, dtype=torch.int32)
    tensors = (_columns(points), centres.contiguous(), found)
    options = {"num_warps": 1, "enable_fp_fusion": False}
    ball[balls, clouds](*tensors, radius**2, points.shape[1], count, 512, **options)
    return torch.where(found < 0, found[..., :1].clamp(min=0), found)


def three_nearest(points: Tensor, queries: Tensor) -> Tensor:
    """(B, P, 3) and (B, M, 3) → (B, M, 3). One program serves each query."""
    clouds, count, _ = queries.shape
    found = points.new_empty(clouds, count, 3, dtype=torch.int32)
    tensors = (_columns(points), queries.contiguous(), found)
    nearest_three[count, clouds](
        *tensors, points.shape[1], 256, num_warps=1, enable_fp_fusion=False
    )
    return found


def _columns(points: Tensor) -> Tensor:
    return points.transpose(1, 2).contiguous()


@triton.jit
def _squared_distances(cloud, i, x, y, z, P: tl.constexpr):
    """From (x, y, z) to the points `i` of a (3, P) cloud."""
    dx = tl.load(cloud + i, i < P, 0.0) - x
    dy = tl.load(cloud + P + i, i < P, 0.0) - y
    dz = tl.load(cloud + 2 * P + i, i < P, 0.0) - z
    return dx * dx + dy * dy + dz * dz


@triton.jit
def _key(distance, number):
    return (distance.to(tl.int32, bitcast=True).to(tl.int64) << 32) | number.to(tl.int64)


@triton.jit
def farthest(points, nearest, chosen, P: tl.constexpr, M: tl.constexpr, BLOCK: tl.constexpr):
    frame = tl.program_id(0).to(tl.int64)
    cloud, nearest, chosen = points + frame * 3 * P, nearest + frame * P, chosen + frame * M
    last = tl.zeros((), tl.int32)
    for step in range(M):
        tl.store(chosen + step, last)
        x, y, z = tl.load(cloud + last), tl.load(cloud + P + last), tl.load(cloud + 2 * P + last)
        best, place = tl.full((BLOCK,), -1.0, tl.float32), tl.zeros((BLOCK,), tl.int32)
        for start in tl.static_range(0, P, BLOCK):
            i = start + tl.arange(0, BLOCK)
            before = tl.load(nearest + i, i < P, -1.0)
            after = tl.minimum(before, _squared_distances(cloud, i, x, y, z, P))
            tl.store(nearest + i, after, after < before)
            place, best = tl.where(after > best, i, place), tl.maximum(after, best)
        last = P - (tl.max(_key(best, P - place), 0) & 0x7FFFFFFF).to(tl.int32)  # the first wins
        tl.debug_barrier()  # so that the next step reads what this one stored


@triton.jit
def ball(points, centres, found, limit, P: tl.constexpr, K: tl.constexpr, BLOCK: tl.constexpr):
    frame = tl.program_id(1).to(tl.int64)
    cloud, own = points + frame * 3 * P, frame * tl.num_programs(0) + tl.program_id(0)
    centre = centres + own * 3
    x, y, z = tl.load(centre), tl.load(centre + 1), tl.load(centre + 2)
    count, start = tl.zeros((), tl.int32), tl.zeros((), tl.int32)
    while (start < P) & (count < K):
        i = start + tl.arange(0, BLOCK)
        near = ((_squared_distances(cloud, i, x, y, z, P) < limit) & (i < P)).to(tl.int32)
        hits = tl.sum(near, 0)
        if hits > 0:
            slot = count + tl.cumsum(near, 0) - 1
            tl.store(found + own * K + slot, i, (near > 0) & (slot < K))
        count += hits
        start += BLOCK


@triton.jit
def nearest_three(points, queries, found, P: tl.constexpr, BLOCK: tl.constexpr):
    frame = tl.program_id(1).to(tl.int64)
    cloud, own = points + frame * 3 * P, frame * tl.num_programs(0) + tl.program_id(0)
    query = queries + own * 3
    x, y, z = tl.load(query), tl.load(query + 1), tl.load(query + 2)
    previous = tl.full((), -1, tl.int64)
    for rank in tl.static_range(3):
        least = tl.full((BLOCK,), _NO_KEY, tl.int64)
        for start in range(0, P, BLOCK):
            i = start + tl.arange(0, BLOCK)
            key = _key(_squared_distances(cloud, i, x, y, z, P), i)
            least = tl.minimum(least, tl.where((i < P) & (key > previous), key, _NO_KEY))
        previous = tl.min(least, 0)
        index = tl.where(previous == _NO_KEY, 0, previous & 0x7FFFFFFF)
        tl.store(found + own * 3 + rank, index.to(tl.int32))
