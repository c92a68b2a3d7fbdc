"""Models of the unlabelled things in a street, in any unit: each is stretched to its box."""

from __future__ import annotations

from random import Random

from dw2d3d.data.synth.solids import BALL, BOX, POST, Part, pick
from dw2d3d.data.synth.streets import materials
from dw2d3d.data.synth.streets.materials import BARK, GLASS, RUBBER, STEEL

_WHOLE = (-1.0, 1.0)


def building(rng: Random) -> list[Part]:
    """Bands of glass with piers in front, which take fewer parts than single windows."""
    wall, glass = pick(rng, materials.WALLS, 0.35), GLASS._replace(reflectance=0.12)
    floors, bays = rng.randint(2, 3), rng.randint(3, 5)
    parts = [Part(BOX, (0, bays), _WHOLE, (0, floors), wall)]
    for z in range(floors):
        parts.append(Part(BOX, (0.2, bays - 0.2), (-1.005, 1.005), (z + 0.35, z + 0.8), glass))
    for x in range(1, bays):
        parts.append(Part(BOX, (x - 0.2, x + 0.2), (-1.01, 1.01), (0, floors), wall))
    return parts


def tree(rng: Random) -> list[Part]:
    leaves = pick(rng, materials.LEAVES, 0.35)
    parts = [Part(POST, (-0.16, 0.16), (-0.16, 0.16), (0, 4), BARK)]
    for _ in range(3):
        x, y, z = rng.uniform(-0.7, 0.7), rng.uniform(-0.7, 0.7), rng.uniform(2.6, 3.8)
        parts.append(Part(BALL, (x - 1.2, x + 1.2), (y - 1.2, y + 1.2), (z, z + 2.2), leaves))
    return parts


def bush(rng: Random) -> list[Part]:
    leaves = pick(rng, materials.LEAVES, 0.35)
    return [Part(BALL, (x, x + 2), _WHOLE, (0, rng.uniform(0.7, 1)), leaves) for x in range(3)]


def signpost(rng: Random) -> list[Part]:
    plate = pick(rng, materials.SHIRTS, 0.7)
    return [
        Part(POST, (-0.8, 1), (-0.2, 0.2), (0, 1), STEEL),
        Part(BOX, (-1, -0.8), _WHOLE, (0.8, 1), plate),
    ]


def litter_bin(rng: Random) -> list[Part]:
    shape = rng.choice([BOX, POST])
    return [
        Part(shape, (-0.9, 0.9), (-0.9, 0.9), (0, 0.9), pick(rng, materials.PAINTS, 0.3)),
        Part(shape, _WHOLE, _WHOLE, (0.9, 1), RUBBER),
    ]


def road(rng: Random, lanes: list[float], kerb: float, length: float) -> list[Part]:
    """Flat ground about x = y = 0, in metres, with lanes centred at the given y."""
    asphalt, paving = pick(rng, materials.ASPHALTS, 0.22), pick(rng, materials.PAVINGS, 0.3)
    whole = (-1000.0, 1000.0)
    # Each layer lies a millimetre above the last.
    parts = [
        Part(BOX, whole, whole, (-1, -0.003), pick(rng, materials.VERGES, 0.3)),
        Part(BOX, whole, (-kerb - 2.5, kerb + 2.5), (-0.01, -0.002), paving),
        Part(BOX, whole, (-kerb, kerb), (-0.01, -0.001), asphalt),
    ]
    phase = rng.uniform(0, 7)
    for first, second in zip(lanes, lanes[1:]):
        y = (first + second) / 2
        for x in range(0, round(length), 7):
            dash = (x + phase, x + phase + 3)
            parts.append(Part(BOX, dash, (y - 0.07, y + 0.07), (-0.01, 0), materials.WHITE_PAINT))
    return parts
