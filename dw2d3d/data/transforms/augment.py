"""Ground-truth sampling and global augmentation of 3D batches, which run on the device.

A scene's move is a mirror, a rotation and a scaling about the sensor, then a shift. It has six
numbers: the factor on y (±1), the rotation, the scale, and the shift in x, y and z.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from dw2d3d.data.order import seed_for
from dw2d3d.data.transforms.object_noise import add_object_noise
from dw2d3d.ops import paired_iou_bev, points_in_boxes, rotate, wrap_angle
from dw2d3d.structures import Cameras, Scenes


class Draws(NamedTuple):
    """B frames and the ground truth sampled for them. Padding is zeros, or a label or owner −1."""

    points: Tensor  # (B, S + Q, 4) the scan, then the points of the drawn objects
    scan_sizes: Tensor  # (B,) how many of the S are real
    owners: Tensor  # (B, Q) the drawn object of each of its points
    own_boxes: Tensor  # (B, M, 7) also of other classes, which nothing may be pasted on
    drawn_boxes: Tensor  # (B, K, 7)
    own_labels: Tensor  # (B, M)
    drawn_labels: Tensor  # (B, K)
    moves: Tensor  # (B, 6) of the whole scene
    order: Tensor  # (S + Q,) shuffles the points, so that caps drop random ones
    noise: Tensor | None  # (B, M + K, tries, 4) of each object, as `draw_noise` gives it
    cameras: Cameras | None = None  # which project the points and boxes as `augment` leaves them


def augment(draws: Draws) -> tuple[Scenes, dict[str, Tensor]]:
    """Return the scenes to train on, and scalar statistics. Nothing here is random."""
    scenes = _paste(draws)
    is_pasted = scenes.labels[:, draws.own_labels.shape[1] :] >= 0
    if draws.noise is not None:
        solid = torch.cat([draws.own_boxes[..., 3] > 0, is_pasted], 1)
        scenes = add_object_noise(scenes, solid, draws.noise)
    points, boxes = move_points(scenes.points, draws.moves), move_boxes(scenes.boxes, draws.moves)
    points, mask = (x.index_select(1, draws.order) for x in (points, scenes.point_mask))
    # With a camera there is no ground-truth sampling, since the image would not show it.
    statistics = {"pasted_objects": is_pasted.sum() / len(points)} if draws.cameras is None else {}
    return Scenes(points, mask, boxes, scenes.labels, draws.cameras), statistics


def _paste(draws: Draws) -> Scenes:
    """Add the drawn objects that meet no other box, in place of the points that were there."""
    drawn, own_count = draws.drawn_boxes, draws.own_boxes.shape[1]
    boxes = torch.cat([draws.own_boxes, drawn], 1)
    meets = paired_iou_bev(drawn[:, :, None], boxes[:, None]) > 0
    free = (draws.drawn_labels >= 0) & ~meets[..., :own_count].any(2)
    number = torch.arange(drawn.shape[1], device=drawn.device)
    earlier = number < number[:, None]
    pasted = free & ~(meets[..., own_count:] & earlier & free[:, None]).any(2)

    scan = draws.points[:, : -draws.owners.shape[1]]
    real = torch.arange(scan.shape[1], device=scan.device) < draws.scan_sizes[:, None]
    covered = (points_in_boxes(scan, drawn) & pasted[..., None]).any(1)
    added = (draws.owners >= 0) & pasted.gather(1, draws.owners.clamp(min=0))
    labels = torch.cat([draws.own_labels, torch.where(pasted, draws.drawn_labels, -1)], 1)
    return Scenes(draws.points, torch.cat([real & ~covered, added], 1), boxes, labels)


def draw_moves(settings: CfgNode, seed: int, positions: range) -> Tensor:
    """Draw the (B, 6) moves for these positions in a run, as INPUT.LIDAR's `settings` say."""
    moves = []
    for position in positions:
        random = np.random.default_rng(seed_for(seed, "move", position))
        mirror = -1.0 if random.random() < settings.FLIP_PROBABILITY else 1.0
        rotation = random.uniform(-settings.MAX_TURN, settings.MAX_TURN)
        scale = 1 + random.uniform(-1, 1) * settings.MAX_SCALING
        moves.append([mirror, rotation, scale, *random.normal(0, settings.SHIFT_STD, 3).tolist()])
    return torch.tensor(moves)


def move_points(points: Tensor, moves: Tensor) -> Tensor:
    """Apply (B, 6) moves to (B, P, 3 or more) points, whose further columns stay as they are."""
    mirror, rotation, scale = moves[:, None, :3].unbind(2)
    x, y = rotate(points[..., 0], points[..., 1] * mirror, rotation)
    moved = torch.stack([x, y, points[..., 2]], 2) * scale[..., None] + moves[:, None, 3:]
    return torch.cat([moved, points[..., 3:]], 2)


def move_boxes(boxes: Tensor, moves: Tensor) -> Tensor:
    """Apply (B, 6) moves to (B, M, 7) boxes."""
    mirror, rotation, scale = moves[:, None, :3].split(1, 2)
    yaw = wrap_angle(boxes[..., 6:] * mirror + rotation)
    return torch.cat([move_points(boxes[..., :3], moves), boxes[..., 3:6] * scale, yaw], 2)


def move_projection(projection: Tensor, move: Tensor) -> Tensor:
    """The (3, 4) projection that takes moved points back before it projects them."""
    matrix = torch.eye(4, dtype=projection.dtype)
    *axes, origin = move_points(matrix[None, :, :3], move[None].to(matrix))[0]
    matrix[:3] = torch.stack([*(axis - origin for axis in axes), origin], 1)
    return projection @ matrix.inverse()
