"""Things that stand together. A group faces +x, and its floor is at z = 0."""

from __future__ import annotations

import math
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from dw2d3d.data.synth.rooms import models
from dw2d3d.data.synth.solids import Part, about

MARGIN = 0.015  # between a model and the sides and top of its box, to keep noisy points inside
_SPREAD = 0.17  # the standard deviation of each size, as a share of its mean


class Kind(NamedTuple):
    model: Callable[[Random], list[Part]]
    size: tuple[float, float, float]  # the mean l, w, h


OBJECTS = {
    "bed": Kind(models.bed, (2.11, 1.62, 0.93)),
    "table": Kind(models.table, (0.79, 1.28, 0.72)),
    "sofa": Kind(models.sofa, (0.92, 1.87, 0.85)),
    "chair": Kind(models.chair, (0.59, 0.55, 0.83)),
    "toilet": Kind(models.toilet, (0.7, 0.45, 0.76)),
    "desk": Kind(models.desk, (0.7, 1.35, 0.74)),
    "dresser": Kind(models.dresser, (0.53, 1.0, 1.17)),
    "night_stand": Kind(models.night_stand, (0.5, 0.63, 0.68)),
    "bookshelf": Kind(models.bookshelf, (0.4, 1.07, 1.69)),
    "bathtub": Kind(models.bathtub, (0.77, 1.4, 0.47)),
}
KINDS = {
    **OBJECTS,
    # Real rooms are full of furniture that looks like a class, and is none.
    "armchair": Kind(models.sofa, (0.85, 0.95, 0.85)),
    "bench": Kind(models.table, (0.5, 1.1, 0.5)),
    "cabinet": Kind(models.dresser, (0.5, 0.85, 0.88)),
    "rack": Kind(models.bookshelf, (0.38, 0.85, 1.15)),
    "basin": Kind(models.basin, (0.45, 0.55, 0.92)),
    "carton": Kind(models.lump, (0.36, 0.4, 0.38)),
    "plant": Kind(models.plant, (0.5, 0.5, 1.0)),
    "floor lamp": Kind(models.lamp, (0.38, 0.38, 1.55)),
    "lamp": Kind(models.lamp, (0.27, 0.27, 0.45)),
    "monitor": Kind(models.monitor, (0.2, 0.52, 0.42)),
    "ornament": Kind(models.lump, (0.2, 0.24, 0.16)),
}
_SEATED = {"desk": [1], "table": [1, -1]}  # where a chair may be: in front (1) or behind (−1)
_ON_TOP = {
    "table": ["ornament"],
    "desk": ["monitor", "monitor", "lamp", "ornament"],
    "dresser": ["lamp", "ornament"],
    "night_stand": ["lamp", "lamp", "ornament"],
}


class Piece(NamedTuple):
    """The box of a thing that has no model yet."""

    name: str
    length: float
    width: float
    height: float
    x: float = 0.0
    y: float = 0.0
    z: float = 0.0  # of its underside
    yaw: float = 0.0

    def moved(self, x: float, y: float, yaw: float = 0.0) -> Piece:
        """Rotated about the origin, and then shifted."""
        cos, sin = math.cos(yaw), math.sin(yaw)
        x, y = x + cos * self.x - sin * self.y, y + sin * self.x + cos * self.y
        return Piece(*self[:4], x, y, self.z, self.yaw + yaw)

    def reach(self) -> tuple[float, float]:
        """How far it extends from its centre along x and y."""
        cos, sin = abs(math.cos(self.yaw)) / 2, abs(math.sin(self.yaw)) / 2
        return cos * self.length + sin * self.width, sin * self.length + cos * self.width


def random_group(rng: Random, name: str) -> list[Piece]:
    """The named thing, at the origin, with what usually stands by it and on it."""
    main = _piece(rng, name)
    pieces = [main]
    if name in ("bed", "sofa"):
        for side in (-1, 1):
            if rng.random() < (0.6 if name == "bed" else 0.12):
                stand = _piece(rng, "night_stand")
                y = side * ((main.width + stand.width) / 2 + rng.uniform(0.03, 0.2))
                pieces.append(stand.moved((stand.length - main.length) / 2, y))
    for side in _SEATED.get(name, []):
        if rng.random() < 0.65:
            chair = _piece(rng, "chair").moved(0, 0, math.pi * (side > 0) + rng.gauss(0, 0.4))
            x = side * (main.length / 2 + chair.reach()[0] + rng.uniform(0.01, 0.15))
            pieces.append(chair.moved(x, rng.uniform(-0.35, 0.35) * main.width))
    bearers = [piece for piece in pieces if piece.name in _ON_TOP and rng.random() < 0.55]
    return pieces + [_on_top(rng, piece) for piece in bearers]


def _piece(rng: Random, name: str) -> Piece:
    length, width, height = (about(rng, mean, _SPREAD * mean) for mean in KINDS[name].size)
    return Piece(name, length, width, height)


def _on_top(rng: Random, base: Piece) -> Piece:
    thing = _piece(rng, rng.choice(_ON_TOP[base.name]))
    x = rng.uniform(-0.3, 0.1) * (base.length - thing.length)
    y = rng.uniform(-0.3, 0.3) * (base.width - thing.width)
    return thing._replace(z=base.height - MARGIN).moved(base.x + x, base.y + y)
