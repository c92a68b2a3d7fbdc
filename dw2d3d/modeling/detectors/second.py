from __future__ import annotations

import math

from detectron2.config import CfgNode
from torch import Tensor

from dw2d3d.data.pipelines import LidarPipeline
from dw2d3d.errors import UserError
from dw2d3d.modeling.backbones.sparse_network import Level, SparseEncoder
from dw2d3d.modeling.backbones.voxel_points import Occupied, Voxelizer, occupied_sites, sparse_shape
from dw2d3d.modeling.detectors.base import BevDetector
from dw2d3d.modeling.lidar.deriving import AnchorDerivation, Grid
from dw2d3d.modeling.lidar.parts import (
    ANCHOR_KEYS,
    BEV_KEYS,
    VOXEL_KEYS,
    build_bev_network,
    build_grid,
)
from dw2d3d.modeling.losses import Scalars
from dw2d3d.modeling.spec import DetectorSpec, register_detector
from dw2d3d.ops import mean_rows
from dw2d3d.structures import Scenes


class SECOND(BevDetector):
    """Sparse encoder, bird's-eye network and anchor head (Yan et al., Sensors 2018)."""

    def __init__(self, cfg: CfgNode, in_channels: int = 4) -> None:
        super().__init__()
        voxels = cfg.MODEL.VOXELS
        strides = [2 ** (len(voxels.WIDTHS) - 1), *cfg.MODEL.BEV.STRIDES]
        self.grid = build_grid(cfg, voxels.SIZE, strides)
        self.voxelizer = Voxelizer(self.grid, (voxels.MAX_POINTS, voxels.MAX_VOXELS_TRAIN))
        layers = sparse_shape(self.grid)[0]
        self.encoder = SparseEncoder(
            in_channels, layers, voxels.WIDTHS, voxels.DEPTH, voxels.OUT_WIDTH
        )
        if self.encoder.out_channels <= 0:
            raise UserError(
                f"MODEL.POINT_RANGE is {self.grid.shape[2]} voxels high, which is too few for the "
                f"{len(voxels.WIDTHS)} stages of MODEL.VOXELS.WIDTHS"
            )
        self.network = build_bev_network(cfg, self.encoder.out_channels)
        stride = self.encoder.stride * self.network.stride
        self.head = self.build_head(cfg, self.grid, self.network.out_channels, stride)

    def predict(self, scenes: Scenes) -> tuple[Tensor, Scalars]:
        return self.predict_from(scenes, self.occupy(scenes))[:2]

    def occupy(self, scenes: Scenes) -> Occupied:
        return occupied_sites(self.voxelizer(scenes.points, scenes.point_mask), self.grid)

    def predict_from(
        self, scenes: Scenes, occupied: Occupied
    ) -> tuple[Tensor, Scalars, list[Level]]:
        """Return what `predict` does, and also the encoder's levels."""
        canvas, levels = self.encoder(occupied.sites, self.voxel_features(scenes, occupied))
        return self.head(self.network(canvas)), {"dropped/points": occupied.voxels.dropped}, levels

    def voxel_features(self, scenes: Scenes, occupied: Occupied) -> Tensor:
        """Return the encoder's (sites, C) input, which is the mean of each voxel's points."""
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
