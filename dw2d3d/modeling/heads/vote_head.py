"""VoteNet's head: seeds vote for centres, and clusters of votes propose boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dw2d3d.core import DetectedScore, Positives, Term, Weighting
from dw2d3d.core.weight import masked_mean
from dw2d3d.modeling.backbones.pointnet import BallPooling, PointLayers
from dw2d3d.modeling.detections import Detections
from dw2d3d.modeling.losses import Scalars
from dw2d3d.modeling.voting import vote
from dw2d3d.ops import box_corners, paired_iou_3d, points_in_boxes, rotated_nms, wrap_angle
from dw2d3d.ops.fixed_shapes import decisive
from dw2d3d.ops.point_sampling import ball_query, farthest_points, group

_CLUSTER_RADIUS, _CLUSTER_VOTES = 0.3, 16
_LEAST_POINTS = 6  # in a detected box
HEADINGS = 12
_BIN = 2 * math.pi / HEADINGS
_POSITIVE_DISTANCE, _NEGATIVE_DISTANCE = 0.3, 0.6
_NEGATIVE_SHARE, _POSITIVE_SHARE = 0.2, 0.8
_FAR = 1e9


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
        detected_score: DetectedScore | None = None,
        iou_backend: str = "exact",
        score_threshold: float = 0.05,
        nms_threshold: float = 0.25,
    ) -> None:
        super().__init__()
        self.weighting, self.iou_backend, self.proposals = weighting, iou_backend, proposals
        self.score_threshold, self.nms_threshold = score_threshold, nms_threshold
        self.detected_score = detected_score or DetectedScore()
        self.register_buffer("mean_sizes", torch.tensor(mean_sizes).float(), persistent=False)
        self.vote = nn.Sequential(
            PointLayers(in_channels, *vote_widths, bias=True),
            nn.Linear(vote_widths[-1], 3 + in_channels),
        )
        self.pool = BallPooling(in_channels, [width] * 3, _CLUSTER_RADIUS)
        self.propose = nn.Sequential(
            PointLayers(width, width, width, bias=True),
            nn.Linear(width, sum(output_widths(len(mean_sizes))) + self.detected_score.outputs),
        )

    def forward(self, seeds: Tensor, features: Tensor) -> tuple[Tensor, Proposals]:
        """(B, S, 3) seeds and their (B, S, C) features → (B, S, 3) votes, and proposals.

        Clusters are spread over the votes in training, and over the seeds at inference.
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
    ) -> tuple[Scalars, Scalars]:
        """Losses and statistics, against (B, M, 7) boxes whose (B, M) labels are −1 on padding."""
        votes, proposals = self(seeds, features)
        losses, statistics = proposal_losses(
            proposals,
            boxes,
            labels,
            self.mean_sizes,
            self.weighting,
            self.iou_backend,
            self.detected_score,
        )
        return {"loss_vote": vote_loss(seeds, votes, boxes, labels), **losses}, statistics

    def detect(self, proposals: Proposals, points: Tensor) -> list[Detections]:
        """Report the boxes that hold enough of the (B, P, 3) points, each once for every class."""
        boxes, objectness = decode(proposals, self.mean_sizes), proposals.objectness.softmax(2)
        frames = (boxes, objectness[..., 1], proposals.classes.softmax(2), proposals.score, points)
        return list(map(self._survivors, *frames))

    def _survivors(
        self, boxes: Tensor, objectness: Tensor, probs: Tensor, score: Tensor, points: Tensor
    ) -> Detections:
        rows = (objectness > self.score_threshold).nonzero()[:, 0]
        rows = rows[points_in_boxes(points, boxes[rows]).sum(1) >= _LEAST_POINTS]
        lower, upper = box_corners(boxes[rows]).aminmax(dim=1)
        hulls = F.pad(torch.cat([boxes[rows, :3], upper - lower], 1), (0, 1))
        classes = probs[rows].argmax(1)
        objectness = self.detected_score.rescore(objectness[:, None], score)[rows, 0]
        found = Detections(boxes[rows], objectness, classes)
        keep = rotated_nms(hulls, objectness, self.nms_threshold, classes, paired_iou_3d)
        boxes, objectness, _ = vote(self.detected_score, found.at(keep), found)
        scores = objectness[:, None] * probs[rows[keep]]
        scores, order = scores.flatten().sort(descending=True, stable=True)
        return Detections(boxes[order // probs.shape[1]], scores, order % probs.shape[1])


class Proposals(NamedTuple):
    """The head's float32 predictions for Q clusters in each of B frames, with C classes."""

    clusters: Tensor  # (B, Q, 3) the votes that they are gathered around
    objectness: Tensor  # (B, Q, 2) logits of background and object
    classes: Tensor  # (B, Q, C) logits
    centres: Tensor  # (B, Q, 3)
    headings: Tensor  # (B, Q, HEADINGS) logits
    yaw_residuals: Tensor  # (B, Q, HEADINGS) from each heading, in half bins
    sizes: Tensor  # (B, Q, C) logits of the class whose mean size to start from
    stretches: Tensor  # (B, Q, C, 3) size / that mean − 1
    score: Tensor  # (B, Q, 1) logits of the detected score, or (B, Q, 0)

    @classmethod
    def split(cls, clusters: Tensor, outputs: Tensor, classes: int) -> Proposals:
        """Split a layer's (B, Q, ·) outputs: those of `output_widths`, and any detected score."""
        widths = output_widths(classes)
        parts = outputs.split([*widths, outputs.shape[2] - sum(widths)], 2)
        objectness, logits, shifts, *rest, stretches, score = parts
        stretches = stretches.unflatten(2, (classes, 3))
        return cls._make([clusters, objectness, logits, clusters + shifts, *rest, stretches, score])


def output_widths(classes: int) -> list[int]:
    return [2, classes, 3, HEADINGS, HEADINGS, classes, 3 * classes]


def decode(proposals: Proposals, mean_sizes: Tensor) -> Tensor:
    """(B, Q, 7) boxes, from the best heading and the best of the (C, 3) mean sizes."""
    heading, size = proposals.headings.argmax(2), proposals.sizes.argmax(2)
    yaw = wrap_angle((heading + pick(proposals.yaw_residuals, heading) / 2) * _BIN)
    sides = mean_sizes[size] * (1 + pick(proposals.stretches, size))
    return torch.cat([proposals.centres, sides, yaw[..., None]], 2)


def encode_heading(yaw: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest heading's bin, and the yaw's residual from it in half bins."""
    bins = (yaw / _BIN + 0.5).floor()
    return bins.long() % HEADINGS, 2 * (yaw / _BIN - bins)


def pick(options: Tensor, choices: Tensor) -> Tensor:
    """(B, Q, K, ...) options, (B, Q) choices → (B, Q, ...)."""
    index = choices.view(*choices.shape, *[1] * (options.ndim - 2))
    return options.take_along_dim(index, 2)[:, :, 0]


def vote_loss(seeds: Tensor, votes: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
    """(B, S, 3) seeds in a box should vote for its centre; in several, for any of up to three."""
    inside = points_in_boxes(seeds, boxes) & (labels >= 0)[..., None]
    rank = inside.cumsum(1)
    eligible = inside & ((rank <= 2) | (rank == rank[:, -1:]))
    distances = (votes[:, None] - boxes[:, :, None, :3]).abs().sum(3)
    return 10 * masked_mean(torch.where(eligible, distances, _FAR).amin(1), inside.any(1))


def proposal_losses(
    proposals: Proposals,
    boxes: Tensor,
    labels: Tensor,
    mean_sizes: Tensor,
    weighting: Weighting,
    iou_backend: str,
    detected_score: DetectedScore,
) -> tuple[Scalars, Scalars]:
    """Losses and statistics. A proposal's box is the one whose centre is nearest its cluster."""
    real = labels >= 0
    squared, match = _to_centres(decisive(proposals.clusters), boxes, real).min(2)
    positive, negative = squared < _POSITIVE_DISTANCE**2, squared > _NEGATIVE_DISTANCE**2
    targets, label = group(boxes, match), labels.gather(1, match).clamp(min=0)
    heading, yaw = encode_heading(targets[..., 6])
    stretch = targets[..., 3:6] / mean_sizes[label] - 1
    to_centres = _to_centres(proposals.centres, boxes, real)

    size_loss = F.smooth_l1_loss(pick(proposals.stretches, label), stretch, reduction="none")
    yaw_loss = F.smooth_l1_loss(pick(proposals.yaw_residuals, heading), yaw, reduction="none")
    count = positive.sum().clamp(min=1)
    terms = {
        "loss_cls": Term("class", _cross_entropy(proposals.classes, label), count),
        "loss_centre": Term("box", 10 * to_centres.amin(2), count),
        "loss_size_cls": Term("box", _cross_entropy(proposals.sizes, label), count),
        "loss_size": Term("box", 10 * size_loss.mean(2), count),
        "loss_heading_cls": Term("direction", _cross_entropy(proposals.headings, heading), count),
        "loss_heading": Term("direction", 10 * yaw_loss, count),
    }
    # Negatives become empty boxes, on which the PyTorch3D backend spends no call.
    decoded = decode(proposals, mean_sizes).detach() * positive[..., None]
    frame = torch.arange(len(labels), device=labels.device)[:, None]
    positives = Positives(
        probs=proposals.classes.softmax(2).flatten(0, 1),
        labels=label.flatten(),
        ious=paired_iou_3d(decoded.flatten(0, 1), targets.flatten(0, 1), iou_backend),
        objects=(match + frame * labels.shape[1]).flatten(),
        valid=positive.flatten(),
    )
    flat = {name: term._replace(values=term.values.flatten()) for name, term in terms.items()}
    losses, statistics = weighting(positives, flat)
    losses.update(detected_score.losses(proposals.score.flatten(0, 1), positives, count))

    objectness = _cross_entropy(proposals.objectness, positive.long())
    objectness = objectness * torch.where(positive, _POSITIVE_SHARE, _NEGATIVE_SHARE)
    losses["loss_objectness"] = 5 * masked_mean(objectness, positive | negative)
    losses["loss_coverage"] = 10 * masked_mean(to_centres.amin(1), real)
    return losses, {**statistics, "num_pos_proposals": positive.sum() / len(labels)}


def _to_centres(points: Tensor, boxes: Tensor, real: Tensor) -> Tensor:
    """(B, Q, M) squared distances from (B, Q, 3) points to the boxes' centres."""
    squared = (points[:, :, None] - boxes[:, None, :, :3]).square().sum(3)
    return torch.where(real[:, None], squared, _FAR)


def _cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    return -pick(logits.log_softmax(2), classes)
