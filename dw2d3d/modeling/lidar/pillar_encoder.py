"""From points to a bird's-eye image of pillar features."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dw2d3d.ops import VoxelGrid, Voxels


class PillarEncoder(nn.Module):
    """Linear, batch norm and ReLU on each point, then the maximum over its pillar."""

    def __init__(self, grid: VoxelGrid, width: int) -> None:
        super().__init__()
        self.grid = grid
        self.linear = nn.Linear(10, width, bias=False)
        self.norm = nn.BatchNorm1d(width, eps=1e-3, momentum=0.01)

    def forward(self, pillars: Voxels, dtype: torch.dtype = torch.float32) -> Tensor:
        """(B, width, rows, columns), channels last, in `dtype`."""
        frames, count = pillars.cells.shape
        columns, rows, _ = self.grid.shape
        frame = torch.arange(frames, device=pillars.cells.device)[:, None]
        pillar = (pillars.voxel + frame * count).flatten()
        # Float32 throughout: bf16 would round a point 64 m away to half a metre.
        with torch.autocast(frame.device.type, enabled=False):
            points = self._embed(self._describe(pillars), pillars.kept.flatten())
        width = points.shape[1]
        # The maximum starts from 0, which is the ReLU. Padding is 0, and so changes nothing.
        features = points.new_zeros(frames * count, width).scatter_reduce(
            0, pillar[:, None].expand_as(points), points, "amax"
        )
        # Unused pillars hold zeros, which may be added anywhere.
        spare = torch.arange(count, device=frame.device) % (rows * columns)
        cell = torch.where(pillars.cells < 0, spare, pillars.cells) + frame * (rows * columns)
        canvas = features.new_zeros(frames * rows * columns, width, dtype=dtype)
        canvas.index_add_(0, cell.flatten(), features.to(dtype))
        return canvas.view(frames, rows, columns, width).permute(0, 3, 1, 2)

    def _describe(self, pillars: Voxels) -> Tensor:
        """(B · P, 10): each point and its offsets from its pillar's mean and centre, or zeros."""
        lower, size = self.grid.lower, self.grid.voxel_size
        xyz, kept = pillars.points[..., :3], pillars.kept[..., None]
        index = pillars.voxel[..., None].expand(-1, -1, 4)
        sums = xyz.new_zeros(*pillars.cells.shape, 4)
        sums = sums.scatter_add(1, index, torch.cat([xyz, kept.float()], 2)).gather(1, index)
        mean = sums[..., :3] / sums[..., 3:].clamp(min=1)
        cell, columns = pillars.cells.gather(1, pillars.voxel), self.grid.shape[0]
        place = (cell % columns, cell // columns, torch.zeros_like(cell))
        centre = torch.stack([lower[i] + (place[i] + 0.5) * size[i] for i in range(3)], 2)
        return (torch.cat([pillars.points, xyz - mean, xyz - centre], 2) * kept).flatten(0, 1)

    def _embed(self, inputs: Tensor, kept: Tensor) -> Tensor:
        """norm(linear(inputs)) over the kept rows alone, and 0 on the others.

        A linear layer's batch statistics follow from its inputs' mean and covariance. That keeps
        padding out of them, and folds both layers into one product.
        """
        norm, weight, mask = self.norm, self.linear.weight, kept[:, None].float()
        assert norm.running_mean is not None and norm.running_var is not None
        mean, variance = norm.running_mean, norm.running_var
        if self.training:
            count = mask.sum()
            input_mean = inputs.sum(0) / count.clamp(min=1)
            centred = (inputs - input_mean) * mask
            covariance = centred.T @ centred / count.clamp(min=1)
            mean = (weight * input_mean).sum(1)
            variance = (weight @ covariance * weight).sum(1).clamp(min=0)
            with torch.no_grad():
                momentum = (count > 1).float() * (norm.momentum or 0.0)
                norm.running_mean.lerp_(mean, momentum)
                norm.running_var.lerp_(variance * count / (count - 1).clamp(min=1), momentum)
        scale = norm.weight * (variance + norm.eps).rsqrt()
        folded = torch.cat([weight * scale[:, None], (norm.bias - mean * scale)[:, None]], 1)
        return F.linear(torch.cat([inputs, mask], 1), folded)
