"""Materials and models of the things in a street. Each model is stretched to fill its box.

Road users are in metres, at about their usual size. The unlabelled scenery is in any unit.
"""

from __future__ import annotations

from random import Random

from dw2d3d.data.synth.solids import BALL, BOX, POST, WHEEL, Material, Part, pick

GLASS = Material((0.13, 0.19, 0.25), 0.05)
RUBBER = Material((0.06, 0.06, 0.07), 0.08)
STEEL = Material((0.6, 0.61, 0.63), 0.45)
HEADLAMP = Material((1.0, 0.98, 0.8), 0.8)
TAIL_LAMP = Material((0.95, 0.08, 0.05), 0.8)
WHITE_PAINT = Material((0.88, 0.88, 0.85), 0.65)
BARK = Material((0.3, 0.22, 0.15), 0.3)

_DARK, _GREY, _WHITE = (0.14, 0.14, 0.16), (0.55, 0.56, 0.58), (0.88, 0.88, 0.87)
_RED, _BLUE, _GREEN = (0.68, 0.13, 0.12), (0.15, 0.28, 0.62), (0.16, 0.42, 0.28)
_YELLOW = (0.86, 0.68, 0.16)

PAINTS = [_DARK, _GREY, _GREY, _WHITE, _WHITE, _RED, _BLUE, _BLUE, _GREEN, _YELLOW]
SHIRTS = [_DARK, _WHITE, _RED, _BLUE, _GREEN, _YELLOW, (0.55, 0.25, 0.55), (0.9, 0.42, 0.15)]
TROUSERS = [_DARK, (0.16, 0.22, 0.4), (0.5, 0.43, 0.3), (0.3, 0.3, 0.32)]
SKINS = [(0.93, 0.75, 0.63), (0.76, 0.55, 0.4), (0.45, 0.3, 0.21)]
HAIRS = [_DARK, (0.3, 0.19, 0.1), (0.72, 0.6, 0.35)]
WALLS = [(0.82, 0.76, 0.62), (0.62, 0.36, 0.28), (0.8, 0.8, 0.78), (0.55, 0.57, 0.6)]
LEAVES = [(0.2, 0.38, 0.15), (0.33, 0.46, 0.18), (0.16, 0.3, 0.18), (0.5, 0.42, 0.16)]
ASPHALTS = [(0.3, 0.3, 0.32), (0.38, 0.38, 0.38), (0.44, 0.43, 0.42)]
PAVINGS = [(0.58, 0.56, 0.53), (0.56, 0.48, 0.43)]
VERGES = [(0.3, 0.43, 0.2), (0.42, 0.45, 0.26), (0.5, 0.48, 0.44)]

_WHOLE = (-1.0, 1.0)


def car(rng: Random) -> list[Part]:
    """A saloon or a hatchback, whose low bonnet and raked windscreen mark the front."""
    paint = pick(rng, PAINTS, 0.25)
    waist, screen = rng.uniform(0.88, 1.0), rng.uniform(0.8, 1.1)
    back, rake = rng.choice([(-1.4, 0.45), (-1.88, 0.3)])
    body, cabin, windows = (-0.8, 0.8), (-0.7, 0.7), (waist, 1.45)
    parts = [
        Part(BOX, (-1.92, screen), body, (0.24, waist), paint),
        Part(BOX, (screen - 0.3, 1.92), body, (0.24, waist - 0.1), paint, lean=-0.1),
        Part(BOX, (-0.3, screen), cabin, windows, GLASS, lean=-0.65),
        Part(BOX, (back, -0.2), cabin, windows, GLASS, lean=rake),
        Part(BOX, (-0.4, -0.28), (-0.71, 0.71), windows, paint),
        Part(BOX, (back + rake, screen - 0.65), (-0.71, 0.71), (1.44, 1.5), paint),
        Part(BOX, (1.8, 1.93), (-0.36, 0.36), (0.4, 0.68), RUBBER),
        Part(BOX, (-1.94, -1.9), (-0.26, 0.26), (0.48, 0.6), WHITE_PAINT),
    ]
    for side in [(-0.76, -0.44), (0.44, 0.76)]:
        parts.append(Part(BOX, (1.8, 1.92), side, (0.56, 0.72), HEADLAMP))
        parts.append(Part(BOX, (-1.94, -1.9), side, (0.66, 0.84), TAIL_LAMP))
    for x in (-1.2, 1.2):
        parts.append(Part(WHEEL, (x - 0.17, x + 0.17), (-0.82, 0.82), (0.15, 0.49), STEEL))
        for side in [(-0.81, -0.6), (0.6, 0.81)]:
            parts.append(Part(WHEEL, (x - 0.32, x + 0.32), side, (0, 0.64), RUBBER))
    return parts


