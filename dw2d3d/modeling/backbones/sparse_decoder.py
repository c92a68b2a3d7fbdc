"""The sparse decoder, which brings the encoder's levels back to the input voxels."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dw2d3d.modeling.backbones.layers import SparseLayer
from dw2d3d.modeling.backbones.sparse_encoder import Level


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
