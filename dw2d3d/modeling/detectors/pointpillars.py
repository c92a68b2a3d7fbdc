from __future__ import annotations

from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from dw2d3d.modeling.backbones.layers import compute_dtype
from dw2d3d.modeling.backbones.pillar_encoder import PillarEncoder
from dw2d3d.modeling.backbones.voxel_points import VoxelCaps, Voxelizer
from dw2d3d.modeling.lidar.detector import VoxelDetector
from dw2d3d.modeling.lidar.from_config import build_bev_and_head, build_grid
from dw2d3d.modeling.losses import Scalars
from dw2d3d.structures import Scenes


@META_ARCH_REGISTRY.register()
class PointPillars(VoxelDetector):
    """Pillar encoder, bird's-eye network and anchor head (Lang et al., CVPR 2019)."""

    encoder: PillarEncoder

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        pillars = cfg.MODEL.PILLARS
        grid = build_grid(cfg, (pillars.SIZE, pillars.SIZE, None), cfg.MODEL.BEV.STRIDES)
        caps = VoxelCaps(pillars.MAX_POINTS, pillars.MAX_PILLARS_TRAIN)
        slots = pillars.MAX_POINTS if cfg.MODEL.MMDET3D_QUIRKS else None
        return {
            "voxelizer": Voxelizer(grid, caps),
            "encoder": PillarEncoder(grid, pillars.WIDTH, quirk_slots=slots),
            **build_bev_and_head(cfg, grid, pillars.WIDTH),
        }

    def predict(self, scenes: Scenes) -> tuple[Tensor, Scalars]:
        pillars = self.voxelizer(scenes.points, scenes.point_mask)
        canvas = self.encoder(pillars, compute_dtype(scenes.points))
        return self.head(self.network(canvas)), {"dropped/points": pillars.dropped}
