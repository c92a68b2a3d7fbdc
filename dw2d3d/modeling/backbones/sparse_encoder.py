"""SECOND's sparse 3D network, from voxel features to a bird's-eye feature map."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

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
        self, in_channels: int, layers: int, *, widths: Sequence[int], depth: int, out_width: int
    ) -> None:
        super().__init__()
        self.widths, self.stride = widths, 2 ** (len(widths) - 1)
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
