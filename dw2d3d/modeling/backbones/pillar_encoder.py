"""From points to a bird's-eye image of pillar features."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dw2d3d.modeling.backbones.layers import track_statistics
from dw2d3d.modeling.backbones.voxel_points import describe_points
from dw2d3d.ops import VoxelGrid, Voxels, max_rows


class PillarEncoder(nn.Module):
    """Linear, batch norm and ReLU on each point, then the maximum over its pillar.

    Args:
        quirk_slots: encode as MMDetection3D does. A point's offsets from its pillar's centre
            replace its x, y and z, and zero inputs fill each pillar up to this many points.
    """

    def __init__(self, grid: VoxelGrid, width: int, quirk_slots: int | None = None) -> None:
        super().__init__()
        self.grid, self.quirk_slots = grid, quirk_slots
        self.linear = nn.Linear(10, width, bias=False)
        self.norm = nn.BatchNorm1d(width, eps=1e-3, momentum=0.01)

    def forward(self, pillars: Voxels, dtype: torch.dtype = torch.float32) -> Tensor:
        """(B, width, rows, columns), channels last, in `dtype`."""
        frames, count = pillars.cells.shape
        columns, rows, _ = self.grid.shape
        frame = torch.arange(frames, device=pillars.cells.device)[:, None]
        pillar = (pillars.voxel + frame * count).flatten()
        inputs = describe_points(pillars, self.grid).flatten(0, 1)
        kept = pillars.kept.flatten().float()
        fillers = kept.new_zeros(frames * count)
        if self.quirk_slots:
            inputs = torch.cat([inputs[:, 7:], inputs[:, 3:]], 1)
            occupied = (pillars.cells >= 0).flatten()
            fillers = (self.quirk_slots - fillers.index_add(0, pillar, kept)) * occupied
        # Float32 throughout: bf16 would round a point 64 m away to half a metre.
        with torch.autocast(frame.device.type, enabled=False):
            folded = self._fold(inputs, kept[:, None], fillers.sum())
            points = F.linear(torch.cat([inputs, kept[:, None]], 1), folded)
        width = points.shape[1]
        features = max_rows(points, pillar, frames * count)  # padding is 0, and changes nothing
        if self.quirk_slots:
            features = features.maximum((fillers > 0)[:, None] * folded[:, -1])
        # Unused pillars hold zeros, which may be added anywhere.
        spare = torch.arange(count, device=frame.device) % (rows * columns)
        cell = torch.where(pillars.cells < 0, spare, pillars.cells) + frame * (rows * columns)
        canvas = features.new_zeros(frames * rows * columns, width, dtype=dtype)
        canvas.index_add_(0, cell.flatten(), features.to(dtype))
        return canvas.view(frames, rows, columns, width).permute(0, 3, 1, 2)

    def _fold(self, inputs: Tensor, mask: Tensor, fillers: Tensor) -> Tensor:
        """norm(linear(·)) as one (width, 11) matrix, for the masked rows and `fillers` zeros.

        A linear layer's batch statistics follow from its inputs' mean and covariance. That keeps
        padding out of them, and folds both layers into one product.
        """
        norm, weight = self.norm, self.linear.weight
        assert norm.running_mean is not None and norm.running_var is not None
        mean, variance = norm.running_mean, norm.running_var
        if self.training:
            count = mask.sum() + fillers
            input_mean = inputs.sum(0) / count.clamp(min=1)
            centred = (inputs - input_mean) * mask
            scatter = centred.T @ centred + fillers * input_mean.outer(input_mean)
            covariance = scatter / count.clamp(min=1)
            mean = (weight * input_mean).sum(1)
            variance = (weight @ covariance * weight).sum(1).clamp(min=0)
            track_statistics(norm, mean, variance, count)
        scale = norm.weight * (variance + norm.eps).rsqrt()
        return torch.cat([weight * scale[:, None], (norm.bias - mean * scale)[:, None]], 1)
