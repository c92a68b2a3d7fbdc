"""The batches of the indoor detectors, which loading and testing prepare in the same way."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

from dw2d3d.ops.point_sampling import Pyramid, PyramidShape
from dw2d3d.structures.cameras import Cameras

if TYPE_CHECKING:
    from detectron2.config import CfgNode


class Rooms(NamedTuple):
    """B clouds of P points each, and their objects."""

    points: Tensor  # (B, P, 3)
    pyramid: Pyramid
    boxes: Tensor  # (B, M, 7)
    labels: Tensor  # (B, M) classes; −1 on padding
    cameras: Cameras | None = None
    frames: Tensor | None = None  # (B,) numbers in the training set


def pyramid_shape(pointnet: CfgNode) -> PyramidShape:
    """The shape that MODEL.POINTNET asks for."""
    steps_back = len(pointnet.UP_WIDTHS)
    return PyramidShape(pointnet.CENTRES, pointnet.RADII, pointnet.NEIGHBOURS, steps_back)
