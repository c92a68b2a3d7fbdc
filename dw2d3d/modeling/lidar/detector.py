"""What the detectors with an anchor head have in common."""

from __future__ import annotations

from typing import Any

import torch
from detectron2.config import configurable
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dw2d3d.modeling.backbones.bev_network import BevNetwork
from dw2d3d.modeling.backbones.voxel_points import Voxelizer
from dw2d3d.modeling.detector_3d import Detector3D
from dw2d3d.modeling.heads.anchor_head import AnchorHead
from dw2d3d.modeling.losses import Scalars
from dw2d3d.ops import VoxelGrid
from dw2d3d.structures import Cameras, Scenes
from dw2d3d.structures.batches import to_device
from dw2d3d.structures.detections import Detections


class AnchorDetector(Detector3D):
    sensors: tuple[str, ...] = ("lidar",)
    grid: VoxelGrid
    head: AnchorHead

    def predict(self, scenes: Scenes) -> tuple[Tensor, Scalars]:
        """The head's (B, anchors, C + 9) predictions, and statistics to log."""
        raise NotImplementedError

    def losses(self, scenes: Scenes) -> tuple[Scalars, Scalars]:
        predictions, counts = self.predict(scenes)
        losses, statistics = self.head.losses(predictions, scenes.boxes, self.labels_in(scenes))
        return losses, {**statistics, **counts}

    def detect(self, scenes: Scenes) -> list[Detections]:
        return [self.head.detect(predictions) for predictions in self.predict(scenes)[0]]

    def labels_in(self, scenes: Scenes) -> Tensor:
        """(B, M) labels, with −1 also for the boxes whose centre is out of range."""
        lower, upper = self.grid.lower, self.grid.upper
        x, y = scenes.boxes[..., 0], scenes.boxes[..., 1]
        in_range = (x >= lower[0]) & (x < upper[0]) & (y >= lower[1]) & (y < upper[1])
        return torch.where(in_range, scenes.labels, -1)

    def as_scenes(self, inputs: list[dict[str, Any]]) -> Scenes:
        device = self.head.conv.weight.device
        clouds = [f["points"] if "lidar" in self.sensors else torch.zeros(0, 4) for f in inputs]
        # NaN is out of every range, so it pads. The extra cloud gives empty scans a row.
        clouds.append(torch.zeros(1, 4))
        points = pad_sequence(clouds, batch_first=True, padding_value=torch.nan)[:-1].to(device)
        cameras = to_device(Cameras.stack(inputs), device) if "camera" in self.sensors else None
        boxes = points.new_zeros(len(inputs), 0, 7)
        return Scenes(points, points.isfinite().all(2), boxes, boxes[..., 0].long(), cameras)


class VoxelDetector(AnchorDetector):
    """Voxels or pillars, encoded into a bird's-eye map for a 2D network and the head."""

    @configurable
    def __init__(
        self, *, voxelizer: Voxelizer, encoder: Any, network: BevNetwork, head: AnchorHead
    ) -> None:
        super().__init__()
        self.grid, self.voxelizer = voxelizer.grid, voxelizer
        self.encoder, self.network, self.head = encoder, network, head
