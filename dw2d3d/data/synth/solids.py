"""Boxes, cylinders and balls, and how a model made of them is put into a scene."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np

Span = tuple[float, float]
Colour = Sequence[float]  # red, green and blue, from 0 to 1

# A shape is the cube |x|, |y|, |z| ≤ 1, rounded off along the axes marked 1.
BOX, POST, WHEEL, BALL = (0, 0, 0), (1, 1, 0), (1, 0, 1), (1, 1, 1)
SCENERY = -1


class Material(NamedTuple):
    colour: Colour
    reflectance: float


class Part(NamedTuple):
    """A shape that fills three spans of a model, whose front is +x."""

    shape: tuple[int, int, int]
    x: Span
    y: Span
    z: Span
    material: Material
    lean: float = 0.0  # how far the top of a BOX or POST lies ahead of `x`, the span of its foot


class Solids(NamedTuple):
    """S shapes in a scene. Point p of a shape lies at centre + axes · p."""

    shapes: np.ndarray  # (S, 3)
    centres: np.ndarray  # (S, 3)
    axes: np.ndarray  # (S, 3, 3)
    colours: np.ndarray  # (S, 3)
    reflectances: np.ndarray  # (S,)
    owners: np.ndarray  # (S,) the number of the object that it belongs to, or SCENERY


class Scene(NamedTuple):
    """Solids, some of which make up N objects."""

    solids: Solids
    names: list[str]
    boxes: np.ndarray  # (N, 7)


def pick(rng: Random, palette: Sequence[Colour], reflectance: float) -> Material:
    """A material near one of the palette's colours and near the reflectance."""
    brightness = rng.uniform(0.85, 1.12)
    colour = [value * brightness + rng.uniform(-0.02, 0.02) for value in rng.choice(palette)]
    return Material(colour, reflectance * rng.uniform(0.6, 1.4))


def about(rng: Random, mean: float, spread: float) -> float:
    """A normal variate, held within two standard deviations."""
    return mean + spread * min(max(rng.gauss(0, 1), -2), 2)


def assemble(models: Sequence[Sequence[Part]], boxes: np.ndarray, owners: np.ndarray) -> Solids:
    """Stretch each of M models to fill its one of (M, 7) boxes, so that the boxes are tight."""
    table = np.array(
        [
            (*shape, *x, *y, *z, *colour, reflectance, lean)
            for model in models
            for shape, x, y, z, (colour, reflectance), lean in model
        ]
    )
    low, high, lean = table[:, 3:9:2], table[:, 4:9:2], table[:, 13]
    centres, axes = (low + high) / 2, np.eye(3) * (high - low)[:, None] / 2
    centres[:, 0] += lean / 2
    axes[:, 0, 2] = lean / 2

    counts = [len(model) for model in models]
    first, model = np.cumsum(counts) - counts, np.repeat(np.arange(len(models)), counts)
    radii = np.abs(axes).sum(2)
    low = np.minimum.reduceat(centres - radii, first)
    high = np.maximum.reduceat(centres + radii, first)
    stretch = (rotations(boxes[:, 6]) * (boxes[:, 3:6] / (high - low))[:, None])[model]
    offsets = np.einsum("sij,sj->si", stretch, centres - (low + high)[model] / 2)
    return Solids(
        shapes=table[:, :3].copy(),
        centres=boxes[model, :3] + offsets,
        axes=stretch @ axes,
        colours=table[:, 9:12],
        reflectances=table[:, 12],
        owners=owners[model],
    )


def rotations(yaw: np.ndarray) -> np.ndarray:
    """(N,) angles → (N, 3, 3) rotations about z."""
    cos, sin, zero = np.cos(yaw), np.sin(yaw), np.zeros_like(yaw)
    return np.stack([cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1], 1).reshape(-1, 3, 3)
