"""Geometry on tensors. Needs only PyTorch.

A 3D box is (x, y, z of the centre, l, w, h, yaw counter-clockwise from +x), with z up. No
coordinate goes through a matrix product, which TF32 and autocast would round.
"""

from dw2d3d.ops.boxes import (
    box_corners,
    from_box_frame,
    points_in_boxes,
    rotate,
    to_box_frame,
    wrap_angle,
)
from dw2d3d.ops.iou import (
    check_iou_backend,
    paired_iou_2d,
    paired_iou_3d,
    paired_iou_bev,
    pairwise_iou_3d,
    pairwise_iou_bev,
)
from dw2d3d.ops.nms import rotated_nms
from dw2d3d.ops.pooling import max_rows, mean_rows
from dw2d3d.ops.sites import Neighbours, Sites
from dw2d3d.ops.sparse import sparse_conv, sparse_max_pool
from dw2d3d.ops.voxels import VoxelGrid, Voxels, voxelize

__all__ = [
    "Neighbours",
    "Sites",
    "VoxelGrid",
    "Voxels",
    "box_corners",
    "check_iou_backend",
    "from_box_frame",
    "max_rows",
    "mean_rows",
    "paired_iou_2d",
    "paired_iou_3d",
    "paired_iou_bev",
    "pairwise_iou_3d",
    "pairwise_iou_bev",
    "points_in_boxes",
    "rotate",
    "rotated_nms",
    "sparse_conv",
    "sparse_max_pool",
    "to_box_frame",
    "voxelize",
    "wrap_angle",
]
