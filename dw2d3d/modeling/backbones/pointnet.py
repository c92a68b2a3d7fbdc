"""PointNet++ (Qi et al., NeurIPS 2017): from a cloud to the features of its seeds."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dw2d3d.ops.point_sampling import ball_query, farthest_points, group, interpolate, three_nearest

_FLOOR_QUANTILE = 0.0099


class PointLayers(nn.Sequential):
    """Linear, batch norm and ReLU from the first width through the others, on (..., C)."""

    def __init__(self, *widths: int, bias: bool = False) -> None:
        super().__init__()
        for before, after in zip(widths, widths[1:]):
            linear = nn.Linear(before, after, bias)
            nn.init.kaiming_normal_(linear.weight, mode="fan_out", nonlinearity="relu")
            self.extend([linear, nn.BatchNorm1d(after), nn.ReLU(True)])

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.flatten(0, -2)).unflatten(0, features.shape[:-1])


class BallPooling(nn.Module):
    """Layers on each point of a ball, with its offset from the centre, then their maximum."""

    def __init__(self, in_channels: int, widths: Sequence[int], radius: float) -> None:
        super().__init__()
        self.layers, self.radius = PointLayers(3 + in_channels, *widths), radius

    def forward(self, points: Tensor, features: Tensor, centres: Tensor, balls: Tensor) -> Tensor:
        """(B, P, 3), (B, P, C), (B, M, 3) and (B, M, K) indices → (B, M, last width)."""
        offsets = (group(points, balls) - centres[:, :, None]) / self.radius
        inputs = torch.cat([offsets.to(features.dtype), group(features, balls)], 3)
        return self.layers(inputs).max(2).values


class PointNet2(nn.Module):
    """Pools each level of a pyramid from the one before, then interpolates some levels back.

    Args:
        centres: how many points each level has.
        radii, neighbours: the radius of each level's balls, and how many points a ball holds.
    """

    def __init__(
        self,
        centres: Sequence[int],
        radii: Sequence[float],
        neighbours: Sequence[int],
        widths: Sequence[Sequence[int]],
        up_widths: Sequence[Sequence[int]],
    ) -> None:
        super().__init__()
        self.centres, self.radii, self.neighbours = centres, radii, neighbours
        ends = [level[-1] for level in widths]
        self.down = nn.ModuleList(map(BallPooling, [1, *ends], widths, radii))
        self.up, self.out_channels = nn.ModuleList(), ends[-1]
        for skipped, layers in zip(ends[-2::-1], up_widths):
            self.up.append(PointLayers(self.out_channels + skipped, *layers))
            self.out_channels = layers[-1]

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """(B, P, 3) → (B, S, 3) seeds and their (B, S, out_channels) features.

        A point's one input feature is its height above the floor.
        """
        # Sampling a sample again would give its first points, so one sampling serves all levels.
        sampled = group(points, farthest_points(points, self.centres[0]))
        z, levels = points[..., 2:], []
        floor = z.kthvalue(int(_FLOOR_QUANTILE * z.shape[1]) + 1, 1, keepdim=True).values
        features = z - floor
        for pool, count, radius, most in zip(self.down, self.centres, self.radii, self.neighbours):
            centres = sampled[:, :count]
            balls = ball_query(points, centres, radius, most)
            points, features = centres, pool(points, features, centres, balls)
            levels.append((points, features))
        for layers, (finer, skipped) in zip(self.up, levels[-2::-1]):
            nearest = three_nearest(points, finer)
            spread = interpolate(features, points, finer, nearest).to(skipped.dtype)
            points, features = finer, layers(torch.cat([spread, skipped], 2))
        return points, features
