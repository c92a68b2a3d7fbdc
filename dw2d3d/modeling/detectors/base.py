"""What our 3D detectors have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from torch import Tensor, nn

from dw2d3d.modeling.detections import Detections
from dw2d3d.modeling.lidar.parts import build_anchor_head
from dw2d3d.modeling.losses import Scalars
from dw2d3d.modeling.spec import spec_of_class
from dw2d3d.ops import VoxelGrid
from dw2d3d.structures import Scenes


class Detector3D(nn.Module):
    """Has `losses` and `detect`, as any detector does, and can be called as Detectron2's are."""

    def forward(self, inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        """Detect objects in each input.

        It holds "points": (N, 4) from a LiDAR, or (N, 3) from a depth sensor. For the camera it
        holds a (3, H, W) "image", and the (3, 4) "projection" of points onto it. Each output's
        "instances" has `pred_boxes` (Boxes3D), `scores` and `pred_classes`.
        """
        spec = spec_of_class(type(self))
        assert spec
        return spec.detect(self, inputs)


class BevDetector(Detector3D):
    """A head on a bird's-eye map of MODEL.POINT_RANGE. A subclass may build another head."""

    grid: VoxelGrid
    head: Any
    build_head: Callable[[CfgNode, VoxelGrid, int, int], Any] = staticmethod(build_anchor_head)

    def predict(self, scenes: Scenes) -> tuple[Tensor, Scalars]:
        """The head's (B, anchors or cells, outputs) predictions, and statistics to log."""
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
