"""Choosing, grouping and interpolating the points of a batch of clouds.

The searches run on the host, in Numba, and return indices on the points' device.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_FAR = 1e9


class Pyramid(NamedTuple):
    """Ever fewer points of B clouds, and their links. It depends on no weight of a network.

    Sampling a sample again would give its first points, so level i is the first Mᵢ of `order`.
    """

    order: Tensor  # (B, M₀) indices into the cloud
    groups: list[Tensor]  # (B, Mᵢ, Kᵢ) each point's ball in the level before, or in the cloud
    nearest: list[Tensor]  # (B, Mᵢ, 3) in level i + 1, from the last level but one backwards


class PyramidShape(NamedTuple):
    centres: Sequence[int]  # Mᵢ
    radii: Sequence[float]
    neighbours: Sequence[int]  # Kᵢ
    steps_back: int  # how many levels features are interpolated back through

    def build(self, points: Tensor) -> Pyramid:
        """For (B, P, 3) points."""
        order = farthest_points(points, self.centres[0])
        sampled = group(points, order)
        levels = [sampled[:, :count] for count in self.centres]
        groups = map(ball_query, [points, *levels], levels, self.radii, self.neighbours)
        back = levels[::-1][: self.steps_back + 1]
        return Pyramid(order, list(groups), list(map(three_nearest, back, back[1:])))


def sample_points(cloud: Tensor, count: int, seed: int) -> Tensor:
    """(N, 3) → (count, 3) in random order. Too few points are repeated; none give the origin."""
    if not len(cloud):
        return cloud.new_zeros(count, 3)
    order = torch.randperm(len(cloud), generator=torch.Generator().manual_seed(seed))
    return cloud.index_select(0, order.repeat(-(-count // len(cloud)))[:count].to(cloud.device))


def farthest_points(points: Tensor, count: int) -> Tensor:
    """(B, P, 3) → (B, count) indices: 0, then always the point farthest from those chosen."""
    return _search("farthest_points", [points], (count,))


def ball_query(points: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    """(B, P, 3) points, (B, M, 3) centres → (B, M, count) indices.

    They are the first points nearer than `radius`, padded with the very first; 0 if there is none.
    """
    return _search("ball_query", [points, centres], (centres.shape[1], count), float(radius))


def three_nearest(points: Tensor, queries: Tensor) -> Tensor:
    """(B, P, 3) points, (B, M, 3) queries → (B, M, 3) indices, nearest first."""
    return _search("three_nearest", [points, queries], (queries.shape[1], 3))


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


def _search(kernel: str, clouds: list[Tensor], shape: tuple[int, ...], *options: float) -> Tensor:
    from dw2d3d.ops import point_kernels  # Numba is slow to import, and the core does without

    if not all(cloud.shape[1] for cloud in clouds):
        raise ValueError("a cloud needs at least one point")
    # A diverging network's votes must not send the loops out of bounds.
    finite = [cloud.detach().float().nan_to_num().clamp(-_FAR, _FAR) for cloud in clouds]
    found = torch.zeros(len(clouds[0]), *shape, dtype=torch.int32)
    for arrays in zip(*(tensor.cpu().contiguous().numpy() for tensor in (*finite, found))):
        getattr(point_kernels, kernel)(*arrays, *options)
    return found.to(clouds[0].device)
