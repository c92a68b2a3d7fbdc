"""Materials and models of the things in a room. Each model is stretched to fill its box.

SUN RGB-D's ten classes are in metres, with backs at x = 0. The unlabelled scenery is in any unit.
"""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

from dw2d3d.data.synth.solids import BALL, BOX, POST, Colour, Material, Part, Span, pick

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

_WHOLE = (-1.0, 1.0)


def finish(rng: Random, usual: Sequence[Colour]) -> Material:
    """Often one of the usual colours, but not so often that colour gives the class away."""
    return pick(rng, usual if rng.random() < 0.6 else ANY, 0.5)


def bed(rng: Random) -> list[Part]:
    frame, sheet, cover = finish(rng, WOODS), finish(rng, ENAMELS), finish(rng, FABRICS)
    top, whole = rng.uniform(0.48, 0.62), (-0.8, 0.8)
    parts = [
        Part(BOX, (0, 0.08), whole, (0, 0.93), frame),
        Part(BOX, (0, 2.06), (-0.78, 0.78), (0.1, 0.3), frame),
        Part(BOX, (2.04, 2.1), whole, (0, rng.choice([0.3, top + 0.06])), frame),
        Part(BOX, (0.08, 2.02), (-0.76, 0.76), (0.3, top), sheet),
        Part(BOX, (rng.uniform(0.6, 1.2), 2.04), whole, (0.26, top + 0.03), cover),
    ]
    return parts + _paired(Part(BALL, (0.08, 0.56), (0.04, 0.74), (top - 0.05, top + 0.18), sheet))


def table(rng: Random) -> list[Part]:
    """On four legs or on a pedestal, and open on every side."""
    wood = finish(rng, WOODS)
    if rng.random() < 0.7:
        top = Part(BOX, (0, 0.8), (-0.64, 0.64), (rng.uniform(0.63, 0.68), 0.72), wood)
        return [top, *_legs((0.03, 0.77), 0.6, 0.68, rng.uniform(0.05, 0.08), wood)]
    return [
        Part(rng.choice([BOX, POST]), (0, 0.8), (-0.64, 0.64), (0.67, 0.72), wood),
        Part(POST, (0.33, 0.47), (-0.09, 0.09), (0, 0.67), wood),
        Part(POST, (0.15, 0.65), (-0.32, 0.32), (0, 0.04), wood),
    ]


def sofa(rng: Random) -> list[Part]:
    cloth, seats, inner = finish(rng, FABRICS), rng.randint(2, 3), rng.uniform(0.68, 0.79)
    cushion = rng.choice([cloth, finish(rng, FABRICS)])
    parts = [
        Part(BOX, (0, 0.88), (-0.9, 0.9), (0, 0.3), cloth),
        Part(BOX, (0, 0.18), (-0.9, 0.9), (0.3, 0.78), cloth),
        *_paired(Part(BOX, (0, 0.9), (inner, 0.93), (0, rng.uniform(0.55, 0.68)), cloth)),
    ]
    for y in _divided((-inner, inner), seats, 0.015):
        parts.append(Part(BOX, (0.2, 0.92), y, (0.3, 0.44), cushion))
        parts.append(Part(BOX, (0.22, 0.4), y, (0.44, 0.85), cushion, lean=-0.12))
    return parts


def chair(rng: Random) -> list[Part]:
    """On four legs or on a swivel, and sometimes with arms."""
    frame, pad = finish(rng, WOODS), finish(rng, FABRICS)
    parts = [
        Part(BOX, (0.08, 0.58), (-0.26, 0.26), (0.39, 0.46), pad),
        Part(BOX, (0.07, 0.13), (-0.25, 0.25), (rng.uniform(0.46, 0.6), 0.83), pad, lean=-0.07),
        *_paired(Part(BOX, (0.07, 0.12), (0.2, 0.25), (0.4, 0.62), frame)),
    ]
    if rng.random() < 0.3:
        parts += _paired(Part(BOX, (0.08, 0.48), (0.24, 0.29), (0.58, 0.63), frame))
    if rng.random() < 0.7:
        return parts + _legs((0.08, 0.57), 0.25, 0.4, 0.05, frame)
    return [
        *parts,
        Part(POST, (0.29, 0.37), (-0.04, 0.04), (0, 0.4), METAL),
        Part(BOX, (0.06, 0.59), (-0.03, 0.03), (0, 0.06), frame),
        Part(BOX, (0.3, 0.36), (-0.27, 0.27), (0, 0.06), frame),
    ]


def toilet(rng: Random) -> list[Part]:
    china, lid, tank = finish(rng, ENAMELS), finish(rng, ENAMELS), rng.uniform(0.17, 0.23)
    return [
        Part(BOX, (0, tank), (-0.21, 0.21), (0.36, 0.72), china),
        Part(BOX, (0, tank + 0.015), (-0.225, 0.225), (0.72, 0.76), lid),
        Part(POST, (0.06, 0.56), (-0.12, 0.12), (0, 0.36), china),
        Part(BALL, (0.16, 0.69), (-0.185, 0.185), (0.14, 0.44), china),
        Part(POST, (0.17, 0.7), (-0.19, 0.19), (0.34, 0.4), china),
        Part(POST, (0.19, 0.7), (-0.195, 0.195), (0.4, 0.445), lid),
    ]


