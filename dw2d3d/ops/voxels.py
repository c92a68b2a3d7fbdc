"""Grouping padded point clouds into voxels, in fixed shapes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dw2d3d.ops.fixed_shapes import running_count


@dataclass(frozen=True)  # torch.compile cannot trace a NamedTuple's property
class VoxelGrid:
    """A box of space cut into equal cells. Every triple is (x, y, z)."""

    lower: tuple[float, ...]
    upper: tuple[float, ...]
    voxel_size: tuple[float, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(round((self.upper[i] - self.lower[i]) / self.voxel_size[i]) for i in range(3))

    def place(self, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(...,) cell numbers → their (...,) indices along x, y and z."""
        columns, rows, _ = self.shape
        return cells % columns, cells // columns % rows, cells // (columns * rows)

    def centres(self, *place: Tensor) -> Tensor:
        """(...,) indices along x, y and z → (..., 3) centres of those cells."""
        lower, size = self.lower, self.voxel_size
        return torch.stack([lower[i] + (place[i] + 0.5) * size[i] for i in range(3)], -1)


class Voxels(NamedTuple):
    """B clouds of P points, sorted by cell, in V voxels each."""

    points: Tensor  # (B, P, D), zero where not kept
    kept: Tensor  # (B, P) False for padding and for points non-finite, out of range or past a cap
    voxel: Tensor  # (B, P) each point's voxel; where not kept, any number below V
    cells: Tensor  # (B, V) each voxel's cell, (z · rows + y) · columns + x; −1 where unused
    dropped: Tensor  # () how many points in range the caps dropped


def voxelize(
    points: Tensor, valid: Tensor, grid: VoxelGrid, max_points: int, max_voxels: int
) -> Voxels:
    """Group (B, P, D) points with a (B, P) mask by cell.

    Both caps, on the points of a voxel and on the voxels of a cloud, keep what comes first.
    V is min(max_voxels, P).
    """
    columns, rows, layers = grid.shape
    x, y, z = (((points[..., i] - grid.lower[i]) / grid.voxel_size[i]).floor() for i in range(3))
    valid = valid & points.isfinite().all(-1)
    valid = valid & (x >= 0) & (x < columns) & (y >= 0) & (y < rows) & (z >= 0) & (z < layers)
    nowhere = columns * rows * layers
    key = torch.int32 if nowhere < 2**31 else torch.int64  # short keys sort faster
    cell = torch.where(valid, (z.to(key) * rows + y.to(key)) * columns + x.to(key), nowhere)

    cell, order = cell.sort(dim=1, stable=True)
    valid = cell < nowhere
    position = torch.arange(cell.shape[1], device=cell.device)
    run_start = torch.searchsorted(cell, cell)
    slot = position - run_start
    # Voxels are numbered by where their first point stood before sorting.
    opens_voxel = torch.zeros_like(order).scatter(1, order, (valid & (slot == 0)).long())
    voxel = running_count(opens_voxel).gather(1, order.gather(1, run_start)) - 1

    count = min(max_voxels, cell.shape[1])
    kept = valid & (slot < max_points) & (voxel < count)
    # Spread out, because many writes to one row would queue up on a GPU.
    voxel = torch.where(kept, voxel, position % count)
    cells = cell.new_full((len(cell), count), -1)
    cells = cells.scatter_reduce(1, voxel, torch.where(kept, cell, -1), "amax")
    points = points.gather(1, order[..., None].expand_as(points))
    points = torch.where(kept[..., None], points, 0.0)
    return Voxels(points, kept, voxel, cells.long(), (valid & ~kept).sum())
