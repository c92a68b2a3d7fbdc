"""From frames to padded batches. A `DetectorSpec` names one of these pipelines."""

from dw2d3d.data.pipelines.base import Pipeline
from dw2d3d.data.pipelines.camera import CameraPipeline, LidarCameraPipeline
from dw2d3d.data.pipelines.depth import DepthCameraPipeline, DepthPipeline
from dw2d3d.data.pipelines.images import ImagePipeline
from dw2d3d.data.pipelines.lidar import LidarPipeline

__all__ = [
    "CameraPipeline",
    "DepthCameraPipeline",
    "DepthPipeline",
    "ImagePipeline",
    "LidarCameraPipeline",
    "LidarPipeline",
    "Pipeline",
]
