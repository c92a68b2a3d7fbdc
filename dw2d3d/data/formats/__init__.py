"""One module for each FORMAT of a data set. Importing one registers it."""

from dw2d3d.data.formats import coco, kitti, lidar, sunrgbd, voc  # noqa: F401
