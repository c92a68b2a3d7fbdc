"""Seeds vote for centres, and clusters of votes propose boxes."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dw2d3d.core import Weighting
from dw2d3d.modeling.backbones.pointnet import BallPooling, PointLayers
from dw2d3d.modeling.detections import Detections
from dw2d3d.modeling.heads.vote_losses import proposal_losses, vote_loss
from dw2d3d.modeling.heads.vote_proposals import Proposals, decode, output_widths
from dw2d3d.ops import box_corners, paired_iou_3d, points_in_boxes, rotated_nms
from dw2d3d.ops.fixed_shapes import decisive
from dw2d3d.ops.point_sampling import ball_query, farthest_points, group

_CLUSTER_RADIUS, _CLUSTER_VOTES = 0.3, 16
_LEAST_POINTS = 6


class VoteHead(nn.Module):
    """From seeds to proposals, with their losses and their NMS.

    Args:
        vote_widths: of the layers that give each seed its vote.
        width: of the layers on the clusters.
        mean_sizes: each class's l, w and h.
    """

    mean_sizes: Tensor

    def __init__(
        self,
        in_channels: int,
        weighting: Weighting,
        *,
        vote_widths: Sequence[int],
        width: int,
        proposals: int,
        mean_sizes: Sequence[Sequence[float]],
        iou_backend: str = "exact",
        score_threshold: float = 0.05,
        nms_threshold: float = 0.25,
    ) -> None:
        super().__init__()
        self.weighting, self.iou_backend, self.proposals = weighting, iou_backend, proposals
        self.score_threshold, self.nms_threshold = score_threshold, nms_threshold
        self.register_buffer("mean_sizes", torch.tensor(mean_sizes).float(), persistent=False)
        self.vote = nn.Sequential(
            PointLayers(in_channels, *vote_widths, bias=True),
            nn.Linear(vote_widths[-1], 3 + in_channels),
        )
        self.pool = BallPooling(in_channels, [width] * 3, _CLUSTER_RADIUS)
        self.propose = nn.Sequential(
            PointLayers(width, width, width, bias=True),
            nn.Linear(width, sum(output_widths(len(mean_sizes)))),
        )

    def forward(self, seeds: Tensor, features: Tensor) -> tuple[Tensor, Proposals]:
        """(B, S, 3) seeds and their (B, S, C) features → (B, S, 3) votes, and proposals.

        Clusters are spread over the votes in training, and over the seeds in a test.
        """
        change = self.vote(features)
        votes = seeds + change[..., :3]
        features = F.normalize(features + change[..., 3:], dim=2).to(change.dtype)
        places = decisive(votes)
        chosen = farthest_points(places if self.training else seeds, self.proposals)
        clusters = group(votes, chosen)
        balls = ball_query(places, group(places, chosen), _CLUSTER_RADIUS, _CLUSTER_VOTES)
        outputs = self.propose(self.pool(votes, features, clusters, balls))
        return votes, Proposals.split(clusters, outputs.float(), len(self.mean_sizes))

    def losses(
        self, seeds: Tensor, features: Tensor, boxes: Tensor, labels: Tensor
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Losses and statistics, against (B, M, 7) boxes whose (B, M) labels are −1 on padding."""
        votes, proposals = self(seeds, features)
        losses, statistics = proposal_losses(
            proposals, boxes, labels, self.mean_sizes, self.weighting, self.iou_backend
        )
        return {"loss_vote": vote_loss(seeds, votes, boxes, labels), **losses}, statistics

    def detect(self, proposals: Proposals, points: Tensor) -> list[Detections]:
        """Each frame's boxes that hold some of its (B, P, 3) points, once for every class."""
        boxes, objectness = decode(proposals, self.mean_sizes), proposals.objectness.softmax(2)
        frames = (boxes, objectness[..., 1], proposals.classes.softmax(2), points)
        return list(map(self._survivors, *frames))

    def _survivors(
        self, boxes: Tensor, objectness: Tensor, probs: Tensor, points: Tensor
    ) -> Detections:
        rows = (objectness > self.score_threshold).nonzero()[:, 0]
        rows = rows[points_in_boxes(points, boxes[rows]).sum(1) >= _LEAST_POINTS]
        lower, upper = box_corners(boxes[rows]).aminmax(dim=1)
        hulls = F.pad(torch.cat([boxes[rows, :3], upper - lower], 1), (0, 1))
        classes = probs[rows].argmax(1)
        rows = rows[
            rotated_nms(hulls, objectness[rows], self.nms_threshold, classes, paired_iou_3d)
        ]
        scores, order = (
            (objectness[rows, None] * probs[rows]).flatten().sort(descending=True, stable=True)
        )
        return Detections(boxes[rows[order // probs.shape[1]]], scores, order % probs.shape[1])
