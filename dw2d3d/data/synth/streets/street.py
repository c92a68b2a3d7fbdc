"""Where things stand in a street."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from random import Random
from typing import NamedTuple

import numpy as np
import torch

from dw2d3d.data.synth.solids import SCENERY, Part, Scene, about, assemble, rotations
from dw2d3d.data.synth.streets import models
from dw2d3d.data.synth.streets.sensors import RANGE_NOISE
from dw2d3d.ops import rotated_nms

GROUND = -1.73
_LANE_WIDTH, _PARKING_WIDTH = 3.3, 2.2
_NEAREST, _HEADWAY = 4.5, 10.0
_GAP = 0.3  # the least space between two things
_BACKDROP = 35.0  # how far the scenery goes on past the last object


class _Kind(NamedTuple):
    model: Callable[[Random], list[Part]]
    size: tuple[float, float, float]  # the mean l, w, h
    spread: tuple[float, float, float]  # their standard deviations
    tries: tuple[int, int]  # the fewest and most to place; some find no free place


_OBJECTS = {
    "Car": _Kind(models.car, (3.9, 1.63, 1.53), (0.4, 0.1, 0.13), (5, 13)),
    "Pedestrian": _Kind(models.pedestrian, (0.84, 0.66, 1.76), (0.13, 0.08, 0.11), (1, 7)),
    "Cyclist": _Kind(models.cyclist, (1.76, 0.6, 1.74), (0.15, 0.08, 0.09), (1, 5)),
}
_CLUTTER = {
    "tree": _Kind(models.tree, (3.0, 3.0, 6.0), (0.4, 0.4, 0.7), (2, 8)),
    "bush": _Kind(models.bush, (2.4, 1.3, 1.2), (0.7, 0.2, 0.25), (2, 7)),
    "signpost": _Kind(models.signpost, (0.14, 0.6, 2.9), (0.02, 0.08, 0.3), (2, 7)),
    "bin": _Kind(models.litter_bin, (0.65, 0.65, 1.1), (0.1, 0.1, 0.15), (1, 5)),
}
_KINDS = {**_OBJECTS, **_CLUTTER}
_MODELS = {"building": models.building, **{name: kind.model for name, kind in _KINDS.items()}}


class _Plan(NamedTuple):
    """A cross-section, in a frame whose x axis is the middle of the road."""

    lanes: list[float]  # the y of each lane's middle
    kerb: float  # |y| of the kerbs
    frontages: dict[int, float]  # |y| of the buildings on the right (−1) and left (1)


def random_street(rng: Random, reach: float) -> Scene:
    """A street in the LiDAR's frame. Objects' centres have x ≤ `reach` and |y| ≤ `reach` / 2."""
    count = rng.randint(2, 4)
    lanes = [(lane - (count - 1) / 2) * _LANE_WIDTH for lane in range(count)]
    kerb = count * _LANE_WIDTH / 2 + _PARKING_WIDTH
    plan = _Plan(lanes, kerb, {side: kerb + rng.uniform(3.5, 11) for side in (-1, 1)})

    things = list(_buildings(rng, plan, reach + _BACKDROP))
    tries = [name for name, kind in _KINDS.items() for _ in range(rng.randint(*kind.tries))]
    rng.shuffle(tries)
    things += [(name, _box(rng, name, plan, reach)) for name in tries]
    names = np.array([name for name, _ in things])
    ground = (0, 0, GROUND - 0.5, 2000, 2000, 1, 0)
    boxes = np.array([*(box for _, box in things), ground])

    # The sensors drive in one of the right-hand lanes, not quite along it.
    yaw = rng.gauss(0, 0.07)
    boxes[:, 1] -= rng.choice(lanes[: (count + 1) // 2]) + rng.uniform(-0.5, 0.5)
    boxes[:, :3] = boxes[:, :3] @ rotations(np.array([yaw]))[0].T
    boxes[:, 6] += yaw

    labelled = np.isin(names, list(_OBJECTS))
    x, y = boxes[:-1, :2].T
    in_reach = (x <= reach) & (np.abs(y) <= np.minimum(reach / 2, x))
    # Something right ahead would hide the rest of the street.
    in_the_way = (x < _HEADWAY) & (np.abs(y) < 2.5)
    kept = _without_collisions(boxes, np.flatnonzero((in_reach & ~in_the_way) | ~labelled))
    objects, others = kept[labelled[kept]], kept[~labelled[kept]]

    parts = [_MODELS[name](rng) for name in names[np.r_[objects, others]]]
    parts.append(models.road(rng, lanes, kerb, reach + _BACKDROP))
    filled = boxes[np.r_[objects, others, -1]]
    filled[: len(objects), 3:5] -= 2 * RANGE_NOISE  # so that most noisy points stay in the label
    owners = np.r_[np.arange(len(objects)), np.full(len(others) + 1, SCENERY)]
    return Scene(assemble(parts, filled, owners), names[objects].tolist(), boxes[objects])


def _buildings(rng: Random, plan: _Plan, end: float) -> Iterator[tuple[str, tuple[float, ...]]]:
    for side, frontage in plan.frontages.items():
        x = frontage * rng.uniform(0.5, 1.2)  # nearer ones would be out of view
        while x < end:
            length, depth, height = rng.uniform(9, 20), rng.uniform(7, 10), rng.uniform(6, 11)
            y = side * (frontage + depth / 2 + rng.uniform(0, 2))
            yield "building", (x + length / 2, y, GROUND + height / 2, length, depth, height, 0)
            x += length + rng.choice([0.5, 3, 12])


def _box(rng: Random, name: str, plan: _Plan, reach: float) -> tuple[float, ...]:
    kind = _KINDS[name]
    length, width, height = (about(rng, *pair) for pair in zip(kind.size, kind.spread))
    x = rng.uniform(_NEAREST, reach if name in _OBJECTS else reach + _BACKDROP / 2)
    y, yaw = _pose(rng, name, plan)
    return x, y, GROUND + height / 2, length, width, height, yaw


def _pose(rng: Random, name: str, plan: _Plan) -> tuple[float, float]:
    """Where across the street a thing stands, and its heading."""
    side, chance = rng.choice([-1, 1]), rng.random()
    if name in _CLUTTER:
        return side * rng.uniform(plan.kerb + 0.8, plan.frontages[side]), 0.0
    if chance < (0.5 if name == "Pedestrian" else 0.2):
        return side * rng.uniform(0, plan.frontages[side]), rng.uniform(-math.pi, math.pi)
    if name == "Pedestrian":
        return side * (plan.kerb + rng.uniform(0, 2)), rng.choice([0, math.pi]) + rng.gauss(0, 0.2)
    if name == "Cyclist":
        y = side * (plan.kerb - rng.uniform(0.5, 3.5))
    elif chance < 0.6:
        y = rng.choice(plan.lanes) + rng.gauss(0, 0.3)
    else:
        y = side * (plan.kerb - _PARKING_WIDTH / 2) + rng.gauss(0, 0.15)
    return y, (math.pi if y > 0 else 0) + rng.gauss(0, 0.05)  # traffic keeps to the right


def _without_collisions(boxes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the rows whose boxes keep clear of the earlier ones."""
    padded = torch.from_numpy(boxes[rows] + (0, 0, 0, _GAP, _GAP, 0, 0))
    return rows[rotated_nms(padded, torch.zeros(len(rows)), 0.0).numpy()]