def pedestrian(rng: Random) -> list[Part]:
    """Someone in mid-stride."""
    shirt, trousers = pick(rng, SHIRTS, 0.3), pick(rng, TROUSERS, 0.25)
    stride = rng.choice([-1, 1]) * rng.uniform(0.2, 0.32)
    parts = [Part(POST, (-0.15, 0.13), (-0.22, 0.22), (0.84, 1.48), shirt, lean=0.04)]
    for side in (-1, 1):
        foot, hand, hip, shoulder = side * stride, -0.7 * side * stride, 0.1 * side, 0.26 * side
        leg, arm = (hip - 0.09, hip + 0.09), (shoulder - 0.055, shoulder + 0.055)
        parts += [
            Part(POST, (foot - 0.09, foot + 0.09), leg, (0.07, 0.88), trousers, lean=-foot),
            Part(BOX, (foot - 0.09, foot + 0.17), leg, (0, 0.08), RUBBER),
            Part(POST, (hand - 0.06, hand + 0.06), arm, (0.82, 1.44), shirt, lean=-hand),
        ]
    return parts + _head(rng, 0.04, 1.48, pick(rng, HAIRS, 0.2))


def cyclist(rng: Random) -> list[Part]:
    """A rider who leans towards the handlebar."""
    shirt, trousers = pick(rng, SHIRTS, 0.3), pick(rng, TROUSERS, 0.25)
    paint, tyre, tube = pick(rng, PAINTS, 0.4), (-0.035, 0.035), (-0.045, 0.045)
    parts = [
        Part(WHEEL, (-0.88, -0.2), tyre, (0, 0.68), RUBBER),
        Part(WHEEL, (0.2, 0.88), tyre, (0, 0.68), RUBBER),
        Part(WHEEL, (-0.8, -0.28), (-0.04, 0.04), (0.08, 0.6), STEEL),
        Part(WHEEL, (0.28, 0.8), (-0.04, 0.04), (0.08, 0.6), STEEL),
        Part(BOX, (0.5, 0.58), tube, (0.34, 1.04), paint, lean=-0.16),
        Part(BOX, (-0.58, -0.5), tube, (0.34, 0.9), paint, lean=0.28),
        Part(BOX, (-0.3, 0.42), tube, (0.76, 0.83), paint),
        Part(BOX, (0.36, 0.42), (-0.3, 0.3), (1.02, 1.07), RUBBER),
        Part(POST, (-0.42, -0.1), (-0.2, 0.2), (0.92, 1.48), shirt, lean=0.3),
    ]
    pedal = rng.uniform(-0.14, 0.14)
    for side in (-1, 1):
        hip, shoulder = 0.13 * side, 0.24 * side
        leg, arm = (hip - 0.08, hip + 0.08), (shoulder - 0.05, shoulder + 0.05)
        foot = 0.3 + side * pedal
        parts += [
            Part(POST, (-0.14, 0.0), leg, (foot, foot + 0.42), trousers, lean=0.16),
            Part(POST, (-0.04, 0.18), leg, (foot + 0.38, 0.98), trousers, lean=-0.32),
            Part(POST, (0.32, 0.46), arm, (1.05, 1.44), shirt, lean=-0.34),
        ]
    return parts + _head(rng, 0.12, 1.47, pick(rng, SHIRTS, 0.4))


