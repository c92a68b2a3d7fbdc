"""Casting a grid of rays at solids, and shading what they hit."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from PIL import Image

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
    _trace(rays, hits, solids.shapes, frames, origins, _windows(rays, solids), solids.owners)
    _orient(rays, hits, solids.shapes, frames, origins)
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
    rays: Rays,
    hits: Hits,
    shapes: np.ndarray,
    frames: np.ndarray,
    origins: np.ndarray,
    windows: np.ndarray,
    owners: np.ndarray,
) -> None:
    """Fill in all of `hits` but the normals."""
    (_, left, up), (nearest, depths, _, silhouettes) = rays, hits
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
    rays: Rays, hits: Hits, shapes: np.ndarray, frames: np.ndarray, origins: np.ndarray
) -> None:
    """Fill in the normals of `hits`."""
    (_, left, up), (nearest, depths, normals, _) = rays, hits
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


def pinhole(
    origin: np.ndarray, size: tuple[int, int], focal_length: float, centre: tuple[float, float]
) -> Rays:
    """A ray through the middle of each of (H, W) pixels; `centre` is (u, v) from their corner."""
    (height, width), (u, v) = size, centre
    left = (u - 0.5 - np.arange(width)) / focal_length
    up = (v - 0.5 - np.arange(height)) / focal_length
    return Rays(origin, left, np.repeat(up[:, None], width, 1))


def shade(
    hits: Hits, colours: np.ndarray, source: np.ndarray, ambient: float, backdrop: np.ndarray
) -> Image.Image:
    """Matt surfaces, lit by one distant source and from all around, without shadows.

    Args:
        colours: (S, 3) of the solids, from 0 to 255 in full light.
        source: (3,) towards the light, and as long as it is strong.
        backdrop: (H, 3) or (1, 3), the colour in each row of the rays that meet nothing.
    """
    light = np.einsum("i,ihw->hw", source.astype(np.float32), hits.normals).clip(0)
    light += 0.15 * hits.normals[2] + ambient
    colours, backdrop = colours.astype(np.float32), backdrop.astype(np.float32)
    missed, bands = hits.solids < 0, []
    for band in range(3):
        values = colours[:, band].take(hits.solids) * light
        np.copyto(values, backdrop[:, band, None], where=missed)
        bands.append(Image.fromarray(values.clip(0, 255).astype(np.uint8)))
    return Image.merge("RGB", bands)


def outline(mask: np.ndarray) -> tuple[int, int, int, int]:
    """The x1, y1, x2, y2 that enclose the pixels of an (H, W) mask, which has some."""
    u, v = np.flatnonzero(mask.any(0)), np.flatnonzero(mask.any(1))
    return u[0], v[0], u[-1] + 1, v[-1] + 1
