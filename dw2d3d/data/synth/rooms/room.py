"""Where things stand in a room."""

from __future__ import annotations

import math
from random import Random
from typing import NamedTuple

import numpy as np

from dw2d3d.data.synth.rooms import models
from dw2d3d.data.synth.rooms.groups import KINDS, MARGIN, OBJECTS, Piece, random_group
from dw2d3d.data.synth.rooms.models import FLOORS, WALLS
from dw2d3d.data.synth.solids import SCENERY, Part, Scene, Span, assemble, rotations

_WALL_DEPTH = 0.2
_GAP = 0.05  # the least space around a group
_CLEARANCE = 0.8  # of free floor around the camera
_HALF_VIEW = math.radians(33)  # the camera sees 35°
_TRIES = 12
# The chance that a thing stands free. Otherwise its back is against a wall.
_FREE_STANDING = {"table": 0.85, "chair": 0.6, "sofa": 0.25, "desk": 0.15, "carton": 0.4}
_CLUTTER = ["carton", "carton", "plant", "floor lamp"]
_LOOK_ALIKES = ["armchair", "bench", "cabinet", "rack"]


class _Use(NamedTuple):
    """What a kind of room holds."""

    sides: Span  # the shortest and longest wall
    first: list[str]  # placed while the floor is still free
    others: list[str]  # in random order, until there are enough


_USES = [
    _Use((4, 6), ["bed"], ["dresser", "dresser", "desk", "bookshelf", "chair", "sofa", "bed"]),
    _Use((4, 6), ["sofa"], ["table", "sofa", "bookshelf", "dresser", "chair", "night_stand"]),
    _Use((4, 6), ["desk"], ["table", "table", "desk", "bookshelf", "bookshelf", "sofa", "bed"]),
    _Use((3.2, 4.6), ["bathtub", "toilet"], ["basin", "toilet", "dresser", "night_stand", "chair"]),
]


class _Plan(NamedTuple):
    """A floor centred on the origin, and the camera on it."""

    x: float  # |x| of two walls
    y: float  # |y| of the other two
    camera: tuple[float, float]
    heading: float
    taken: list[tuple[Span, Span]]  # rectangles of floor


def random_room(rng: Random) -> Scene:
    """A room in the upright frame, furnished only where the camera looks."""
    use = rng.choice(_USES)
    plan = _plan(rng, use.sides)
    wanted, objects, others = rng.randint(4, 8), list[Piece](), list[Piece]()
    rest = use.others + rng.sample(_LOOK_ALIKES, 3)
    furniture = use.first + rng.sample(rest, len(rest))
    for name in furniture + rng.sample(_CLUTTER, rng.randint(1, 3)):
        if name not in OBJECTS or len(objects) < wanted:
            for piece in _place(rng, plan, random_group(rng, name)):
                (objects if piece.name in OBJECTS else others).append(piece)

    shell, shell_models = zip(*_shell(rng, plan))
    parts = [KINDS[piece.name].model(rng) for piece in objects + others] + list(shell_models)
    pieces = [*objects, *others, *shell]
    boxes = np.array([(p.x, p.y, p.z + p.height / 2, *p[1:4], p.yaw) for p in pieces])
    rotation = math.pi / 2 - plan.heading
    boxes[:, :3] -= (*plan.camera, rng.uniform(1.05, 1.6))
    boxes[:, :3] = boxes[:, :3] @ rotations(np.array([rotation]))[0].T
    boxes[:, 6] += rotation

    count, filled = len(objects), boxes.copy()
    filled[:count] -= MARGIN * np.array([0, 0, 0.5, 2, 2, 1, 0])
    owners = np.r_[np.arange(count), np.full(len(pieces) - count, SCENERY)]
    return Scene(assemble(parts, filled, owners), [p.name for p in objects], boxes[:count])


def _plan(rng: Random, sides: Span) -> _Plan:
    """The camera stands near a wall and looks across the room."""
    x, y = rng.uniform(*sides) / 2, rng.uniform(*sides) / 2
    heading = rng.uniform(-math.pi, math.pi)
    cos, sin = math.cos(heading), math.sin(heading)
    back = rng.uniform(0.7, 0.92) / max(abs(cos) / x, abs(sin) / y)
    u, v = -back * cos, -back * sin
    around = (u - _CLEARANCE, u + _CLEARANCE), (v - _CLEARANCE, v + _CLEARANCE)
    return _Plan(x, y, (u, v), heading + rng.uniform(-0.3, 0.3), [around])


def _place(rng: Random, plan: _Plan, group: list[Piece]) -> list[Piece]:
    """The group on free floor in view, which is then taken; or nothing, if none is found."""
    free = rng.random() < _FREE_STANDING.get(group[0].name, 0)
    for _ in range(_TRIES):
        wall = rng.randrange(4)
        yaw = wall * math.pi / 2 + rng.gauss(0, 0.35 if free else 0.02)
        rotated = [piece.moved(0, 0, yaw) for piece in group]
        (x1, x2), (y1, y2) = _hull(rotated)
        limits = [-plan.x - x1, -plan.y - y1, plan.x - x2, plan.y - y2]
        place = [rng.uniform(limits[0], limits[2]), rng.uniform(limits[1], limits[3])]
        if not free:
            place[wall % 2] = limits[wall]
        x, y = place
        hull = (x + x1, x + x2), (y + y1, y + y2)
        bearing = math.atan2(y - plan.camera[1], x - plan.camera[0]) - plan.heading
        fits = limits[0] <= limits[2] and limits[1] <= limits[3]
        in_view = math.cos(bearing) > math.cos(_HALF_VIEW)
        if fits and in_view and not any(_overlap(hull, other) for other in plan.taken):
            plan.taken.append(hull)
            return [piece.moved(x, y) for piece in rotated]
    return []


def _hull(pieces: list[Piece]) -> tuple[Span, Span]:
    """The spans of x and y that the pieces need."""
    xs, ys = [], []
    for piece in pieces:
        x, y = piece.reach()
        xs += [piece.x - x, piece.x + x]
        ys += [piece.y - y, piece.y + y]
    return (min(xs) - _GAP, max(xs) + _GAP), (min(ys) - _GAP, max(ys) + _GAP)


def _overlap(first: tuple[Span, Span], second: tuple[Span, Span]) -> bool:
    return all(a[0] < b[1] and b[0] < a[1] for a, b in zip(first, second))


def _shell(rng: Random, plan: _Plan) -> list[tuple[Piece, list[Part]]]:
    """The floor, the ceiling and the four walls, with their models."""
    height, slab = rng.uniform(2.5, 3.2), Piece("slab", 2 * plan.x + 1, 2 * plan.y + 1, 1)
    shell = [
        (slab._replace(z=-1), models.slab(rng, FLOORS)),
        (slab._replace(z=height), models.slab(rng, WALLS)),
    ]
    for side, (away, half) in enumerate([(plan.x, plan.y), (plan.y, plan.x)] * 2):
        length = 2 * (half + _WALL_DEPTH)
        wall = Piece("wall", _WALL_DEPTH, length, height, x=-away - _WALL_DEPTH / 2)
        shell.append((wall.moved(0, 0, side * math.pi / 2), models.wall(rng, length, height)))
    return shell
