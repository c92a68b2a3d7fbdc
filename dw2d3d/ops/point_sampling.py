"""Choosing, grouping and interpolating the points of a batch of clouds.

The searches run in Triton on a GPU, and otherwise on the host, in Numba.
"""

from __future__ import annotations

import torch
from torch import Tensor

from dw2d3d.ops.custom import operator

_FAR = 1e9


def sample_points(cloud: Tensor, count: int, seed: int) -> Tensor:
    """(N, 3) → (count, 3) in random order. Too few points are repeated; none give the origin."""
    if not len(cloud):
        return cloud.new_zeros(count, 3)
    order = torch.randperm(len(cloud), generator=torch.Generator().manual_seed(seed))
    return cloud.index_select(0, order.repeat(-(-count // len(cloud)))[:count].to(cloud.device))


def farthest_points(points: Tensor, count: int) -> Tensor:
    """(B, P, 3) → (B, count) indices: 0, then always the point farthest from those chosen."""
    return _farthest_points(_finite(points), count)


def ball_query(points: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    """(B, P, 3) points, (B, M, 3) centres → (B, M, count) indices.

    They are the first points nearer than `radius`, padded with the very first; 0 if there is none.
    """
    return _ball_query(_finite(points), _finite(centres), float(radius), count)


def three_nearest(points: Tensor, queries: Tensor) -> Tensor:
    """(B, P, 3) points, (B, M, 3) queries → (B, M, 3) indices, nearest first."""
    return _three_nearest(_finite(points), _finite(queries))


def group(values: Tensor, index: Tensor) -> Tensor:
    """(B, P, C) values, (B, ...) indices → (B, ..., C)."""
    first = torch.arange(len(values), device=index.device) * values.shape[1]
    rows = index.flatten(1) + first[:, None]
    return values.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, index.shape)


def interpolate(features: Tensor, points: Tensor, queries: Tensor, nearest: Tensor) -> Tensor:
    """(B, P, C) features → (B, M, C) at the queries, from their `nearest` by inverse distance."""
    weights = 1 / ((group(points, nearest) - queries[:, :, None]).norm(dim=3) + 1e-8)
    weights = weights / weights.sum(2, keepdim=True)
    return (group(features, nearest) * weights[..., None].to(features.dtype)).sum(2)


def _finite(cloud: Tensor) -> Tensor:
    """A diverging network's votes must not send the loops out of bounds."""
    if not cloud.shape[1]:
        raise ValueError("a cloud needs at least one point")
    return cloud.detach().float().nan_to_num().clamp(-_FAR, _FAR)


def _indices(cloud: Tensor, *shape: int) -> Tensor:
    return cloud.new_empty(cloud.shape[0], *shape, dtype=torch.int32)


@operator("(Tensor points, int count) -> Tensor", _indices, "triton_points")
def _farthest_points(points: Tensor, count: int) -> Tensor:
    return _on_host("farthest_points", [points], (count,))


@operator(
    "(Tensor points, Tensor centres, float radius, int count) -> Tensor",
    lambda points, centres, radius, count: _indices(centres, centres.shape[1], count),
    "triton_points",
)
def _ball_query(points: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    return _on_host("ball_query", [points, centres], (centres.shape[1], count), radius)


@operator(
    "(Tensor points, Tensor queries) -> Tensor",
    lambda points, queries: _indices(queries, queries.shape[1], 3),
    "triton_points",
)
def _three_nearest(points: Tensor, queries: Tensor) -> Tensor:
    return _on_host("three_nearest", [points, queries], (queries.shape[1], 3))


def _on_host(kernel: str, clouds: list[Tensor], shape: tuple[int, ...], *options: float) -> Tensor:
    from dw2d3d.ops.kernels import numba_points  # slow to import, and the core does without

    found = torch.zeros(len(clouds[0]), *shape, dtype=torch.int32)
    for arrays in zip(*(tensor.cpu().contiguous().numpy() for tensor in (*clouds, found))):
        getattr(numba_points, kernel)(*arrays, *options)
    return found.to(clouds[0].device)
