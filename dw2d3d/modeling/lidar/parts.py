"""From config keys to the LiDAR layers, which themselves take plain arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence

from detectron2.config import CfgNode

from dw2d3d.config.keys import Keys
from dw2d3d.errors import UserError
from dw2d3d.modeling.backbones.bev_network import BevNetwork
from dw2d3d.modeling.heads.anchor_head import AnchorHead
from dw2d3d.modeling.heads.anchors import AnchorClass, AnchorGrid
from dw2d3d.modeling.weighting import build_detected_score, build_weighting
from dw2d3d.ops import VoxelGrid
from dw2d3d.structures.classes import per_class


def _check_placement(cfg: CfgNode) -> None:
    if (placement := cfg.MODEL.ANCHOR_HEAD.PLACEMENT) not in ("centres", "ends"):
        raise UserError(f"MODEL.ANCHOR_HEAD.PLACEMENT must be centres or ends, not {placement!r}")


BEV_KEYS = Keys(
    "MODEL.BEV",
    {"WIDTHS": (64, 128, 256), "DEPTHS": (4, 6, 6), "STRIDES": (2, 2, 2), "UP_WIDTH": 128},
    positive=True,
)
VOXEL_KEYS = Keys(
    "MODEL.VOXELS",
    {
        "SIZE": (0.05, 0.05, 0.1),
        "MAX_POINTS": 5,
        "MAX_VOXELS_TRAIN": 16000,
        "WIDTHS": (16, 32, 64, 64),
        "DEPTH": 2,
        "OUT_WIDTH": 128,
    },
    derived=["SIZE", "MAX_VOXELS_TRAIN"],
    positive=True,
)
_ANCHORS = {"SIZE": (3.9, 1.6, 1.56), "Z": -1.0, "NEGATIVE_IOU": 0.45, "POSITIVE_IOU": 0.6}
ANCHOR_KEYS = Keys(
    "MODEL.ANCHOR_HEAD",
    {
        **_ANCHORS,
        "PLACEMENT": "centres",
        "MATCH_ANY_CLASS": False,
        "TOPK_CANDIDATES_TEST": 100,
        "SCORE_THRESH_TEST": 0.1,
        "NMS_THRESH_TEST": 0.01,
    },
    by_class=_ANCHORS,
    derived=[*_ANCHORS, "TOPK_CANDIDATES_TEST", "NMS_THRESH_TEST"],
    check=_check_placement,
)


def build_grid(cfg: CfgNode, size: Sequence[float | None], strides: Sequence[int]) -> VoxelGrid:
    """MODEL.POINT_RANGE in cells of this x, y and z size, where None is the whole range.

    The grid is about INPUT.LIDAR.ORIGIN, as the anchors and a model's points are.
    """
    bounds = cfg.MODEL.POINT_RANGE
    if len(bounds) != 6 or any(bounds[i] >= bounds[i + 3] for i in range(3)):
        raise UserError(f"MODEL.POINT_RANGE must be the least x, y, z, then the most, not {bounds}")
    sides = [bounds[axis + 3] - bounds[axis] for axis in range(3)]
    cell = tuple(step or side for step, side in zip(size, sides))
    stride = math.prod(strides)
    for name, side, step, multiple in zip("xyz", sides, cell, (stride, stride, 1)):
        if abs(side / step - multiple * round(side / step / multiple)) > 1e-3:
            raise UserError(
                f"MODEL.POINT_RANGE holds {side / step:g} cells of {step:g} m along {name}, but "
                f"the network needs a multiple of {multiple}"
            )
    local = [bound - origin for bound, origin in zip(bounds, 2 * cfg.INPUT.LIDAR.ORIGIN)]
    return VoxelGrid(tuple(local[:3]), tuple(local[3:]), cell)


def build_bev_network(cfg: CfgNode, in_channels: int) -> BevNetwork:
    bev = cfg.MODEL.BEV
    if not len(bev.WIDTHS) == len(bev.DEPTHS) == len(bev.STRIDES):
        raise UserError("MODEL.BEV.WIDTHS, DEPTHS and STRIDES need one number each for every block")
    return BevNetwork(in_channels, bev.WIDTHS, bev.DEPTHS, bev.STRIDES, bev.UP_WIDTH)


def build_anchor_head(
    cfg: CfgNode, grid: VoxelGrid, in_channels: int, stride: int, learns_score: bool = True
) -> AnchorHead:
    """The head for a bird's-eye map whose cells are `stride` of the grid's."""
    head = cfg.MODEL.ANCHOR_HEAD
    settings = [
        per_class(head[x], cfg.DATASETS.CLASSES, f"MODEL.ANCHOR_HEAD.{x}") for x in _ANCHORS
    ]
    floor = cfg.INPUT.LIDAR.ORIGIN[2]
    classes = [AnchorClass(size, z - floor, *ious) for size, z, *ious in zip(*settings)]
    for name, anchor in zip(cfg.DATASETS.CLASSES, classes):
        if len(anchor.size) != 3 or min(anchor.size) <= 0:
            raise UserError(f"MODEL.ANCHOR_HEAD.SIZE of {name} must be l, w, h, not {anchor.size}")
        if not 0 < anchor.negative_iou <= anchor.positive_iou <= 1:
            raise UserError(f"MODEL.ANCHOR_HEAD: {name} needs 0 < NEGATIVE_IOU ≤ POSITIVE_IOU ≤ 1")
    shape = [cells // stride for cells in grid.shape[:2]]
    if head.PLACEMENT == "centres":
        spacing = [size * stride for size in grid.voxel_size[:2]]
        origin = [lower + step / 2 for lower, step in zip(grid.lower, spacing)]
    else:
        spacing = [(grid.upper[i] - grid.lower[i]) / max(shape[i] - 1, 1) for i in range(2)]
        origin = list(grid.lower[:2])
    return AnchorHead(
        in_channels,
        AnchorGrid(classes, origin, spacing, shape),
        build_weighting(cfg),
        detected_score=build_detected_score(cfg, learns=learns_score),
        match_any_class=head.MATCH_ANY_CLASS,
        iou_backend=cfg.MODEL.DW.IOU_BACKEND,
        candidates=head.TOPK_CANDIDATES_TEST,
        score_threshold=head.SCORE_THRESH_TEST,
        nms_threshold=head.NMS_THRESH_TEST,
        max_detections=cfg.TEST.DETECTIONS_PER_IMAGE,
    )
