"""A vote head's losses, against (B, M, 7) boxes whose (B, M) labels are −1 on padding."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from dw2d3d.core import Positives, Term, Weighting
from dw2d3d.modeling.heads.vote_proposals import Proposals, decode, encode_heading, pick
from dw2d3d.ops import paired_iou_3d, points_in_boxes
from dw2d3d.ops.fixed_shapes import decisive
from dw2d3d.ops.point_sampling import group

_POSITIVE_DISTANCE, _NEGATIVE_DISTANCE = 0.3, 0.6
_NEGATIVE_SHARE, _POSITIVE_SHARE = 0.2, 0.8
_FAR = 1e9


def vote_loss(seeds: Tensor, votes: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
    """(B, S, 3) seeds in a box should vote for its centre; in several, for any of up to three."""
    inside = points_in_boxes(seeds, boxes) & (labels >= 0)[..., None]
    rank = inside.cumsum(1)
    eligible = inside & ((rank <= 2) | (rank == rank[:, -1:]))
    distances = (votes[:, None] - boxes[:, :, None, :3]).abs().sum(3)
    return 10 * _mean(torch.where(eligible, distances, _FAR).amin(1), inside.any(1))


def proposal_losses(
    proposals: Proposals,
    boxes: Tensor,
    labels: Tensor,
    mean_sizes: Tensor,
    weighting: Weighting,
    iou_backend: str,
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Losses and statistics. A proposal's box is the one whose centre is nearest its cluster."""
    real = labels >= 0
    squared, match = _to_centres(decisive(proposals.clusters), boxes, real).min(2)
    positive, negative = squared < _POSITIVE_DISTANCE**2, squared > _NEGATIVE_DISTANCE**2
    targets, label = group(boxes, match), labels.gather(1, match).clamp(min=0)
    heading, turn = encode_heading(targets[..., 6])
    stretch = targets[..., 3:6] / mean_sizes[label] - 1
    to_centres = _to_centres(proposals.centres, boxes, real)

    count = positive.sum().clamp(min=1)
    terms = {
        "loss_cls": Term("class", _cross_entropy(proposals.classes, label), count),
        "loss_centre": Term("box", 10 * to_centres.amin(2), count),
        "loss_size_cls": Term("box", _cross_entropy(proposals.sizes, label), count),
        "loss_size": Term(
            "box", 10 * _l1(pick(proposals.stretches, label), stretch).mean(2), count
        ),
        "loss_heading_cls": Term("direction", _cross_entropy(proposals.headings, heading), count),
        "loss_heading": Term("direction", 10 * _l1(pick(proposals.turns, heading), turn), count),
    }
    # The others become empty boxes, on which the PyTorch3D backend spends no call.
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

    objectness = _cross_entropy(proposals.objectness, positive.long())
    objectness = objectness * torch.where(positive, _POSITIVE_SHARE, _NEGATIVE_SHARE)
    losses["loss_objectness"] = 5 * _mean(objectness, positive | negative)
    losses["loss_coverage"] = 10 * _mean(to_centres.amin(1), real)
    return losses, {**statistics, "num_pos_proposals": positive.sum() / len(labels)}


def _to_centres(points: Tensor, boxes: Tensor, real: Tensor) -> Tensor:
    """(B, Q, M) squared distances from (B, Q, 3) points to the boxes' centres."""
    squared = (points[:, :, None] - boxes[:, None, :, :3]).square().sum(3)
    return torch.where(real[:, None], squared, _FAR)


def _cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    return -pick(logits.log_softmax(2), classes)


def _l1(values: Tensor, targets: Tensor) -> Tensor:
    return F.smooth_l1_loss(values, targets, reduction="none")


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask, values, 0.0).sum() / mask.sum().clamp(min=1)
