"""SECOND's sparse 3D encoder, and the decoder with which Part-A2 makes it a U-Net."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dw2d3d.modeling.backbones.layers import SparseLayer, SparseStack
from dw2d3d.ops import Neighbours, Sites
from dw2d3d.ops.sites import strided_size


class Level(NamedTuple):
    """One resolution of the encoder."""

    sites: Sites
    features: Tensor  # (sites, C)
    from_finer: Neighbours  # the links of the layer that entered it


class SparseEncoder(nn.Module):
    """Stages of submanifold layers, each but the first entered by a stride of 2.

    Args:
        layers: the height of the input grid, in cells.
        depth: the submanifold layers after each stride.
    """

    def __init__(
        self, in_channels: int, layers: int, widths: Sequence[int], depth: int, out_width: int
    ) -> None:
        super().__init__()
        self.stride = 2 ** (len(widths) - 1)
        self.entries = nn.ModuleList(map(SparseLayer, [in_channels, *widths], widths))
        self.stages = nn.ModuleList([SparseStack(widths[0], widths[0])])
        self.stages += [SparseStack(*[width] * (depth + 1)) for width in widths[1:]]
        self.output = SparseLayer(widths[-1], out_width, taps=3)
        self.z_paddings = [int(stage < len(widths) - 1) for stage in range(1, len(widths))]
        for padding in [*self.z_paddings, 0]:
            layers = strided_size(layers, 3, 2, padding)
        self.out_channels = out_width * layers

    def forward(self, sites: Sites, features: Tensor) -> tuple[Tensor, list[Level]]:
        """(sites, in_channels) → (B, out_channels, y / stride, x / stride), and the levels.

        The first layer works in the dtype of `features`, so coordinates can stay float32.
        """
        levels = []
        for entry, stage, padding in zip(self.entries, self.stages, [None, *self.z_paddings]):
            if padding is None:
                links = sites.neighbours
            else:
                sites, links = sites.downsample((3, 3, 3), (2, 2, 2), (padding, 1, 1))
            features = stage(entry(features, links), sites.neighbours)
            levels.append(Level(sites, features, links))
        sites, links = sites.downsample((3, 1, 1), (2, 1, 1), (0, 0, 0))
        return sites.from_above(self.output(features, links)), levels


class SparseDecoder(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.steps = nn.ModuleList(map(_Step, widths, [widths[0], *widths]))

    def forward(self, levels: Sequence[Level]) -> Tensor:
        """(voxels, widths[0]) features on the first level's sites."""
        features = levels[-1].features
        for step, level in zip(reversed(self.steps), reversed(levels)):
            features = step(level, features)
        return features


class _Step(nn.Module):
    """Joins a level to what came up from below it, and undoes the layer that entered the level."""

    def __init__(self, width: int, finer_width: int) -> None:
        super().__init__()
        self.lateral_in = SparseLayer(width, width)
        self.lateral_out = SparseLayer(width, width, relu=False)
        self.merge = SparseLayer(2 * width, width)
        self.upsample = SparseLayer(width, finer_width)

    def forward(self, level: Level, below: Tensor) -> Tensor:
        near = level.sites.neighbours
        lateral = self.lateral_out(self.lateral_in(level.features, near), near) + level.features
        joined = torch.cat([below, lateral.relu()], 1)
        merged = self.merge(joined, near) + joined[:, ::2] + joined[:, 1::2]
        return self.upsample(merged, level.from_finer.inverse())
