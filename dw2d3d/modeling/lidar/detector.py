"""What the detectors with an anchor head have in common."""

from __future__ import annotations

from typing import Any

import torch
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dw2d3d.modeling.lidar.anchor_head import AnchorHead, Detections
from dw2d3d.ops import VoxelGrid
from dw2d3d.structures import Boxes3D, Cameras, Scenes

Scalars = dict[str, Tensor]


class AnchorDetector(nn.Module):
    """`losses` trains on padded batches; calling the model detects.

    Attributes:
        sensors: what it reads, of "lidar" and "camera".
        fixed_shapes: whether `losses` keeps to the shapes of its input, and so can be captured.
    """

    sensors: tuple[str, ...] = ("lidar",)
    fixed_shapes = False
    grid: VoxelGrid
    head: AnchorHead

    def predict(self, scenes: Scenes) -> tuple[Tensor, Scalars]:
        """The head's (B, anchors, C + 9) predictions, and statistics to log."""
        raise NotImplementedError

    def losses(self, scenes: Scenes) -> tuple[Scalars, Scalars]:
        """Scalar losses, and scalar statistics to log."""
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

    def forward(self, inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        """Detect objects in each input.

        For the LiDAR it holds (N, 4) "points". For the camera it holds a (3, H, W) "image" and the
        (3, 4) "projection" of LiDAR-frame points onto it. Each output's "instances" has
        `pred_boxes` (Boxes3D), `scores` and `pred_classes`.
        """
        found = [
            Instances((0, 0), pred_boxes=Boxes3D(boxes), scores=scores, pred_classes=labels)
            for boxes, scores, labels in self.detect(self.as_scenes(inputs))
        ]
        return [{"instances": instances} for instances in found]

    def as_scenes(self, inputs: list[dict[str, Any]]) -> Scenes:
        """The inputs as a batch with no objects, on the model's device."""
        device = self.head.conv.weight.device
        clouds = [f["points"] if "lidar" in self.sensors else torch.zeros(0, 4) for f in inputs]
        # NaN is out of every range, so it pads. The extra cloud gives empty scans a row.
        clouds.append(torch.zeros(1, 4))
        points = pad_sequence(clouds, batch_first=True, padding_value=torch.nan)[:-1].to(device)
        cameras = None
        if "camera" in self.sensors:
            cameras = Cameras(*(tensor.to(device) for tensor in Cameras.stack(inputs)))
        boxes = points.new_zeros(len(inputs), 0, 7)
        return Scenes(points, points.isfinite().all(2), boxes, boxes[..., 0].long(), cameras)
