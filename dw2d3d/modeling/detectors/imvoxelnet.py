from __future__ import annotations

import math

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_backbone
from torch import Tensor

from dw2d3d.config.keys import Keys
from dw2d3d.data.pipelines import CameraPipeline
from dw2d3d.modeling.backbones.image_features import Normalizer, locate, sample
from dw2d3d.modeling.backbones.layers import compute_dtype
from dw2d3d.modeling.backbones.volume_network import VolumeNetwork
from dw2d3d.modeling.detectors.base import BevDetector
from dw2d3d.modeling.lidar.deriving import AnchorDerivation, Grid
from dw2d3d.modeling.lidar.parts import ANCHOR_KEYS, build_grid
from dw2d3d.modeling.losses import Scalars
from dw2d3d.modeling.spec import DetectorSpec, register_detector
from dw2d3d.structures import Scenes


class ImVoxelNet(BevDetector):
    """A volume filled from one image's finest features (Rukhovich et al., WACV 2022).

    Attributes:
        quirks: sample as MMDetection3D does, with corners aligned and also behind the camera.
    """

    centres: Tensor  # (1, z · y · x, 3)

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        own, self.quirks = cfg.MODEL.IMVOXELNET, cfg.MODEL.MMDET3D_QUIRKS
        self.grid = grid = build_grid(cfg, [own.CELL_SIZE] * 3, strides=[])
        self.backbone = build_backbone(cfg)
        self.normalizer = Normalizer(cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD)
        self.level, finest = next(iter(self.backbone.output_shape().items()))
        self.network = VolumeNetwork(finest.channels, grid.shape[2], own.WIDTHS)
        self.head = self.build_head(cfg, grid, self.network.out_channels, 1)
        centres = grid.centres(*grid.place(torch.arange(math.prod(grid.shape))))
        self.register_buffer("centres", centres[None], persistent=False)

    def predict(self, scenes: Scenes) -> tuple[Tensor, Scalars]:
        assert scenes.cameras is not None
        features = self.backbone(self.normalizer(scenes.cameras))[self.level]
        places = locate(self.centres, scenes.cameras, also_behind=self.quirks)
        volume = sample(features, places, "nearest", align_corners=self.quirks)
        volume = volume.unflatten(2, self.grid.shape[::-1])
        volume = volume.to(compute_dtype(volume), memory_format=torch.channels_last_3d)
        return self.head(self.network(volume)), {}


_KEYS = Keys("MODEL.IMVOXELNET", {"CELL_SIZE": 0.32, "WIDTHS": (128, 256, 256)}, positive=True)
SPEC = DetectorSpec(
    ImVoxelNet,
    CameraPipeline,
    [_KEYS, ANCHOR_KEYS],
    AnchorDerivation(lambda cfg: Grid("MODEL.IMVOXELNET.CELL_SIZE", "", 1, 1)),
    demo="imvoxelnet.yaml",
)
register_detector(SPEC)
