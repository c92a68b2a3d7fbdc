"""Frames, boxes and padded batches, which data, models and evaluators share."""

from dw2d3d.structures.boxes3d import Boxes3D
from dw2d3d.structures.calibration import Calibration
from dw2d3d.structures.found import Found
from dw2d3d.structures.frame import Frame, Labels, Sensors
from dw2d3d.structures.images import ImageBatch
from dw2d3d.structures.kitti_objects import KittiObjects
from dw2d3d.structures.scenes import Cameras, Scenes

__all__ = [
    "Boxes3D",
    "Calibration",
    "Cameras",
    "Found",
    "Frame",
    "ImageBatch",
    "KittiObjects",
    "Labels",
    "Scenes",
    "Sensors",
]
