"""Geometry on tensors. Needs only PyTorch.

A 3D box is (x, y, z of the centre, l, w, h, yaw counter-clockwise from +x), with z up. Nothing
here multiplies matrices, since TF32 and autocast would round the coordinates.
"""

from dw2d3d.ops.boxes import box_corners, points_in_boxes, rotate, wrap_angle
from dw2d3d.ops.iou import (
    check_iou_backend,
    paired_iou_3d,
    paired_iou_bev,
    pairwise_iou_3d,
    pairwise_iou_bev,
)
from dw2d3d.ops.iou_2d import paired_iou_2d
from dw2d3d.ops.nms import rotated_nms
from dw2d3d.ops.voxels import VoxelGrid, Voxels, voxelize

__all__ = [
    "VoxelGrid",
    "Voxels",
    "box_corners",
    "check_iou_backend",
    "paired_iou_2d",
    "paired_iou_3d",
    "paired_iou_bev",
    "pairwise_iou_3d",
    "pairwise_iou_bev",
    "points_in_boxes",
    "rotate",
    "rotated_nms",
    "voxelize",
    "wrap_angle",
]
