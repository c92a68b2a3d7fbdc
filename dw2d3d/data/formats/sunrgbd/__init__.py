"""SUN RGB-D: indoor depth frames, in an upright frame with x right, y forward and z up."""

from dw2d3d.data.formats.sunrgbd.labels import CLASSES
from dw2d3d.data.formats.sunrgbd.reading import read_cloud, read_sunrgbd_images, read_sunrgbd_scenes
from dw2d3d.data.formats.sunrgbd.writing import write_frame, write_splits

__all__ = [
    "CLASSES",
    "read_cloud",
    "read_sunrgbd_images",
    "read_sunrgbd_scenes",
    "write_frame",
    "write_splits",
]
