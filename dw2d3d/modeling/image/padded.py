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

from dw2d3d.modeling.image import matching
from dw2d3d.modeling.image.dense import WeightedDenseDetector
from dw2d3d.modeling.image.matching import BACKGROUND, IGNORED
from dw2d3d.modeling.image.roi_heads import DWStandardROIHeads, SampledRois
from dw2d3d.modeling.image.rpn import train_rpn
from dw2d3d.modeling.losses import Scalars
from dw2d3d.ops.fixed_shapes import Selection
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
    if isinstance(model, WeightedDenseDetector):
        return model.padded_losses(batch)
    maps = model.backbone(normalize_images(*batch[:2], model.pixel_mean, model.pixel_std))
    rpn_losses, rpn_statistics, *proposals = train_rpn(model.proposal_generator, maps, batch)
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
