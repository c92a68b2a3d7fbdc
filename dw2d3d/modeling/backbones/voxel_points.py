"""From point clouds to what the encoders read: points grouped by voxel."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from dw2d3d.ops import Sites, VoxelGrid, Voxels, voxelize
from dw2d3d.ops.fixed_shapes import Selection, select


class Voxelizer(nn.Module):
    """Groups points by voxel. Outside training, every occupied voxel is kept.

    Args:
        caps: the most points in a voxel, and the most voxels in a training frame.
    """

    def __init__(self, grid: VoxelGrid, caps: tuple[int, int] | None = None) -> None:
        super().__init__()
        self.grid, self.caps = grid, caps

    def forward(self, points: Tensor, mask: Tensor) -> Voxels:
        """The voxels of (B, P, 4) points with a (B, P) mask."""
        count = points.shape[1]
        most_points, voxels = self.caps or (count, count)
        return voxelize(points, mask, self.grid, most_points, voxels if self.training else count)


def describe_points(voxels: Voxels, grid: VoxelGrid) -> Tensor:
    """(B, P, 10): each point and its offsets from its voxel's mean and centre, or zeros."""
    xyz, kept = voxels.points[..., :3], voxels.kept[..., None]
    index = voxels.voxel[..., None].expand(-1, -1, 4)
    sums = xyz.new_zeros(*voxels.cells.shape, 4)
    sums = sums.scatter_add(1, index, torch.cat([xyz, kept.float()], 2)).gather(1, index)
    mean = sums[..., :3] / sums[..., 3:].clamp(min=1)
    centre = grid.centres(*grid.place(voxels.cells.gather(1, voxels.voxel)))
    return torch.cat([voxels.points, xyz - mean, xyz - centre], 2) * kept


class Occupied(NamedTuple):
    """The voxels of B clouds of P points as sparse sites."""

    voxels: Voxels
    sites: Sites
    voxel_sites: Tensor  # (B, V) each voxel's site; any site where it is unused

    def kept_points(self) -> tuple[Selection, Tensor]:
        """The N points that are kept, among all B · P, and their (N,) sites."""
        kept = select(self.voxels.kept)
        return kept, self.voxel_sites.gather(1, self.voxels.voxel).flatten()[kept.index]


def occupied_sites(voxels: Voxels, grid: VoxelGrid) -> Occupied:
    cells = voxels.cells
    frame = torch.arange(len(cells), device=cells.device)[:, None].expand_as(cells).flatten()
    x, y, z = grid.place(cells.flatten())
    shape = (len(cells), *sparse_shape(grid))
    sites, rows = Sites.of((frame, z, y, x), shape, cells.flatten() >= 0)
    return Occupied(voxels, sites, rows.view_as(cells))


def sparse_shape(grid: VoxelGrid) -> tuple[int, int, int]:
    """(z, y, x). One empty layer on top lets the unpadded strides reach the highest points."""
    columns, rows, layers = grid.shape
    return layers + 1, rows, columns
