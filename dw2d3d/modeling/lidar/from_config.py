"""From config keys to the LiDAR layers, which themselves take plain arguments."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from dw2d3d.errors import UserError
from dw2d3d.modeling.lidar.anchor_head import AnchorHead
from dw2d3d.modeling.lidar.anchors import AnchorClass, AnchorGrid
from dw2d3d.modeling.lidar.bev_network import BevNetwork
from dw2d3d.modeling.weighting import build_weighting
from dw2d3d.ops import VoxelGrid
from dw2d3d.structures.classes import per_class

if TYPE_CHECKING:
    from detectron2.config import CfgNode


def build_pillar_grid(cfg: CfgNode) -> VoxelGrid:
    bounds, size = cfg.MODEL.POINT_RANGE, cfg.MODEL.PILLARS.SIZE
    if len(bounds) != 6 or any(bounds[i] >= bounds[i + 3] for i in range(3)):
        raise UserError(f"MODEL.POINT_RANGE must be the least x, y, z, then the most, not {bounds}")
    multiple = math.prod(cfg.MODEL.BEV.STRIDES)
    for axis, name in enumerate("xy"):
        pillars = (bounds[axis + 3] - bounds[axis]) / size
        if abs(pillars - multiple * round(pillars / multiple)) > 1e-3:
            raise UserError(
                f"MODEL.POINT_RANGE holds {pillars:g} pillars of {size:g} m along {name}, but "
                f"MODEL.BEV.STRIDES needs a multiple of {multiple}"
            )
    return VoxelGrid(tuple(bounds[:3]), tuple(bounds[3:]), (size, size, bounds[5] - bounds[2]))


def build_bev_network(cfg: CfgNode, in_channels: int) -> BevNetwork:
    bev = cfg.MODEL.BEV
    if not 0 < len(bev.WIDTHS) == len(bev.DEPTHS) == len(bev.STRIDES):
        raise UserError("MODEL.BEV.WIDTHS, DEPTHS and STRIDES need one number each for every block")
    return BevNetwork(
        in_channels,
        widths=bev.WIDTHS,
        depths=bev.DEPTHS,
        strides=bev.STRIDES,
        up_width=bev.UP_WIDTH,
    )


def build_anchor_head(cfg: CfgNode, grid: VoxelGrid, network: BevNetwork) -> AnchorHead:
    """A head with its anchors at the centres of the network's output cells."""
    head = cfg.MODEL.ANCHOR_HEAD
    settings = [
        per_class(head[key], cfg.DATASETS.CLASSES, f"MODEL.ANCHOR_HEAD.{key}")
        for key in ("SIZE", "Z", "NEGATIVE_IOU", "POSITIVE_IOU")
    ]
    classes = [AnchorClass(*values) for values in zip(*settings)]
    for name, anchor in zip(cfg.DATASETS.CLASSES, classes):
        if len(anchor.size) != 3 or min(anchor.size) <= 0:
            raise UserError(f"MODEL.ANCHOR_HEAD.SIZE of {name} must be l, w, h, not {anchor.size}")
        if not 0 < anchor.negative_iou <= anchor.positive_iou <= 1:
            raise UserError(f"MODEL.ANCHOR_HEAD: {name} needs 0 < NEGATIVE_IOU ≤ POSITIVE_IOU ≤ 1")
    spacing = [size * network.stride for size in grid.voxel_size[:2]]
    origin = [lower + step / 2 for lower, step in zip(grid.lower, spacing)]
    shape = [cells // network.stride for cells in grid.shape[:2]]
    return AnchorHead(
        network.out_channels,
        AnchorGrid(classes, origin, spacing, shape),
        build_weighting(cfg),
        iou_backend=cfg.MODEL.DW.IOU_BACKEND,
        candidates=head.TOPK_CANDIDATES_TEST,
        score_threshold=head.SCORE_THRESH_TEST,
        nms_threshold=head.NMS_THRESH_TEST,
        max_detections=cfg.TEST.DETECTIONS_PER_IMAGE,
    )
