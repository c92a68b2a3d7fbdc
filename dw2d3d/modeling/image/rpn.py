"""The losses and proposals of Detectron2's RPN in training, for a padded batch."""

from __future__ import annotations

import torch
from detectron2.modeling.proposal_generator import RPN
from torch import Tensor
from torch.nn import functional as F

from dw2d3d.modeling.image import matching
from dw2d3d.modeling.image.matching import BACKGROUND, IGNORED, by_anchor, grid_anchors
from dw2d3d.modeling.image.regression import regress
from dw2d3d.modeling.losses import Scalars
from dw2d3d.ops.fixed_shapes import decisive
from dw2d3d.ops.nms_2d import ranked_nms
from dw2d3d.ops.point_sampling import group
from dw2d3d.structures.images import ImageBatch


def train_rpn(
    rpn: RPN, maps: dict[str, Tensor], batch: ImageBatch
) -> tuple[Scalars, Scalars, Tensor, Tensor]:
    """Its losses and statistics, (B, P, 4) proposals, best first, and their (B, P) mask."""
    features = [maps[name] for name in rpn.in_features]
    anchors = grid_anchors(rpn.anchor_generator, features)
    logits, deltas = map(by_anchor, rpn.rpn_head(features), (1, 4))
    limits = batch.sizes.flip(1).repeat(1, 2)[:, None]  # (B, 1, 4) width, height, width, height
    joined = torch.cat(anchors), torch.cat(logits, 1), torch.cat(deltas, 1)
    losses, statistics = _losses(rpn, *joined, batch, limits)
    return losses, statistics, *_propose(rpn, anchors, logits, deltas, limits)


def _losses(
    rpn: RPN, anchors: Tensor, logits: Tensor, deltas: Tensor, batch: ImageBatch, limits: Tensor
) -> tuple[Scalars, Scalars]:
    """From (A, 4) anchors, and their (B, A, 1) logits and (B, A, 4) deltas."""
    owners = matching.match_by_iou(rpn.anchor_matcher, anchors[None], batch.truth)
    if (margin := rpn.anchor_boundary_thresh) >= 0:
        inside = (anchors[:, :2] >= -margin) & (anchors[:, 2:] < limits[..., 2:] + margin)
        owners = owners.where(inside.all(2), IGNORED)
    count = rpn.batch_size_per_image
    index, owners = matching.sample(owners, count, int(count * rpn.positive_fraction))
    positive, sources = owners >= 0, anchors[index]
    targets = group(batch.truth.boxes, owners.clamp(min=0)).where(positive[..., None], sources)
    rows = group(deltas, index).flatten(0, 1).float(), sources.flatten(0, 1), targets.flatten(0, 1)
    box, _ = regress(rpn.box2box_transform, *rows, rpn.box_reg_loss_type, rpn.smooth_l1_beta)
    objectness = F.binary_cross_entropy_with_logits(
        group(logits, index)[..., 0].float(), positive.float(), reduction="none"
    )
    losses = {
        "loss_rpn_cls": objectness.where(owners != IGNORED, 0.0).sum() / index.numel(),
        "loss_rpn_loc": box.where(positive.flatten(), 0.0).sum() / index.numel(),
    }
    statistics = {
        "rpn/num_pos_anchors": positive.sum() / len(index),
        "rpn/num_neg_anchors": (owners == BACKGROUND).sum() / len(index),
    }
    return {k: loss * rpn.loss_weight.get(k, 1.0) for k, loss in losses.items()}, statistics


def _propose(
    rpn: RPN, anchors: list[Tensor], logits: list[Tensor], deltas: list[Tensor], limits: Tensor
) -> tuple[Tensor, Tensor]:
    before, after = rpn.pre_nms_topk[True], rpn.post_nms_topk[True]
    best = [_best_of_level(*level, before) for level in zip(anchors, logits, deltas)]
    # Each is (B, levels · before, ·).
    scores, sources, moves = (torch.cat(field, 1) for field in zip(*best))
    boxes = rpn.box2box_transform.apply_deltas(moves.flatten(0, 1), sources.flatten(0, 1))
    boxes = decisive(boxes.view_as(sources).clamp(min=0).minimum(limits))
    valid = scores.isfinite() & (boxes[..., 2:] - boxes[..., :2] > rpn.min_box_size).all(2)

    # NMS works within each level, and then the levels compete by score.
    most = min(before, after)
    kept = ranked_nms(boxes.view(-1, before, 4), valid.view(-1, before), rpn.nms_thresh, most)
    kept = kept.view(len(boxes), len(anchors), most)
    first = torch.arange(len(anchors), device=kept.device)[:, None] * before
    index = (first + kept.clamp(min=0)).flatten(1)
    scores = scores.gather(1, index).where(kept.flatten(1) >= 0, -torch.inf)
    scores, order = scores.sort(dim=1, descending=True, stable=True)
    return group(boxes, index.gather(1, order[:, :after])), scores[:, :after].isfinite()


def _best_of_level(
    anchors: Tensor, logits: Tensor, deltas: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """(B, count) scores, with −∞ on padding, and their (B, count, 4) anchors and deltas."""
    scores = F.pad(decisive(logits)[..., 0], (0, count), value=-torch.inf)
    scores, index = (x[:, :count] for x in scores.sort(dim=1, descending=True, stable=True))
    index = index.where(scores.isfinite(), 0)
    return scores, anchors[index], group(deltas.detach(), index)
