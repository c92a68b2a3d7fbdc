"""Settings that follow from the training data, where the LiDAR recipes have KITTI's."""

from dw2d3d.modeling.lidar.deriving.settings import adopt_derived, derive_settings, training_classes

__all__ = ["adopt_derived", "derive_settings", "training_classes"]
