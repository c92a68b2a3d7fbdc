"""Training the stock 2D detectors on padded batches, by a route that can be compiled.

All other models, such as Mask R-CNN or a user's own, train through Detectron2's list of dicts.
"""

from __future__ import annotations

from typing import Any

import torch
from detectron2.layers import DeformConv, ModulatedDeformConv, ROIAlign
from detectron2.modeling import GeneralizedRCNN
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.poolers import assign_boxes_to_levels
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes
from torch import Tensor, nn
from torch.nn import functional as F

from dw2d3d.modeling.image import matching
from dw2d3d.modeling.image.dense import WeightedDenseDetector
from dw2d3d.modeling.image.matching import BACKGROUND, IGNORED, by_anchor, grid_anchors
from dw2d3d.modeling.image.regression import regress
from dw2d3d.modeling.image.roi_heads import DWStandardROIHeads, SampledRois
from dw2d3d.modeling.losses import Scalars
from dw2d3d.ops.fixed_shapes import Selection, decisive
from dw2d3d.ops.nms_2d import ranked_nms
from dw2d3d.ops.point_sampling import group
from dw2d3d.ops.roi_align import pyramid_roi_align
from dw2d3d.structures.images import GroundTruth2D, ImageBatch, normalize_images


def takes_padded_batches(model: Any) -> bool:
    if isinstance(model, WeightedDenseDetector):
        is_stock = model.is_stock()
    else:
        is_stock = type(model) is GeneralizedRCNN and _is_plain_faster_rcnn(model)
    return (
        is_stock
        # On Detectron2's main branch, a backbone can ask for square images.
        and not getattr(model.backbone, "padding_constraints", {}).get("square_size")
        # Their kernels cannot be compiled, and do not take channels-last images.
        and not any(isinstance(x, (DeformConv, ModulatedDeformConv)) for x in model.modules())
    )


def _is_plain_faster_rcnn(model: GeneralizedRCNN) -> bool:
    rpn, heads = model.proposal_generator, model.roi_heads
    if type(rpn) is not RPN or type(heads) is not DWStandardROIHeads:
        return False
    pooler = heads.box_pooler.level_poolers[0]
    return (
        not (heads.mask_on or heads.keypoint_on or model.vis_period)
        and type(rpn.anchor_generator) is DefaultAnchorGenerator
        and isinstance(pooler, ROIAlign)
        and pooler.aligned
        # Padding would enter its statistics.
        and not any(isinstance(x, nn.modules.batchnorm._BatchNorm) for x in heads.modules())
    )


def padded_losses(model: Any, batch: ImageBatch) -> tuple[Scalars, Scalars]:
    """Scalar losses, and scalar statistics to log."""
    maps = model.backbone(normalize_images(*batch[:2], model.pixel_mean, model.pixel_std))
    if isinstance(model, WeightedDenseDetector):
        features = [maps[name] for name in model.head_in_features]
        return model.weighted_losses(model.head(features), model.match(features, batch.truth))
    rpn_losses, rpn_statistics, *proposals = _train_rpn(model.proposal_generator, maps, batch)
    losses, statistics = _roi_losses(model.roi_heads, maps, batch.truth, *proposals)
    return {**losses, **rpn_losses}, {**statistics, **rpn_statistics}


def _roi_losses(
    heads: DWStandardROIHeads,
    maps: dict[str, Tensor],
    truth: GroundTruth2D,
    proposals: Tensor,
    valid: Tensor,
) -> tuple[Scalars, Scalars]:
    if heads.proposal_append_gt:
        proposals = torch.cat([proposals, truth.boxes], 1)
        valid = torch.cat([valid, truth.labels >= 0], 1)
    owners = matching.match_by_iou(heads.proposal_matcher, proposals, truth).where(valid, IGNORED)
    count = heads.batch_size_per_image
    positives = int(count * heads.positive_fraction)
    index, owners = matching.sample(owners, count, positives)
    unit_box = torch.arange(4, device=index.device) // 2
    boxes = group(proposals, index).where(owners[..., None] != IGNORED, unit_box)

    image = torch.arange(len(index), device=index.device)[:, None]
    owner = owners.clamp(min=0)
    classes = truth.labels.gather(1, owner).where(owners >= 0, heads.num_classes)
    first_rows = image * count + torch.arange(positives, device=index.device)
    rois = SampledRois(
        boxes=boxes.flatten(0, 1),
        classes=classes.where(owners != IGNORED, -1).flatten(),
        targets=group(truth.boxes, owner).where(owners[..., None] >= 0, boxes).flatten(0, 1),
        objects=(image * truth.labels.shape[1] + owner).flatten(),
        foreground=Selection(first_rows.flatten(), owners[:, :positives].flatten() >= 0),
    )
    pooled = _pool(heads, maps, image.expand_as(index).flatten(), rois.boxes)
    predictor = heads.box_predictor
    losses, statistics = predictor.weighted_losses(predictor(heads.box_head(pooled)), rois)
    statistics["roi_head/num_fg_samples"] = (owners >= 0).sum() / len(index)
    statistics["roi_head/num_bg_samples"] = (owners == BACKGROUND).sum() / len(index)
    return losses, statistics


def _pool(
    heads: DWStandardROIHeads, maps: dict[str, Tensor], images: Tensor, boxes: Tensor
) -> Tensor:
    """(R,) image numbers and (R, 4) boxes → (R, C, size, size)."""
    pooler = heads.box_pooler
    canonical = pooler.canonical_box_size, pooler.canonical_level
    return pyramid_roi_align(
        [maps[name] for name in heads.box_in_features],
        [level.spatial_scale for level in pooler.level_poolers],
        torch.cat([images[:, None], boxes], 1),
        assign_boxes_to_levels([Boxes(boxes)], pooler.min_level, pooler.max_level, *canonical),
        pooler.output_size[0],
        pooler.level_poolers[0].sampling_ratio,
    )


def _train_rpn(
    rpn: RPN, maps: dict[str, Tensor], batch: ImageBatch
) -> tuple[Scalars, Scalars, Tensor, Tensor]:
    """The RPN's losses and statistics, (B, P, 4) proposals, best first, and their (B, P) mask."""
    features = [maps[name] for name in rpn.in_features]
    anchors = grid_anchors(rpn.anchor_generator, features)
    logits, deltas = map(by_anchor, rpn.rpn_head(features), (1, 4))
    limits = batch.sizes.flip(1).repeat(1, 2)[:, None]  # (B, 1, 4) width, height, width, height
    joined = torch.cat(anchors), torch.cat(logits, 1), torch.cat(deltas, 1)
    losses, statistics = _rpn_losses(rpn, *joined, batch, limits)
    return losses, statistics, *_propose(rpn, anchors, logits, deltas, limits)


def _rpn_losses(
    rpn: RPN, anchors: Tensor, logits: Tensor, deltas: Tensor, batch: ImageBatch, limits: Tensor
) -> tuple[Scalars, Scalars]:
    """Losses and statistics of (A, 4) anchors, with (B, A, 1) logits and (B, A, 4) deltas."""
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
