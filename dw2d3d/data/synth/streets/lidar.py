"""A 64-beam LiDAR like KITTI's, at the origin."""

from __future__ import annotations

import numpy as np

from dw2d3d.data.synth.rays import Hits, Rays
from dw2d3d.data.synth.solids import Solids

RANGE_NOISE = 0.015  # the standard deviation, in metres
_RANGE = 120.0
_HALF_SWEEP = 45.0  # degrees; the camera sees 41
_ELEVATIONS = np.radians(np.r_[np.linspace(2, -8.33, 32), np.linspace(-8.83, -24.33, 32)])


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
