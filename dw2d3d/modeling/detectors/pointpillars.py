from __future__ import annotations

import math
from typing import Any

from detectron2.config import CfgNode
from torch import Tensor

from dw2d3d.config.keys import Keys
from dw2d3d.data.pipelines import LidarPipeline
from dw2d3d.modeling.backbones.layers import compute_dtype
from dw2d3d.modeling.backbones.pillar_encoder import PillarEncoder
from dw2d3d.modeling.backbones.voxel_points import Voxelizer
from dw2d3d.modeling.detectors.base import VoxelDetector
from dw2d3d.modeling.lidar.deriving import AnchorDerivation, Grid
from dw2d3d.modeling.lidar.parts import ANCHOR_KEYS, BEV_KEYS, build_bev_and_head, build_grid
from dw2d3d.modeling.losses import Scalars
from dw2d3d.modeling.onnx_graphs import PillarsGraph
from dw2d3d.modeling.spec import DetectorSpec, register_detector
from dw2d3d.structures import Scenes


class PointPillars(VoxelDetector):
    """Pillar encoder, bird's-eye network and anchor head (Lang et al., CVPR 2019)."""

    encoder: PillarEncoder

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        pillars = cfg.MODEL.PILLARS
        grid = build_grid(cfg, (pillars.SIZE, pillars.SIZE, None), cfg.MODEL.BEV.STRIDES)
        caps = pillars.MAX_POINTS, pillars.MAX_PILLARS_TRAIN
        slots = pillars.MAX_POINTS if cfg.MODEL.MMDET3D_QUIRKS else None
        return {
            "voxelizer": Voxelizer(grid, caps),
            "encoder": PillarEncoder(grid, pillars.WIDTH, quirk_slots=slots),
            **build_bev_and_head(cfg, grid, pillars.WIDTH, cls.build_head),
        }

    def predict(self, scenes: Scenes) -> tuple[Tensor, Scalars]:
        pillars = self.voxelizer(scenes.points, scenes.point_mask)
        canvas = self.encoder(pillars, compute_dtype(scenes.points))
        return self.head(self.network(canvas)), {"dropped/points": pillars.dropped}


def pillar_grid(cfg: CfgNode) -> Grid:
    first, total = cfg.MODEL.BEV.STRIDES[0], math.prod(cfg.MODEL.BEV.STRIDES)
    return Grid("MODEL.PILLARS.SIZE", "MODEL.PILLARS.MAX_PILLARS_TRAIN", first, total)


PILLAR_KEYS = Keys(
    "MODEL.PILLARS",
    {"SIZE": 0.16, "WIDTH": 64, "MAX_POINTS": 32, "MAX_PILLARS_TRAIN": 16000},
    derived=["SIZE", "MAX_PILLARS_TRAIN"],
    positive=True,
)
SPEC = DetectorSpec(
    PointPillars,
    LidarPipeline,
    [PILLAR_KEYS, BEV_KEYS, ANCHOR_KEYS],
    AnchorDerivation(pillar_grid),
    demo="pointpillars.yaml",
    onnx_graph=PillarsGraph,
)
register_detector(SPEC)
