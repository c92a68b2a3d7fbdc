from __future__ import annotations

import math

from detectron2.config import CfgNode
from torch import Tensor

from dw2d3d.config.keys import Keys
from dw2d3d.data.pipelines import LidarPipeline
from dw2d3d.modeling.backbones.layers import compute_dtype
from dw2d3d.modeling.backbones.pillar_encoder import PillarEncoder
from dw2d3d.modeling.backbones.voxel_points import Voxelizer
from dw2d3d.modeling.detectors.base import BevDetector
from dw2d3d.modeling.lidar.deriving import AnchorDerivation, Grid
from dw2d3d.modeling.lidar.parts import ANCHOR_KEYS, BEV_KEYS, build_bev_network, build_grid
from dw2d3d.modeling.losses import Scalars
from dw2d3d.modeling.onnx_graphs import PillarsGraph
from dw2d3d.modeling.spec import DetectorSpec, register_detector
from dw2d3d.structures import Scenes


class PointPillars(BevDetector):
    """Pillar encoder, bird's-eye network and anchor head (Lang et al., CVPR 2019)."""

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        pillars = cfg.MODEL.PILLARS
        slots = pillars.MAX_POINTS if cfg.MODEL.MMDET3D_QUIRKS else None
        self.grid = build_grid(cfg, (pillars.SIZE, pillars.SIZE, None), cfg.MODEL.BEV.STRIDES)
        self.voxelizer = Voxelizer(self.grid, (pillars.MAX_POINTS, pillars.MAX_PILLARS_TRAIN))
        self.encoder = PillarEncoder(self.grid, pillars.WIDTH, quirk_slots=slots)
        self.network = build_bev_network(cfg, pillars.WIDTH)
        self.head = self.build_head(cfg, self.grid, self.network.out_channels, self.network.stride)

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
