"""Settings that follow from the training data, where the LiDAR recipes have KITTI's."""

from dw2d3d.engine.deriving.settings import adopt_derived, derive_settings, training_classes
from dw2d3d.engine.scan_checks import check_scans as check_intensities

__all__ = ["adopt_derived", "check_intensities", "derive_settings", "training_classes"]
