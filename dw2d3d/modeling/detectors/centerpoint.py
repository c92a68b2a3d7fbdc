"""CenterPoint (Yin et al., CVPR 2021), on pillars and on voxels, without its second stage."""

from __future__ import annotations

from detectron2.config import CfgNode

from dw2d3d.config.keys import Keys
from dw2d3d.data.pipelines import LidarPipeline
from dw2d3d.errors import UserError
from dw2d3d.modeling.detectors.pointpillars import PILLAR_KEYS, PointPillars, pillar_grid
from dw2d3d.modeling.detectors.second import SECOND, voxel_grid
from dw2d3d.modeling.heads.center_head import CenterHead
from dw2d3d.modeling.lidar.deriving import ScanDerivation
from dw2d3d.modeling.lidar.parts import BEV_KEYS, VOXEL_KEYS
from dw2d3d.modeling.spec import DetectorSpec, register_detector
from dw2d3d.modeling.weighting import build_detected_score, build_weighting
from dw2d3d.ops import VoxelGrid


def build_center_head(cfg: CfgNode, grid: VoxelGrid, in_channels: int, stride: int) -> CenterHead:
    head = cfg.MODEL.CENTER_HEAD
    for key in ("KERNEL", "BOX_CELLS"):
        if head[key] % 2 == 0:
            raise UserError(f"MODEL.CENTER_HEAD.{key} must be odd, not {head[key]}")
    return CenterHead(
        in_channels,
        len(cfg.DATASETS.CLASSES),
        grid,
        stride,
        build_weighting(cfg),
        detected_score=build_detected_score(cfg),
        widths=head.WIDTHS,
        kernel=head.KERNEL,
        box_weight=head.BOX_WEIGHT,
        box_cells=head.BOX_CELLS,
        yaw_axis=head.YAW_AXIS,
        iou_backend=cfg.MODEL.DW.IOU_BACKEND,
        candidates=head.TOPK_CANDIDATES_TEST,
        score_threshold=head.SCORE_THRESH_TEST,
        nms_threshold=head.NMS_THRESH_TEST,
        max_detections=cfg.TEST.DETECTIONS_PER_IMAGE,
    )


class CenterPoint(PointPillars):
    build_head = staticmethod(build_center_head)


class CenterPointVoxels(SECOND):
    build_head = staticmethod(build_center_head)


_KEYS = Keys(
    "MODEL.CENTER_HEAD",
    {
        "WIDTHS": (64, 64),
        "KERNEL": 3,
        "BOX_WEIGHT": 1.0,
        "BOX_CELLS": 1,
        "YAW_AXIS": False,
        "TOPK_CANDIDATES_TEST": 500,
        "SCORE_THRESH_TEST": 0.1,
        "NMS_THRESH_TEST": 0.01,
    },
    derived=["TOPK_CANDIDATES_TEST", "NMS_THRESH_TEST"],
    positive=True,
)
for model, keys, grid, demo in [
    (CenterPoint, PILLAR_KEYS, pillar_grid, "centerpoint.yaml"),
    (CenterPointVoxels, VOXEL_KEYS, voxel_grid, "centerpoint_voxels.yaml"),
]:
    derivation = ScanDerivation(grid, _KEYS.group)
    register_detector(
        DetectorSpec(model, LidarPipeline, [keys, BEV_KEYS, _KEYS], derivation, demo=demo)
    )
