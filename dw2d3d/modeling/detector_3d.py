"""What all 3D detectors have in common."""

from __future__ import annotations

from typing import Any

from detectron2.structures import Instances
from torch import nn

from dw2d3d.modeling.losses import Scalars
from dw2d3d.structures import Boxes3D
from dw2d3d.structures.detections import Detections


class Detector3D(nn.Module):
    """`losses` trains on padded batches; calling the model detects.

    Attributes:
        sensors: what it reads, of "lidar", "depth" and "camera".
        image_parts: the modules that it takes from a Faster R-CNN, under their names there.
    """

    sensors: tuple[str, ...]
    image_parts: tuple[str, ...] = ()

    def prepare(self, batch: Any) -> Any:
        """A training batch on the host, with anything added that no compiled graph could make."""
        return batch

    def losses(self, batch: Any) -> tuple[Scalars, Scalars]:
        """Scalar losses, and scalar statistics to log. It is compiled: see `ops.fixed_shapes`."""
        raise NotImplementedError

    def detect(self, batch: Any) -> list[Detections]:
        raise NotImplementedError

    def as_scenes(self, inputs: list[dict[str, Any]]) -> Any:
        """The inputs as a batch with no objects, on the model's device."""
        raise NotImplementedError

    def forward(self, inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        """Detect objects in each input.

        It holds "points": (N, 4) from a LiDAR, or (N, 3) from a depth sensor. For the camera it
        holds a (3, H, W) "image", and the (3, 4) "projection" of points onto it. Each output's
        "instances" has `pred_boxes` (Boxes3D), `scores` and `pred_classes`.
        """
        found = [
            Instances((0, 0), pred_boxes=Boxes3D(boxes), scores=scores, pred_classes=labels)
            for boxes, scores, labels in self.detect(self.as_scenes(inputs))
        ]
        return [{"instances": instances} for instances in found]
