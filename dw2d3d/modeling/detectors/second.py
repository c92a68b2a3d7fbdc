from __future__ import annotations

import math
from typing import Any

from detectron2.config import CfgNode
from torch import Tensor

from dw2d3d.data.pipelines import LidarPipeline
from dw2d3d.modeling.backbones.sparse_network import Level, SparseEncoder
from dw2d3d.modeling.backbones.voxel_points import Occupied, occupied_sites
from dw2d3d.modeling.detectors.base import VoxelDetector
from dw2d3d.modeling.lidar.deriving import AnchorDerivation, Grid
from dw2d3d.modeling.lidar.parts import ANCHOR_KEYS, BEV_KEYS, VOXEL_KEYS, build_sparse_parts
from dw2d3d.modeling.losses import Scalars
from dw2d3d.modeling.spec import DetectorSpec, register_detector
from dw2d3d.ops import mean_rows
from dw2d3d.structures import Scenes


class SECOND(VoxelDetector):
    """Sparse encoder, bird's-eye network and anchor head (Yan et al., Sensors 2018)."""

    encoder: SparseEncoder

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        voxels = cfg.MODEL.VOXELS
        caps = voxels.MAX_POINTS, voxels.MAX_VOXELS_TRAIN
        return build_sparse_parts(cfg, in_channels=4, caps=caps, build_head=cls.build_head)

    def predict(self, scenes: Scenes) -> tuple[Tensor, Scalars]:
        return self.predict_from(scenes, self.occupy(scenes))[:2]

    def occupy(self, scenes: Scenes) -> Occupied:
        return occupied_sites(self.voxelizer(scenes.points, scenes.point_mask), self.grid)

    def predict_from(
        self, scenes: Scenes, occupied: Occupied
    ) -> tuple[Tensor, Scalars, list[Level]]:
        """What `predict` gives, and the encoder's levels."""
        canvas, levels = self.encoder(occupied.sites, self.voxel_features(scenes, occupied))
        return self.head(self.network(canvas)), {"dropped/points": occupied.voxels.dropped}, levels

    def voxel_features(self, scenes: Scenes, occupied: Occupied) -> Tensor:
        """(sites, C): here, the mean of each voxel's points."""
        kept, site = occupied.kept_points()
        points = occupied.voxels.points.flatten(0, 1)[kept.index]
        return mean_rows(points, site, len(occupied.sites), kept.valid)


def voxel_grid(cfg: CfgNode) -> Grid:
    sparse, strides = 2 ** (len(cfg.MODEL.VOXELS.WIDTHS) - 1), cfg.MODEL.BEV.STRIDES
    first, total = sparse * strides[0], sparse * math.prod(strides)
    return Grid("MODEL.VOXELS.SIZE", "MODEL.VOXELS.MAX_VOXELS_TRAIN", first, total)


SPEC = DetectorSpec(
    SECOND,
    LidarPipeline,
    [VOXEL_KEYS, BEV_KEYS, ANCHOR_KEYS],
    AnchorDerivation(voxel_grid),
    demo="second.yaml",
)
register_detector(SPEC)
