"""A hand-held depth camera at the origin, with the view of SUN RGB-D's Kinect v2."""

from __future__ import annotations

import math
from random import Random

import numpy as np
from PIL import Image

from dw2d3d.data.formats.sunrgbd.camera import PIXEL_SHIFT
from dw2d3d.data.synth.rays import Hits, cast, pinhole, shade
from dw2d3d.data.synth.solids import Solids, about

_WIDTH, _HEIGHT, _FOCAL_LENGTH = 730, 530, 529.5
_RANGE = 8.0
_RAY_AXES = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])  # forward, left, up → right, forward, up
_HOLE_GRID = (24, 32)


def random_tilt(rng: Random) -> np.ndarray:
    """(3, 3) from the camera's right, forward and up to the upright frame."""
    pitch, roll = math.radians(rng.uniform(8, 26)), math.radians(about(rng, 0, 3))
    cos, sin = math.cos(pitch), math.sin(pitch)
    down = np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]])
    cos, sin = math.cos(roll), math.sin(roll)
    return down @ np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])


class DepthCamera:
    """Colour and depth on one grid, `width` pixels wide."""

    def __init__(self, width: int) -> None:
        height, focal_length = round(_HEIGHT * width / _WIDTH), _FOCAL_LENGTH * width / _WIDTH
        u, v = width / 2, height / 2
        self._rays = pinhole(np.zeros(3), (height, width), focal_length, (u, v))
        u, v = u + PIXEL_SHIFT, v + PIXEL_SHIFT
        self.intrinsics = np.array([[focal_length, 0, u], [0, focal_length, v], [0, 0, 1]])
        directions = np.stack(np.broadcast_arrays(1.0, self._rays.left, self._rays.up))
        self._directions = directions.astype(np.float32)

    def look(self, solids: Solids, tilt: np.ndarray) -> Hits:
        """What each pixel sees of solids in the upright frame."""
        rotation = tilt @ _RAY_AXES
        rotated = solids._replace(centres=solids.centres @ rotation, axes=rotation.T @ solids.axes)
        return cast(self._rays, rotated)

    def shade(self, hits: Hits, solids: Solids, rng: np.random.Generator) -> Image.Image:
        """The picture, lit from above and behind the camera, dimmer far off, and grainy."""
        exposure = 255 * rng.uniform(0.85, 1.15) * rng.uniform(0.93, 1.07, 3)
        source = rng.uniform((-0.35, -0.35, 0.15), (-0.1, 0.35, 0.4))
        image = shade(hits, solids.colours * exposure, source, 0.7, np.zeros((1, 3)))
        grain = rng.uniform(-0.03, 0.03, hits.depths.shape)
        gain = 1.1 - 0.05 * hits.depths.clip(0, _RANGE) + grain
        pixels = np.asarray(image) * gain.astype(np.float32)[..., None]
        return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))

    def measure(
        self, hits: Hits, solids: Solids, tilt: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """(P, 3) float32 points in the upright frame, and the (H, W) mask of their pixels."""
        facing = -(hits.normals * self._directions).sum(0)
        strength = solids.reflectances.take(hits.solids) * facing
        # Windows, screens and surfaces seen edge-on send back too little; other holes are random.
        holes = Image.fromarray(rng.random(_HOLE_GRID, np.float32))
        holes = holes.resize(facing.shape[::-1], Image.Resampling.BILINEAR)
        kept = (strength > rng.exponential(0.02, facing.shape)) & (np.asarray(holes) > 0.15)
        kept &= hits.depths < _RANGE
        depths = hits.depths[kept].astype(np.float32)
        depths += (0.002 + 0.0012 * depths**2) * rng.standard_normal(len(depths), np.float32)
        directions = self._directions.reshape(3, -1).compress(kept.ravel(), 1)
        return ((tilt @ _RAY_AXES).astype(np.float32) @ (directions * depths)).T, kept
