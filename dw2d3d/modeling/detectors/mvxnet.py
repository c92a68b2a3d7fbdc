from __future__ import annotations

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_backbone
from torch import Tensor, nn

from dw2d3d.config.keys import Keys
from dw2d3d.data.pipelines import LidarCameraPipeline
from dw2d3d.modeling.backbones.image_features import Normalizer, locate, sample
from dw2d3d.modeling.backbones.layers import RowLayers, RowNorm, linear_layer
from dw2d3d.modeling.backbones.voxel_points import Occupied, Voxelizer, describe_points
from dw2d3d.modeling.detectors.second import SECOND, voxel_grid
from dw2d3d.modeling.lidar.deriving import AnchorDerivation
from dw2d3d.modeling.lidar.parts import ANCHOR_KEYS, BEV_KEYS, VOXEL_KEYS
from dw2d3d.modeling.spec import DetectorSpec, register_detector
from dw2d3d.ops import max_rows
from dw2d3d.structures import Scenes


class MVXNet(SECOND):
    """SECOND on points that carry the image features behind them (Sindagi et al., ICRA 2019).

    Its image backbone is named as in a 2D detector, so that such a checkpoint loads.
    """

    def __init__(self, cfg: CfgNode) -> None:
        width = cfg.MODEL.MVXNET.WIDTH
        fused = 2 * width  # the width of the image features too
        super().__init__(cfg, in_channels=fused)
        self.voxelizer = Voxelizer(self.grid)  # which keeps every point
        self.backbone = build_backbone(cfg)
        self.normalizer = Normalizer(cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD)
        levels = self.backbone.output_shape()
        self.laterals = nn.ModuleDict(
            {name: nn.Conv2d(level.channels, fused, 3, padding=1) for name, level in levels.items()}
        )
        self.point_in, self.point_out = linear_layer(10, width), linear_layer(2 * width, width)
        self.from_image = RowLayers(nn.Linear(len(levels) * fused, fused), RowNorm(fused))
        self.from_point = RowLayers(nn.Linear(width, fused), RowNorm(fused))
        for layer in (*self.laterals.values(), self.from_image[0], self.from_point[0]):
            nn.init.xavier_uniform_(layer.get_parameter("weight"))

    def voxel_features(self, scenes: Scenes, occupied: Occupied) -> Tensor:
        voxels, count = occupied.voxels, len(occupied.sites)
        (index, valid), site = occupied.kept_points()
        # Float32: bf16 would round a point 64 m away to half a metre.
        with torch.autocast(site.device.type, enabled=False):
            own = self.point_in(describe_points(voxels, self.grid).flatten(0, 1)[index], valid)
        shared = max_rows(own, site, count, valid).index_select(0, site)
        own = self.point_out(torch.cat([own, shared], 1), valid)

        assert scenes.cameras is not None
        levels = self.backbone(self.normalizer(scenes.cameras))
        places = locate(voxels.points[..., :3], scenes.cameras)
        seen = [sample(conv(levels[k]), places, "bilinear") for k, conv in self.laterals.items()]
        behind = torch.cat(seen, 1).transpose(1, 2).flatten(0, 1).index_select(0, index)
        fused = (self.from_image(behind, valid) + self.from_point(own, valid)).relu()
        return max_rows(fused, site, count, valid)


SPEC = DetectorSpec(
    MVXNet,
    LidarCameraPipeline,
    [VOXEL_KEYS, BEV_KEYS, ANCHOR_KEYS, Keys("MODEL.MVXNET", {"WIDTH": 64}, positive=True)],
    AnchorDerivation(voxel_grid),
    image_parts=["backbone"],
    demo="mvxnet.yaml",
)
register_detector(SPEC)