def desk(rng: Random) -> list[Part]:
    """Closed at the back and the ends, with drawers beside the space for knees."""
    wood, fronts, inner = finish(rng, WOODS), finish(rng, WOODS), rng.uniform(0.2, 0.32)
    parts = [
        Part(BOX, (0, 0.7), (-0.67, 0.67), (0.69, 0.74), wood),
        Part(BOX, (0.02, 0.05), (-0.65, 0.65), (rng.uniform(0, 0.3), 0.69), wood),
        *_paired(Part(BOX, (0.02, 0.66), (0.61, 0.65), (0, 0.69), wood)),
    ]
    for y in rng.sample([(-0.63, -inner), (inner, 0.63)], rng.choice([1, 1, 2])):
        parts += _drawers(0.65, y, (0, 0.69), 3, wood, fronts)
    return parts


def dresser(rng: Random) -> list[Part]:
    wood, fronts, rows = finish(rng, WOODS), finish(rng, WOODS), rng.randint(3, 5)
    parts = [Part(BOX, (0, 0.53), (-0.5, 0.5), (1.13, 1.17), wood)]
    for y in _divided((-0.48, 0.48), rng.randint(1, 2), 0):
        parts += _drawers(0.49, y, (0.08, 1.13), rows, wood, fronts)
    return parts + _legs((0, 0.49), 0.48, 0.08, 0.07, wood)


def night_stand(rng: Random) -> list[Part]:
    """Two drawers, or one on long legs."""
    wood, fronts = finish(rng, WOODS), finish(rng, WOODS)
    rows, base = rng.choice([(2, 0.06), (2, 0.16), (1, 0.38)])
    return [
        Part(BOX, (0, 0.5), (-0.315, 0.315), (0.64, 0.68), wood),
        *_drawers(0.46, (-0.29, 0.29), (base, 0.64), rows, wood, fronts),
        *_legs((0, 0.46), 0.29, base, 0.05, wood),
    ]


def bookshelf(rng: Random) -> list[Part]:
    wood = finish(rng, WOODS)
    parts = [
        Part(BOX, (0, 0.03), (-0.53, 0.53), (0, 1.69), wood),
        Part(BOX, (0, 0.4), (-0.53, 0.53), (1.65, 1.69), wood),
        *_paired(Part(BOX, (0, 0.4), (0.5, 0.535), (0, 1.69), wood)),
    ]
    for low, high in _divided((0, 1.65), rng.randint(4, 5), 0):
        parts.append(Part(BOX, (0, 0.39), (-0.5, 0.5), (low, low + 0.04), wood))
        for y in rng.sample(_divided((-0.5, 0.5), 5, 0.005), rng.randint(1, 4)):
            x, z = (0.03, rng.uniform(0.22, 0.34)), (low + 0.04, high - rng.uniform(0.04, 0.14))
            parts.append(Part(BOX, x, y, z, finish(rng, ANY)))
    return parts


def bathtub(rng: Random) -> list[Part]:
    """Its front is a long side."""
    enamel, rim, end = finish(rng, ENAMELS), rng.uniform(0.06, 0.11), rng.uniform(0.52, 0.62)
    whole, tap = (-0.7, 0.7), rng.choice([(-0.66, -0.48), (0.48, 0.66)])
    return [
        Part(BOX, (0, 0.76), whole, (0, 0.08), enamel),
        Part(BOX, (0, rim), whole, (0.08, 0.44), enamel),
        Part(BOX, (0.76 - rim, 0.76), whole, (0.08, 0.44), enamel),
        Part(BOX, (rim, rim + 0.1), whole, (0.08, 0.42), enamel, lean=-0.1),
        *_paired(Part(BOX, (0, 0.76), (end, 0.7), (0.08, 0.44), enamel)),
        Part(BOX, (0.35, 0.41), tap, (0.44, 0.47), METAL),
    ]


def _paired(part: Part) -> list[Part]:
    """The part and its mirror image on the other side."""
    return [part, part._replace(y=(-part.y[1], -part.y[0]))]


def _divided(span: Span, count: int, inset: float) -> list[Span]:
    step = (span[1] - span[0]) / count
    return [(span[0] + i * step + inset, span[0] + (i + 1) * step - inset) for i in range(count)]


def _legs(x: Span, y: float, height: float, thickness: float, material: Material) -> list[Part]:
    """Four, within the corners of `x` by ±`y`."""
    ends, side = [(x[0], x[0] + thickness), (x[1] - thickness, x[1])], (y - thickness, y)
    return [leg for end in ends for leg in _paired(Part(BOX, end, side, (0, height), material))]


def _drawers(
    depth: float, y: Span, z: Span, rows: int, case: Material, fronts: Material
) -> list[Part]:
    parts, middle = [Part(BOX, (0, depth), y, z, case)], sum(y) / 2
    for row in _divided(z, rows, 0.02):
        handle = (middle - 0.07, middle + 0.07), (sum(row) / 2 - 0.015, sum(row) / 2 + 0.015)
        parts.append(Part(BOX, (depth, depth + 0.02), (y[0] + 0.03, y[1] - 0.03), row, fronts))
        parts.append(Part(BOX, (depth, depth + 0.04), *handle, METAL))
    return parts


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
    leaves = pick(rng, LEAVES, 0.3)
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
    plaster, trim = pick(rng, WALLS, 0.6), finish(rng, WOODS)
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
