"""CenterPoint's head (Yin et al., CVPR 2021): each object is a peak in a bird's-eye heatmap."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from dw2d3d.core import DetectedScore, Positives, Term, Weighting
from dw2d3d.modeling.backbones.bev_network import ConvNormReLU
from dw2d3d.modeling.detections import Detections
from dw2d3d.modeling.heads.heatmaps import draw_heatmaps, gaussian_radius
from dw2d3d.modeling.losses import Scalars, rows_at
from dw2d3d.modeling.voting import vote
from dw2d3d.ops import VoxelGrid, paired_iou_3d, rotated_nms
from dw2d3d.ops.boxes import is_proper
from dw2d3d.ops.fixed_shapes import select

_BOX = 8  # outputs: the centre's offset in its cell, z, the sizes' logarithms, sin and cos of yaw
_AXIS = 2  # further outputs with `yaw_axis`: sin and cos of twice the yaw
_HEADING_WEIGHT = 0.1  # beside the axis, the yaw itself need only tell front from back
_PRIOR = 0.1
_LEAST_PROBABILITY = 1e-4  # which keeps the logarithms finite


class CenterHead(nn.Module):
    """For each cell of the map, C class logits and the box of an object that is centred there.

    Args:
        stride: how many of the grid's cells make one side of the map's.
        widths: of the hidden convolutions, each `kernel` cells wide.
        box_weight: of the box's L1 loss, against the heatmap's focal loss.
        box_cells: the side of the square of cells, round an object's centre, that learn its box.
            The highest score is often one cell off, and the paper's 1 leaves that cell untaught.
        yaw_axis: also learn twice the yaw, which is the same for both ends of an object. Where
            they look alike, the yaw's own sine and cosine average out to noise.
    """

    def __init__(
        self,
        in_channels: int,
        classes: int,
        grid: VoxelGrid,
        stride: int,
        weighting: Weighting,
        *,
        detected_score: DetectedScore | None = None,
        widths: tuple[int, ...] = (64, 64),
        kernel: int = 3,
        box_weight: float = 1.0,
        box_cells: int = 1,
        yaw_axis: bool = False,
        iou_backend: str = "exact",
        candidates: int = 500,
        score_threshold: float = 0.1,
        nms_threshold: float = 0.01,
        max_detections: int = 50,
    ) -> None:
        super().__init__()
        self.classes, self.weighting, self.iou_backend = classes, weighting, iou_backend
        self.box_weight, self.candidates = box_weight, candidates
        self.score_threshold, self.nms_threshold = score_threshold, nms_threshold
        self.max_detections, self.box_cells, self.yaw_axis = max_detections, box_cells, yaw_axis
        self.box_outputs = _BOX + _AXIS * yaw_axis
        self.corner, self.cell = grid.lower[:2], [side * stride for side in grid.voxel_size[:2]]
        self.columns, self.rows = (cells // stride for cells in grid.shape[:2])
        self.detected_score = detected_score or DetectedScore()
        self.widths = [classes, self.box_outputs, self.detected_score.outputs]
        self.hidden = nn.Sequential()
        for before, after in zip([in_channels, *widths], widths):
            conv = nn.Conv2d(before, after, kernel, padding=kernel // 2, bias=False)
            self.hidden.append(ConvNormReLU(conv))
        self.conv = nn.Conv2d(widths[-1], sum(self.widths), 3, padding=1)
        nn.init.normal_(self.conv.weight, std=0.01)
        prior = torch.full([classes], math.log(_PRIOR / (1 - _PRIOR)))
        self.conv.bias = nn.Parameter(torch.cat([prior, torch.zeros(sum(self.widths[1:]))]))

    def channels_of(self, classes: list[str], chosen: list[str]) -> Tensor:
        """Which channels of `conv` serve the chosen classes, in a head for all `classes`."""
        others = range(len(classes), len(classes) + sum(self.widths[1:]))
        return torch.tensor([*map(classes.index, chosen), *others])

    def forward(self, features: Tensor) -> Tensor:
        """(B, in_channels, rows, columns) → (B, rows · columns, outputs)."""
        return self.conv(self.hidden(features)).flatten(2).transpose(1, 2)

    def losses(self, predictions: Tensor, boxes: Tensor, labels: Tensor) -> tuple[Scalars, Scalars]:
        """Losses and statistics, against (B, M, 7) boxes whose (B, M) labels are −1 on padding.

        Each object has one positive sample: the cell that holds its centre.
        """
        objects = select(labels >= 0, headroom=2)
        valid, frames = objects.mask(), objects.index // max(labels.shape[1], 1)
        label = labels.flatten()[objects.index].clamp(min=0)
        truth = boxes.flatten(0, 1)[objects.index].where(valid[:, None], 1.0)
        cells, _ = self.encode(truth)
        heatmaps = self.heatmaps(len(labels), frames * self.classes + label, cells, truth, valid)
        places = frames * predictions.shape[1] + cells
        logits, encoded, score = rows_at(predictions, places).split(self.widths, 1)

        # CornerNet's focal loss, which forgives a negative the nearer it is to a peak.
        probs = _probabilities(predictions[..., : self.classes].float())
        negatives = -((1 - heatmaps) ** 4 * probs**2 * (1 - probs).log()).sum()
        own = _probabilities(logits).gather(1, label[:, None])[:, 0]
        # Objects of one class in one cell make one peak, and share its loss.
        peaks = places * self.classes + label
        sharing = own.new_zeros(heatmaps.numel()).index_add(0, peaks, valid.to(own.dtype))[peaks]
        share = valid / sharing.clamp(min=1)
        focal = -((1 - own) ** 2) * own.log() * share
        errors = self.box_weight * self.box_errors(predictions, frames, truth)
        yaw, count = errors[:, 6:_BOX].sum(1), valid.sum().clamp(min=1)
        if self.yaw_axis:  # halved, since twice the yaw has twice the error
            yaw = _HEADING_WEIGHT * yaw + errors[:, _BOX:].sum(1) / 2
        terms = {
            "loss_heatmap": Term("class", focal, share.sum().clamp(min=1), negatives),
            "loss_box": Term("box", errors[:, :6].sum(1), count),
            "loss_yaw": Term("direction", yaw, count),
        }
        ious = paired_iou_3d(self.decode(cells, encoded.detach()), truth, self.iou_backend)
        positives = Positives(logits.sigmoid(), label, ious, objects.index, valid)
        losses, statistics = self.weighting(positives, terms)
        return {**losses, **self.detected_score.losses(score, positives, count)}, statistics

    def box_errors(self, predictions: Tensor, frames: Tensor, boxes: Tensor) -> Tensor:
        """(N, box_outputs) L1 errors for N boxes, each the mean over the cells that learn it."""
        steps = torch.arange(self.box_cells, device=boxes.device) - self.box_cells // 2
        right, up = steps.repeat(self.box_cells), steps.repeat_interleave(self.box_cells)
        cells, wanted = self.encode(boxes[:, None], right, up)
        places = frames[:, None] * predictions.shape[1] + cells
        encoded = rows_at(predictions, places.flatten()).split(self.widths, 1)[1]
        return (encoded.view(wanted.shape) - wanted).abs().mean(1)

    def heatmaps(
        self, frames: int, maps: Tensor, cells: Tensor, boxes: Tensor, valid: Tensor
    ) -> Tensor:
        """The (B, rows · columns, C) targets, from N objects, each in one of the B · C maps."""
        radii = gaussian_radius(boxes[:, 3] / self.cell[0], boxes[:, 4] / self.cell[1])
        shape = frames * self.classes, self.rows, self.columns
        drawn = draw_heatmaps(
            shape, maps, cells // self.columns, cells % self.columns, radii, valid
        )
        return drawn.view(frames, self.classes, -1).transpose(1, 2)

    def encode(
        self, boxes: Tensor, right: Tensor | int = 0, up: Tensor | int = 0
    ) -> tuple[Tensor, Tensor]:
        """(..., 7) boxes → their (...) cells, and the (..., box_outputs) that give them there.

        A box's cell is `right` columns and `up` rows from the one that holds its centre.
        """
        x, y = ((boxes[..., axis] - self.corner[axis]) / self.cell[axis] for axis in range(2))
        column = (x.long() + right).clamp(0, self.columns - 1)
        row = (y.long() + up).clamp(0, self.rows - 1)
        sizes, yaw = boxes[..., 3:6].log().unbind(-1), boxes[..., 6]
        fields = [x - column, y - row, boxes[..., 2], *sizes, yaw.sin(), yaw.cos()]
        if self.yaw_axis:
            fields += [(2 * yaw).sin(), (2 * yaw).cos()]
        return row * self.columns + column, torch.stack(torch.broadcast_tensors(*fields), -1)

    def decode(self, cells: Tensor, encoded: Tensor) -> Tensor:
        """The inverse of `encode`."""
        x = (cells % self.columns + encoded[:, 0]) * self.cell[0] + self.corner[0]
        y = (cells // self.columns + encoded[:, 1]) * self.cell[1] + self.corner[1]
        sizes, yaw = encoded[:, 3:6].exp().unbind(1), encoded[:, 6].atan2(encoded[:, 7])
        if self.yaw_axis:  # the end of the axis that is nearer to the yaw
            axis = encoded[:, 8].atan2(encoded[:, 9]) / 2
            yaw = axis.where((yaw - axis).cos() >= 0, axis - math.pi * (2 * (axis > 0) - 1))
        return torch.stack([x, y, encoded[:, 2], *sizes, yaw], 1)

    def detect(self, predictions: Tensor) -> Detections:
        """One frame's (rows · columns, outputs) predictions → its detections, best first."""
        probs = predictions[:, : self.classes].float().sigmoid().flatten()
        scores, index = probs.topk(min(self.candidates, len(probs)))
        cells, labels = index // self.classes, index % self.classes
        _, encoded, score = predictions[cells].float().split(self.widths, 1)
        rescored = self.detected_score.rescore(scores[:, None], score)[:, 0]
        found = Detections(self.decode(cells, encoded), rescored, labels)
        found = found.at((scores > self.score_threshold) & is_proper(found.boxes))
        keep = rotated_nms(found.boxes, found.scores, self.nms_threshold, found.labels)
        return vote(self.detected_score, found.at(keep[: self.max_detections]), found)


def _probabilities(logits: Tensor) -> Tensor:
    return logits.sigmoid().clamp(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
