"""A camera placed as KITTI's is, and the light that it sees by."""

from __future__ import annotations

import numpy as np
from PIL import Image

from dw2d3d.data.synth.pictures import pinhole, shade
from dw2d3d.data.synth.rays import Hits
from dw2d3d.data.synth.solids import Solids
from dw2d3d.structures import Calibration

_WIDTH, _HEIGHT, _FOCAL_LENGTH, _CENTRE = 1242, 375, 721.0, (610.0, 173.0)
_POSITION = np.array([0.27, 0.0, -0.08])  # from the LiDAR
_AXES = np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]])
_CLEAR_SKY, _HAZE = np.array([0.3, 0.52, 0.9]), np.array([0.86, 0.89, 0.93])


class Camera:
    """KITTI's view, scaled to an image `width` pixels wide."""

    def __init__(self, width: int) -> None:
        scale = width / _WIDTH
        height, focal_length = round(_HEIGHT * scale), _FOCAL_LENGTH * scale
        u, v = np.multiply(_CENTRE, scale)
        self.image_size = (height, width)
        self.calibration = Calibration(
            lidar_to_camera=np.c_[_AXES, -_AXES @ _POSITION],
            projection=np.array([[focal_length, 0, u, 0], [0, focal_length, v, 0], [0, 0, 1, 0]]),
        )
        self.rays = pinhole(_POSITION, self.image_size, focal_length, (u, v))

    def shade(self, hits: Hits, solids: Solids, rng: np.random.Generator) -> Image.Image:
        """The picture of what `rays` hit, in random weather. No noise, which would slow PNG."""
        cloud, bearing, elevation = rng.uniform((0, -np.pi, 0.4), (1, np.pi, 1.2))
        exposure = 255 * rng.uniform(0.8, 1.15) * rng.uniform(0.96, 1.04, 3)
        sun = np.array([np.cos(bearing), np.sin(bearing), np.tan(elevation)]) * np.cos(elevation)
        blue = (1 - cloud) * (0.2 + 3.3 * self.rays.up[:, :1]).clip(0, 1)
        sky = (_HAZE + blue * (_CLEAR_SKY - _HAZE)) * exposure
        ambient = float(0.55 + 0.15 * cloud)
        return shade(hits, solids.colours * exposure, sun * (0.6 - 0.4 * cloud), ambient, sky)
