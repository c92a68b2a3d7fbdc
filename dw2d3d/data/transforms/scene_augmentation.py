"""Moving a whole scene: a mirror, a turn and a scaling about the sensor, then a shift.

A move is six numbers: the factor on y (±1), the turn, the scale, and the shift in x, y and z.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from dw2d3d.data.order import seed_for
from dw2d3d.ops import rotate, wrap_angle

if TYPE_CHECKING:
    from detectron2.config import CfgNode


def draw_moves(settings: CfgNode, seed: int, positions: range) -> Tensor:
    """(B, 6) for these positions in a run, from INPUT.LIDAR."""
    moves = []
    for position in positions:
        random = np.random.default_rng(seed_for(seed, "move", position))
        mirror = -1.0 if random.random() < settings.FLIP_PROBABILITY else 1.0
        turn = random.uniform(-settings.MAX_TURN, settings.MAX_TURN)
        scale = 1 + random.uniform(-1, 1) * settings.MAX_SCALING
        moves.append([mirror, turn, scale, *random.normal(0, settings.SHIFT_STD, 3).tolist()])
    return torch.tensor(moves)


def move_points(points: Tensor, moves: Tensor) -> Tensor:
    """(B, P, 3 or more) points, of which the further columns stay, and (B, 6) moves."""
    mirror, turn, scale = moves[:, None, :3].unbind(2)
    x, y = rotate(points[..., 0], points[..., 1] * mirror, turn)
    moved = torch.stack([x, y, points[..., 2]], 2) * scale[..., None] + moves[:, None, 3:]
    return torch.cat([moved, points[..., 3:]], 2)


def move_boxes(boxes: Tensor, moves: Tensor) -> Tensor:
    """(B, M, 7) boxes and (B, 6) moves."""
    mirror, turn, scale = moves[:, None, :3].split(1, 2)
    yaw = wrap_angle(boxes[..., 6:] * mirror + turn)
    return torch.cat([move_points(boxes[..., :3], moves), boxes[..., 3:6] * scale, yaw], 2)


def move_projection(projection: Tensor, move: Tensor) -> Tensor:
    """The (3, 4) projection that takes moved points back before it projects them."""
    matrix = torch.eye(4, dtype=projection.dtype)
    *axes, origin = move_points(matrix[None, :, :3], move[None].to(matrix))[0]
    matrix[:3] = torch.stack([*(axis - origin for axis in axes), origin], 1)
    return projection @ matrix.inverse()
