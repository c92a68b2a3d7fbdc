"""What the things in a room are made of."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

from dw2d3d.data.synth.solids import Colour, Material, pick

METAL = Material((0.68, 0.69, 0.71), 0.4)
SCREEN = Material((0.07, 0.08, 0.1), 0.03)
DAYLIGHT = Material((1.2, 1.3, 1.4), 0.0)

_WHITE, _CREAM, _GREY = (0.9, 0.9, 0.88), (0.86, 0.8, 0.66), (0.5, 0.51, 0.53)

WOODS = [(0.72, 0.55, 0.35), (0.52, 0.33, 0.19), (0.33, 0.2, 0.14), (0.2, 0.19, 0.2), _WHITE]
FABRICS = [(0.62, 0.2, 0.18), (0.22, 0.33, 0.56), (0.28, 0.46, 0.34), (0.8, 0.62, 0.25), _GREY]
ENAMELS = [_WHITE, _WHITE, _CREAM, (0.7, 0.8, 0.86)]
WALLS = [_WHITE, _CREAM, (0.7, 0.77, 0.82), (0.72, 0.78, 0.66), (0.8, 0.68, 0.62)]
FLOORS = [(0.62, 0.47, 0.3), (0.42, 0.3, 0.22), (0.66, 0.62, 0.56), (0.33, 0.37, 0.45), _GREY]
LEAVES = [(0.2, 0.42, 0.18), (0.33, 0.5, 0.2)]
ANY = WOODS + FABRICS + ENAMELS


def finish(rng: Random, usual: Sequence[Colour]) -> Material:
    """Often one of the usual colours, but not so often that colour gives the class away."""
    return pick(rng, usual if rng.random() < 0.6 else ANY, 0.5)
