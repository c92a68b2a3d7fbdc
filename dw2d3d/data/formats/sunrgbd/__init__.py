"""SUN RGB-D: indoor depth frames, in an upright frame with x right, y forward and z up."""

from dw2d3d.data.formats.sunrgbd.labels import CLASSES
from dw2d3d.data.formats.sunrgbd.reading import read_sunrgbd
from dw2d3d.data.formats.sunrgbd.writing import write_frame, write_splits

__all__ = ["CLASSES", "read_sunrgbd", "write_frame", "write_splits"]