def _head(rng: Random, x: float, chin: float, hair: Material) -> list[Part]:
    skin = pick(rng, SKINS, 0.3)
    return [
        Part(BALL, (x - 0.1, x + 0.12), (-0.095, 0.095), (chin - 0.02, chin + 0.24), skin),
        Part(BALL, (x - 0.13, x + 0.09), (-0.105, 0.105), (chin + 0.05, chin + 0.27), hair),
    ]


def building(rng: Random) -> list[Part]:
    """Bands of glass with piers in front, which take fewer parts than single windows."""
    wall, glass = pick(rng, WALLS, 0.35), GLASS._replace(reflectance=0.12)
    floors, bays = rng.randint(2, 3), rng.randint(3, 5)
    parts = [Part(BOX, (0, bays), _WHOLE, (0, floors), wall)]
    for z in range(floors):
        parts.append(Part(BOX, (0.2, bays - 0.2), (-1.005, 1.005), (z + 0.35, z + 0.8), glass))
    for x in range(1, bays):
        parts.append(Part(BOX, (x - 0.2, x + 0.2), (-1.01, 1.01), (0, floors), wall))
    return parts


def tree(rng: Random) -> list[Part]:
    leaves = pick(rng, LEAVES, 0.35)
    parts = [Part(POST, (-0.16, 0.16), (-0.16, 0.16), (0, 4), BARK)]
    for _ in range(3):
        x, y, z = rng.uniform(-0.7, 0.7), rng.uniform(-0.7, 0.7), rng.uniform(2.6, 3.8)
        parts.append(Part(BALL, (x - 1.2, x + 1.2), (y - 1.2, y + 1.2), (z, z + 2.2), leaves))
    return parts


def bush(rng: Random) -> list[Part]:
    leaves = pick(rng, LEAVES, 0.35)
    return [Part(BALL, (x, x + 2), _WHOLE, (0, rng.uniform(0.7, 1)), leaves) for x in range(3)]


def signpost(rng: Random) -> list[Part]:
    plate = pick(rng, SHIRTS, 0.7)
    return [
        Part(POST, (-0.8, 1), (-0.2, 0.2), (0, 1), STEEL),
        Part(BOX, (-1, -0.8), _WHOLE, (0.8, 1), plate),
    ]


def litter_bin(rng: Random) -> list[Part]:
    shape = rng.choice([BOX, POST])
    return [
        Part(shape, (-0.9, 0.9), (-0.9, 0.9), (0, 0.9), pick(rng, PAINTS, 0.3)),
        Part(shape, _WHOLE, _WHOLE, (0.9, 1), RUBBER),
    ]


def road(rng: Random, lanes: list[float], kerb: float, length: float) -> list[Part]:
    """Flat ground about x = y = 0, in metres, with lanes centred at the given y."""
    asphalt, paving = pick(rng, ASPHALTS, 0.22), pick(rng, PAVINGS, 0.3)
    whole = (-1000.0, 1000.0)
    # Each layer lies a millimetre above the last.
    parts = [
        Part(BOX, whole, whole, (-1, -0.003), pick(rng, VERGES, 0.3)),
        Part(BOX, whole, (-kerb - 2.5, kerb + 2.5), (-0.01, -0.002), paving),
        Part(BOX, whole, (-kerb, kerb), (-0.01, -0.001), asphalt),
    ]
    phase = rng.uniform(0, 7)
    for first, second in zip(lanes, lanes[1:]):
        y = (first + second) / 2
        for x in range(0, round(length), 7):
            dash = (x + phase, x + phase + 3)
            parts.append(Part(BOX, dash, (y - 0.07, y + 0.07), (-0.01, 0), WHITE_PAINT))
    return parts
