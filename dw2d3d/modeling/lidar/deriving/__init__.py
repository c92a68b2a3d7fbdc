"""Settings that follow from the training scans, where the recipes have KITTI's."""

from dw2d3d.modeling.lidar.deriving.anchors import AnchorDerivation
from dw2d3d.modeling.lidar.deriving.grid import Grid
from dw2d3d.modeling.lidar.deriving.settings import ScanDerivation

__all__ = ["AnchorDerivation", "Grid", "ScanDerivation"]
