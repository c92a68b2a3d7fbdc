"""Casting a grid of rays at solids."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from dw2d3d.data.synth.solids import SCENERY, Solids


class Rays(NamedTuple):
    """H × W rays from one point, each along (1, left, up)."""

    origin: np.ndarray  # (3,)
    left: np.ndarray  # (W,) falling
    up: np.ndarray  # (H, W) falling down each column


class Hits(NamedTuple):
    """What each ray meets first."""

    solids: np.ndarray  # (H, W) −1 for nothing
    depths: np.ndarray  # (H, W) along x; infinite for nothing
    normals: np.ndarray  # (3, H, W) outward; 0 for nothing
    silhouettes: np.ndarray  # (N, H, W) the rays that would meet each object if nothing hid it


def cast(rays: Rays, solids: Solids) -> Hits:
    """Find what the rays meet. Their origin must lie outside every solid."""
    grid = rays.up.shape
    hits = Hits(
        solids=np.full(grid, -1),
        depths=np.full(grid, np.inf),
        normals=np.zeros((3, *grid), np.float32),
        silhouettes=np.zeros((solids.owners.max() + 1, *grid), bool),
    )
    # Each solid is met in its own frame, where it is a plain shape about the origin.
    frames = np.linalg.inv(solids.axes)
    origins = np.einsum("sij,sj->si", frames, rays.origin - solids.centres)
    scene = (rays.left, rays.up, solids.shapes, frames, origins, hits.solids, hits.depths)
    _trace(*scene, _windows(rays, solids), solids.owners, hits.silhouettes)
    _orient(*scene, hits.normals)
    return hits


def _windows(rays: Rays, solids: Solids) -> np.ndarray:
    """(S, 4) top, bottom, first and last: the slice of the grid that may meet each solid."""
    radii = np.abs(solids.axes).sum(2)
    bounds = solids.centres - rays.origin + np.stack([-radii, radii])
    slopes = bounds[:, None, :, 1:] / bounds[None, :, :, :1].clip(1e-9)
    (rightmost, lowest), (leftmost, highest) = slopes.min((0, 1)).T, slopes.max((0, 1)).T
    edges = [
        np.searchsorted(-rays.up.min(1), -highest),
        np.searchsorted(-rays.up.max(1), -lowest, "right"),
        np.searchsorted(-rays.left, -leftmost),
        np.searchsorted(-rays.left, -rightmost, "right"),
    ]
    return np.stack(edges, 1)


@njit(cache=True, nogil=True, error_model="numpy")
def _trace(
    left: np.ndarray,
    up: np.ndarray,
    shapes: np.ndarray,
    frames: np.ndarray,
    origins: np.ndarray,
    nearest: np.ndarray,
    depths: np.ndarray,
    windows: np.ndarray,
    owners: np.ndarray,
    silhouettes: np.ndarray,
) -> None:
    for s in range(len(shapes)):
        m, owner = frames[s], owners[s]
        x, y, z = origins[s, 0], origins[s, 1], origins[s, 2]
        round_x, round_y, round_z = shapes[s, 0], shapes[s, 1], shapes[s, 2]
        c = round_x * x * x + round_y * y * y + round_z * z * z - 1
        for row in range(windows[s, 0], windows[s, 1]):
            for column in range(windows[s, 2], windows[s, 3]):
                dx = m[0, 0] + m[0, 1] * left[column] + m[0, 2] * up[row, column]
                dy = m[1, 0] + m[1, 1] * left[column] + m[1, 2] * up[row, column]
                dz = m[2, 0] + m[2, 1] * left[column] + m[2, 2] * up[row, column]
                # The ray is in the shape while it is within three slabs and one quadric.
                px, py, pz = 1 / dx, 1 / dy, 1 / dz
                enter = max(-x * px - abs(px), -y * py - abs(py), -z * pz - abs(pz))
                leave = min(-x * px + abs(px), -y * py + abs(py), -z * pz + abs(pz))
                a = round_x * dx * dx + round_y * dy * dy + round_z * dz * dz
                if a > 0:
                    b = round_x * x * dx + round_y * y * dy + round_z * z * dz
                    if b * b < a * c:
                        continue
                    root = math.sqrt(b * b - a * c)
                    enter, leave = max(enter, (-b - root) / a), min(leave, (root - b) / a)
                if 0 < enter <= leave:
                    if owner != SCENERY:
                        silhouettes[owner, row, column] = True
                    if enter < depths[row, column]:
                        nearest[row, column] = s
                        depths[row, column] = enter


@njit(cache=True, nogil=True, error_model="numpy")
def _orient(
    left: np.ndarray,
    up: np.ndarray,
    shapes: np.ndarray,
    frames: np.ndarray,
    origins: np.ndarray,
    nearest: np.ndarray,
    depths: np.ndarray,
    normals: np.ndarray,
) -> None:
    for row in range(len(up)):
        for column in range(len(left)):
            s = nearest[row, column]
            if s < 0:
                continue
            # The normal is the sum of the rounded axes, unless the point is on a flat face.
            x = y = z = 0.0
            for axis in range(3):
                mx, my, mz = frames[s, axis, 0], frames[s, axis, 1], frames[s, axis, 2]
                along = mx + my * left[column] + mz * up[row, column]
                point = origins[s, axis] + depths[row, column] * along
                if shapes[s, axis]:
                    x, y, z = x + point * mx, y + point * my, z + point * mz
                elif abs(point) > 1 - 1e-6:
                    x, y, z = point * mx, point * my, point * mz
                    break
            scale = 1 / math.sqrt(x * x + y * y + z * z)
            normals[0, row, column] = x * scale
            normals[1, row, column] = y * scale
            normals[2, row, column] = z * scale
