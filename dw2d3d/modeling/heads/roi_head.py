"""Part-A2's second stage: RoI-aware pooling, the layers that score and refine, and the losses."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dw2d3d.core import Positives, Term, Weighting
from dw2d3d.core.weight import masked_mean
from dw2d3d.modeling.backbones.layers import RowLayers, SparseStack, linear_layer
from dw2d3d.modeling.heads.anchors import decode, encode
from dw2d3d.modeling.heads.part_head import VoxelCentres
from dw2d3d.modeling.heads.roi_proposals import POSITIVE_IOU, Rois, Targets
from dw2d3d.ops import (
    Sites,
    box_corners,
    from_box_frame,
    max_rows,
    mean_rows,
    paired_iou_3d,
    points_in_boxes,
    sparse_max_pool,
    to_box_frame,
    wrap_angle,
)
from dw2d3d.ops.fixed_shapes import draw_like, select

_DROPOUT = 0.1
_HEADROOM = 2.0  # RoIs hold more voxels once they have found the objects


class Pooled(NamedTuple):
    """The cells of R RoIs that hold a voxel."""

    sites: Sites  # on R grids
    features: Tensor  # (sites, C) the maximum of the decoder's features
    parts: Tensor  # (sites, 4) the mean of the part features


def roi_aware_pool(
    rois: Rois, voxels: VoxelCentres, features: Tensor, parts: Tensor, size: int
) -> Pooled:
    """Cut each RoI into size³ cells, and pool the voxels in each.

    `features` and `parts` have a row for each site. The features come from a ReLU, so none is
    below 0.
    """
    inside = points_in_boxes(voxels.centres, rois.boxes) & rois.valid[..., None]
    frames, regions, count = inside.shape
    pairs, valid = select(inside, _HEADROOM)
    roi = pairs // count
    voxel = roi // regions * count + pairs % count
    boxes, row = rois.boxes.flatten(0, 1)[roi], voxels.rows.flatten()[voxel]
    place = to_box_frame(voxels.centres.flatten(0, 1)[voxel], boxes) / boxes[:, 3:6] + 0.5
    x, y, z = (place * size).long().clamp(0, size - 1).unbind(1)
    sites, site = Sites.of((roi, z, y, x), (frames * regions, size, size, size), valid, _HEADROOM)
    return Pooled(
        sites,
        max_rows(features.index_select(0, row), site, len(sites), valid),
        mean_rows(parts[row], site, len(sites), valid),
    )


class RoiNetwork(nn.Module):
    def __init__(self, in_channels: int, *, size: int, width: int, fc_width: int) -> None:
        super().__init__()
        self.size = size
        self.of_parts = SparseStack(4, width, width)
        self.of_features = SparseStack(in_channels, width, width)
        self.fine = SparseStack(2 * width, 2 * width, 2 * width)
        self.coarse = SparseStack(2 * width, 2 * width, 4 * width)
        self.shared = _hidden(4 * width * (size // 2) ** 3, fc_width, fc_width, fc_width)
        half = fc_width // 2
        self.score = RowLayers(_hidden(fc_width, half, half), nn.Linear(half, 1))
        residuals = nn.Linear(half, 7)
        self.box = RowLayers(_hidden(fc_width, half, half), residuals)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        nn.init.normal_(residuals.weight, std=0.001)

    def forward(self, pooled: Pooled, valid: Tensor) -> tuple[Tensor, Tensor]:
        """(R,) score logits and (R, 7) residuals in float32, given the (R,) mask of real RoIs."""
        near = pooled.sites.neighbours
        branches = [self.of_features(pooled.features, near), self.of_parts(pooled.parts, near)]
        features = self.fine(torch.cat(branches, 1), near)
        sites, links = pooled.sites.downsample((2, 2, 2), (2, 2, 2), (0, 0, 0), _HEADROOM)
        features = self.coarse(sparse_max_pool(features, links), sites.neighbours)
        shared = self.shared(sites.from_above(features).movedim(1, 3).flatten(1), valid)
        return self.score(shared, valid)[:, 0].float(), self.box(shared, valid).float()


class _Dropout(nn.Dropout):
    def forward(self, rows: Tensor) -> Tensor:
        return rows * (draw_like(rows) >= self.p) / (1 - self.p) if self.training else rows


def _hidden(*widths: int) -> RowLayers:
    """Fully connected layers from the first width through the others, with dropout between."""
    first, *others = map(linear_layer, widths, widths[1:])
    return RowLayers(first, *(RowLayers(_Dropout(_DROPOUT), layer) for layer in others))


def encode_in_roi(boxes: Tensor, rois: Tensor) -> Tensor:
    """(R, 7) twice → (R, 7) residuals in each RoI's frame. The yaw is within ±π/2."""
    yaw = wrap_angle(boxes[:, 6:] - rois[:, 6:], -math.pi / 2, math.pi)
    local = torch.cat([to_box_frame(boxes[:, :3], rois), boxes[:, 3:6], yaw], 1)
    return encode(local, _at_origin(rois))


def decode_in_roi(residuals: Tensor, rois: Tensor) -> Tensor:
    """The inverse of `encode_in_roi`."""
    local = decode(residuals, _at_origin(rois))
    yaw = wrap_angle(local[:, 6:] + rois[:, 6:])
    return torch.cat([from_box_frame(local[:, :3], rois), local[:, 3:6], yaw], 1)


def roi_losses(
    logits: Tensor,
    residuals: Tensor,
    rois: Rois,
    targets: Targets,
    weighting: Weighting,
    iou_backend: str,
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Losses and statistics of all B · R RoIs' score logits and 7 residuals."""
    quality = (2 * targets.ious.flatten() - 0.5).clamp(0, 1)
    scores = F.binary_cross_entropy_with_logits(logits, quality, reduction="none")

    valid = targets.ious.flatten() >= POSITIVE_IOU
    regions, probs = rois.boxes.flatten(0, 1), rois.probs.flatten(0, 1)
    truth = torch.where(valid[:, None], targets.boxes.flatten(0, 1), regions)
    box = F.smooth_l1_loss(residuals, encode_in_roi(truth, regions), reduction="none", beta=1 / 9)
    refined = decode_in_roi(residuals, regions)
    count = valid.sum().clamp(min=1)
    terms = {
        "loss_roi_box": Term("box", box.sum(1), count),
        "loss_roi_corner": Term("box", _corner_loss(refined, truth), count),
    }
    # Negatives become empty boxes, on which the PyTorch3D backend spends no call.
    ious = paired_iou_3d(refined.detach() * valid[:, None], truth, iou_backend)
    positives = Positives(probs, probs.argmax(1), ious, targets.objects.flatten(), valid)
    losses, statistics = weighting(positives, terms)
    return {"loss_roi_score": masked_mean(scores, rois.valid.flatten()), **losses}, statistics


def _corner_loss(boxes: Tensor, truth: Tensor) -> Tensor:
    """(R,) losses of the corners' distances to the ground truth's, which may face either way."""
    corners, gt_corners = box_corners(boxes), box_corners(truth)
    flipped = gt_corners.unflatten(1, (2, 4)).roll(2, 2).flatten(1, 2)
    distance = (corners - torch.stack([gt_corners, flipped])).norm(dim=3).amin(0)
    return F.smooth_l1_loss(distance, torch.zeros_like(distance), reduction="none").mean(1)


def _at_origin(rois: Tensor) -> Tensor:
    return F.pad(rois[:, 3:6], (3, 1))
