"""Models of the unlabelled things in a room, in any unit: each is stretched to its box."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

from dw2d3d.data.synth.rooms import materials
from dw2d3d.data.synth.rooms.materials import ANY, DAYLIGHT, ENAMELS, METAL, SCREEN, WOODS, finish
from dw2d3d.data.synth.solids import BALL, BOX, POST, Colour, Part, pick

_WHOLE = (-1.0, 1.0)


def lump(rng: Random) -> list[Part]:
    """A carton, a bin, a bag or a book."""
    return [Part(rng.choice([BOX, BOX, POST, BALL]), _WHOLE, _WHOLE, _WHOLE, finish(rng, ANY))]


def lamp(rng: Random) -> list[Part]:
    return [
        Part(POST, (-0.7, 0.7), (-0.7, 0.7), (0, 0.04), METAL),
        Part(POST, (-0.15, 0.15), (-0.15, 0.15), (0, 0.8), METAL),
        Part(POST, _WHOLE, _WHOLE, (rng.uniform(0.55, 0.8), 1), finish(rng, ENAMELS)),
    ]


def monitor(rng: Random) -> list[Part]:
    case = finish(rng, WOODS)
    return [
        Part(BOX, _WHOLE, (-0.4, 0.4), (0, 0.05), case),
        Part(BOX, (-0.6, -0.2), (-0.12, 0.12), (0, 0.6), case),
        Part(BOX, (-0.2, 0.2), _WHOLE, (0.25, 1), case),
        Part(BOX, (0.2, 0.25), (-0.92, 0.92), (0.3, 0.95), SCREEN),
    ]


def plant(rng: Random) -> list[Part]:
    leaves = pick(rng, materials.LEAVES, 0.3)
    parts = [Part(POST, (-0.6, 0.6), (-0.6, 0.6), (0, 1.2), finish(rng, ANY))]
    for z in (1, 1.6, 2.2):
        x, y = rng.uniform(-0.4, 0.4), rng.uniform(-0.4, 0.4)
        parts.append(Part(BALL, (x - 0.7, x + 0.7), (y - 0.7, y + 0.7), (z, z + 1.3), leaves))
    return parts


def basin(rng: Random) -> list[Part]:
    china = finish(rng, ENAMELS)
    return [
        Part(POST, (-0.9, 0), (-0.35, 0.35), (0, 0.8), china),
        Part(rng.choice([BOX, POST]), _WHOLE, _WHOLE, (0.74, 0.9), china),
        Part(BOX, (-0.85, -0.55), (-0.08, 0.08), (0.9, 1), METAL),
    ]


def slab(rng: Random, palette: Sequence[Colour]) -> list[Part]:
    return [Part(BOX, _WHOLE, _WHOLE, _WHOLE, pick(rng, palette, 0.5))]


def wall(rng: Random, length: float, height: float) -> list[Part]:
    """In metres, with a skirting board, doors, windows and pictures standing 2 cm out of it."""
    plaster, trim = pick(rng, materials.WALLS, 0.6), finish(rng, WOODS)
    parts = [
        Part(BOX, (-0.18, 0), (0, length), (0, height), plaster),
        Part(BOX, (0, 0.02), (0, length), (0, 0.09), trim),
    ]
    y = rng.uniform(0.2, 2)
    while (end := y + rng.uniform(0.7, 1.2)) < length:
        door, window = (0, 2.05, finish(rng, WOODS)), (0.95, 2.1, DAYLIGHT)
        low, high, inside = rng.choice([door, window, (1.2, 1.8, finish(rng, ANY))])
        parts.append(Part(BOX, (0, 0.015), (y, end), (low, high), trim))
        parts.append(
            Part(BOX, (0, 0.018), (y + 0.06, end - 0.06), (low + 0.06, high - 0.06), inside)
        )
        y = end + rng.uniform(0.5, 3)
    return parts
