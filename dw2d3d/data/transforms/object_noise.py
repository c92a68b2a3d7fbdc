"""Per-object noise: moving each object of a scene on its own, with its points."""

from __future__ import annotations

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from dw2d3d.data.order import seed_for
from dw2d3d.ops import from_box_frame, paired_iou_bev, to_box_frame
from dw2d3d.ops.boxes import first_box_holding
from dw2d3d.ops.fixed_shapes import select
from dw2d3d.ops.point_sampling import group
from dw2d3d.structures import Scenes

_TRIES = (4, 16, 80)  # in rounds, since most objects find a free place at once
_BOXES_AT_ONCE = 64
_HEADROOM = 4  # few objects are close to another, so their number varies much


def has_object_noise(settings: CfgNode) -> bool:
    """Whether INPUT.LIDAR's `settings` ask for any."""
    return bool(any(settings.OBJECT_SHIFT_STD) or settings.OBJECT_MAX_TURN)


def draw_noise(settings: CfgNode, seed: int, positions: range, boxes: int) -> Tensor | None:
    """(B, boxes, 100, 4) shifts in x, y and z, and rotations; None if INPUT.LIDAR asks for none."""
    if not has_object_noise(settings):
        return None
    noise = torch.empty(len(positions), 4, boxes, sum(_TRIES))
    for own, position in zip(noise, positions):
        random = torch.Generator().manual_seed(seed_for(seed, "object noise", position))
        own[:3].normal_(generator=random)
        own[3].uniform_(-1, 1, generator=random)
    scales = torch.tensor([*settings.OBJECT_SHIFT_STD, settings.OBJECT_MAX_TURN])
    return noise.movedim(1, 3) * scales


def add_object_noise(scenes: Scenes, solid: Tensor, noise: Tensor) -> Scenes:
    """Give each labelled box the first of its random poses that meets no other box.

    Args:
        solid: (B, M) the boxes that take up space, labelled or not.
        noise: (B, M, 100, 4) from `draw_noise`.
    """
    boxes, waiting = scenes.boxes * solid[..., None], scenes.labels >= 0
    for changes in noise.split(_TRIES, 2):
        chosen, fits = _first_free_poses(boxes, waiting, changes)
        boxes, waiting = torch.where(fits[..., None], chosen, boxes), waiting & ~fits
    moved = solid & (boxes != scenes.boxes).any(2)
    before = scenes.boxes.where(moved[..., None], torch.nan)  # the others hold no point
    owner = torch.full_like(scenes.point_mask, -1, dtype=torch.long)
    for start in range(0, moved.shape[1], _BOXES_AT_ONCE):
        first = first_box_holding(scenes.points, before[:, start : start + _BOXES_AT_ONCE])
        owner = torch.where((first >= 0) & (owner < 0), start + first, owner)
    xyz, own = scenes.points[..., :3], owner.clamp(min=0)
    carried = from_box_frame(to_box_frame(xyz, group(scenes.boxes, own)), group(boxes, own))
    points = torch.cat([carried.where(owner[..., None] >= 0, xyz), scenes.points[..., 3:]], 2)
    return Scenes(points, scenes.point_mask, boxes, scenes.labels, scenes.cameras)


def _first_free_poses(boxes: Tensor, waiting: Tensor, changes: Tensor) -> tuple[Tensor, Tensor]:
    """(B, M, 7) poses from (B, M, T, 4) changes, and the (B, M) waiting boxes that found one."""
    number = torch.arange(boxes.shape[1], device=boxes.device)
    tries = boxes[:, :, None] + torch.cat([F.pad(changes[..., :3], (0, 3)), changes[..., 3:]], 3)
    free = ~_collide(tries, boxes, waiting[..., None] & (number != number[:, None]))
    fits, first = waiting & free.any(2), free.int().argmax(2)
    chosen = tries.gather(2, first[..., None, None].expand(-1, -1, 1, 7)) * fits[..., None, None]
    # Two objects may choose the same free place. The earlier one takes it.
    rivals = fits[..., None] & fits[:, None] & (number < number[:, None])
    return chosen[:, :, 0], fits & ~_collide(chosen, chosen[:, :, 0], rivals)[..., 0]


def _collide(tries: Tensor, boxes: Tensor, counts: Tensor) -> Tensor:
    """(B, M, T) whether each of (B, M, T, 7) poses meets one of its frame's (B, M, 7) boxes.

    `counts` is (B, M, M): the boxes that matter to each. Only those within reach are compared.
    """
    count, centres = boxes.shape[1], tries[..., :2].mean(2, keepdim=True)
    reach = ((tries[..., :2] - centres).norm(dim=3) + tries[..., 3:5].norm(dim=3) / 2).amax(2)
    gaps = (boxes[:, None, :, :2] - centres).norm(dim=3) - boxes[:, None, :, 3:5].norm(dim=3) / 2
    near = select(counts & (gaps <= reach[..., None]), _HEADROOM)
    own = near.index // count
    other = own // count * count + near.index % count
    meets = paired_iou_bev(tries.flatten(0, 1)[own], boxes.flatten(0, 1)[other, None]) > 0
    hits = tries.new_zeros(len(boxes) * count, tries.shape[2])
    hits = hits.index_add(0, own, (meets & near.mask()[:, None]).to(hits.dtype))
    return hits.view(tries.shape[:3]) > 0
