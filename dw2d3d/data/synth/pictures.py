"""From what a camera's rays hit to pixels."""

from __future__ import annotations

import numpy as np
from PIL import Image

from dw2d3d.data.synth.rays import Hits, Rays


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
