"""Models of cars, pedestrians and cyclists, in metres at about their usual size."""

from __future__ import annotations

from random import Random

from dw2d3d.data.synth.solids import BALL, BOX, POST, WHEEL, Material, Part, pick
from dw2d3d.data.synth.streets import materials
from dw2d3d.data.synth.streets.materials import GLASS, HEADLAMP, RUBBER, STEEL, TAIL_LAMP


def car(rng: Random) -> list[Part]:
    """A saloon or a hatchback, whose low bonnet and raked windscreen mark the front."""
    paint = pick(rng, materials.PAINTS, 0.25)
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
        Part(BOX, (-1.94, -1.9), (-0.26, 0.26), (0.48, 0.6), materials.WHITE_PAINT),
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
    shirt, trousers = pick(rng, materials.SHIRTS, 0.3), pick(rng, materials.TROUSERS, 0.25)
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
    return parts + _head(rng, 0.04, 1.48, pick(rng, materials.HAIRS, 0.2))


def cyclist(rng: Random) -> list[Part]:
    """A rider who leans towards the handlebar."""
    shirt, trousers = pick(rng, materials.SHIRTS, 0.3), pick(rng, materials.TROUSERS, 0.25)
    paint, tyre, tube = pick(rng, materials.PAINTS, 0.4), (-0.035, 0.035), (-0.045, 0.045)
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
        leg, arm = (
            (0.13 * side - 0.08, 0.13 * side + 0.08),
            (0.24 * side - 0.05, 0.24 * side + 0.05),
        )
        foot = 0.3 + side * pedal
        parts += [
            Part(POST, (-0.14, 0.0), leg, (foot, foot + 0.42), trousers, lean=0.16),
            Part(POST, (-0.04, 0.18), leg, (foot + 0.38, 0.98), trousers, lean=-0.32),
            Part(POST, (0.32, 0.46), arm, (1.05, 1.44), shirt, lean=-0.34),
        ]
    return parts + _head(rng, 0.12, 1.47, pick(rng, materials.SHIRTS, 0.4))


def _head(rng: Random, x: float, chin: float, hair: Material) -> list[Part]:
    skin = pick(rng, materials.SKINS, 0.3)
    return [
        Part(BALL, (x - 0.1, x + 0.12), (-0.095, 0.095), (chin - 0.02, chin + 0.24), skin),
        Part(BALL, (x - 0.13, x + 0.09), (-0.105, 0.105), (chin + 0.05, chin + 0.27), hair),
    ]
