"""A camera and a 64-beam LiDAR, placed as KITTI's are, with the LiDAR at the origin."""

from __future__ import annotations

import numpy as np
from PIL import Image

from dw2d3d.data.synth.rays import Hits, Rays, pinhole, shade
from dw2d3d.data.synth.solids import Solids
from dw2d3d.structures import Calibration

_WIDTH, _HEIGHT, _FOCAL_LENGTH, _CENTRE = 1242, 375, 721.0, (610.0, 173.0)
_POSITION = np.array([0.27, 0.0, -0.08])  # from the LiDAR
_AXES = np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]])
_CLEAR_SKY, _HAZE = np.array([0.3, 0.52, 0.9]), np.array([0.86, 0.89, 0.93])

RANGE_NOISE = 0.015  # the standard deviation, in metres
_RANGE = 120.0
_HALF_SWEEP = 45.0  # degrees; the camera sees 41
_ELEVATIONS = np.radians(np.r_[np.linspace(2, -8.33, 32), np.linspace(-8.83, -24.33, 32)])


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


class Lidar:
    """The forward quarter of a sweep that fires every `azimuth_step` degrees."""

    def __init__(self, azimuth_step: float) -> None:
        azimuths = np.radians(np.arange(_HALF_SWEEP, -_HALF_SWEEP, -azimuth_step))
        left, up = np.tan(azimuths), np.tan(_ELEVATIONS)[:, None] / np.cos(azimuths)
        self.rays = Rays(np.zeros(3), left, up)
        directions = np.stack(np.broadcast_arrays(1.0, left, up))
        self._range_per_depth = np.linalg.norm(directions, axis=0)
        self._directions = directions / self._range_per_depth

    def measure(
        self, hits: Hits, solids: Solids, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The returns from what `rays` hit.

        Returns:
            (P, 4) float32 x, y, z and reflectance, and (P,) the solid that each point is on.
        """
        ranges = hits.depths * self._range_per_depth
        facing = -(hits.normals * self._directions).sum(0)
        strength = solids.reflectances[hits.solids] * (0.7 + 0.3 * facing)
        # Glass and dark paint often send back too little.
        lost = rng.random(ranges.shape) < 0.04 + 0.7 * np.exp(-strength / 0.06)
        kept = (ranges < _RANGE) & ~lost
        noise = rng.normal(size=(2, kept.sum()))
        xyz = self._directions[:, kept] * (ranges[kept] + RANGE_NOISE * noise[0])
        reflectance = (strength[kept] + 0.04 * noise[1]).clip(0, 0.99).round(2)
        return np.c_[xyz.T, reflectance].astype(np.float32), hits.solids[kept]
