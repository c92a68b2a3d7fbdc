"""Bilinear resizing with OpenCV's rounding, which gives imported weights the pixels they know."""

from __future__ import annotations

import numpy as np

_ONE = 2**11


def fixed_point_resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """(H, W, 3) uint8 → (height, width, 3). Unlike Pillow, it does not blur when it shrinks."""
    pixels = image.astype(np.int32)
    wide = sum(pixels[:, x] * share[:, None] for x, share in _taps(image.shape[1], width))
    coarse = np.asarray(wide) >> 4
    both = sum(coarse[y] * share[:, None, None] >> 16 for y, share in _taps(len(image), height))
    return np.asarray(both + 2 >> 2, np.uint8)


def _taps(before: int, after: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The old pixel on either side of each new one, and its share of _ONE."""
    place = ((np.arange(after) + 0.5) * (before / after) - 0.5).astype(np.float32)
    first = np.floor(place)
    share = ((place - first) * _ONE).round().astype(np.int32)
    sides = [(first + step).clip(0, before - 1).astype(np.int64) for step in (0, 1)]
    return list(zip(sides, (_ONE - share, share)))
