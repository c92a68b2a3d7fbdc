"""ImVoteNet's cues: what an image's 2D detections tell each seed about its object."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from dw2d3d.ops.fixed_shapes import decisive
from dw2d3d.ops.point_sampling import group
from dw2d3d.structures.scenes import Boxes2D, Cameras

_BOXES_PER_SEED = 3
_LEAST_FORWARD = 1e-3


def image_cues(
    seeds: Tensor, boxes: Boxes2D, cameras: Cameras, mean_colour: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """Draw S pairs of a seed and a box that it falls in, and fill up with seeds that are in none.

    Args:
        seeds: (B, S, 3).
        noise: (B or 1, S, 3) random numbers in [0, 1), which decide among the pairs.

    Returns:
        (B, S) the seed of each pair, and its (B, S, 5 + C + 3) geometric, class and colour cues.
    """
    projected = decisive(cameras.project(seeds))
    depths = projected[..., 2:].clamp(min=_LEAST_FORWARD)
    pixels = (projected[..., :2] / depths).floor() + 0.5
    places, corners = pixels[:, :, None], boxes.corners[:, None]
    inside = ((places > corners[..., :2]) & (places < corners[..., 2:])).all(3)
    best, box = (inside * boxes.scores.sum(2)[:, None]).topk(_BOXES_PER_SEED, 2)
    paired = best > 0
    priority = noise + 2 * paired
    priority[..., 0] += ~paired[..., 0]
    pair = decisive(priority).flatten(1).topk(seeds.shape[1]).indices
    seed = pair // _BOXES_PER_SEED
    box, paired = (x.flatten(1).gather(1, pair) for x in (box, paired))

    seeds, pixels, corners = group(seeds, seed), group(pixels, seed), group(boxes.corners, box)
    shifts = ((corners[..., :2] + corners[..., 2:]) / 2 - pixels) * group(depths, seed)
    of_box = torch.cat([_geometry(seeds, shifts, cameras), group(boxes.scores, box)], 2)
    colours = (_colours(pixels, cameras) - mean_colour) / 255
    return seed, torch.cat([torch.where(paired[..., None], of_box, 0.0), colours], 2)


def _geometry(seeds: Tensor, shifts: Tensor, cameras: Cameras) -> Tensor:
    """(B, S, 5): the x and z to the ray through the box's centre at the seed's y, and that ray.

    `shifts` are (B, S, 2), from the seed's pixel to that centre, times the seed's depth.
    """
    # The first two columns of the projection's inverse, by cofactors, which need no solver.
    u, v, depth = cameras.projections[:, None, :, :3].unbind(2)
    per_u, per_v = torch.linalg.cross(v, depth), torch.linalg.cross(depth, u)
    determinant = (u * per_u).sum(2, keepdim=True)
    per_u, per_v = per_u / determinant, per_v / determinant
    ray = F.normalize(seeds + per_u * shifts[..., :1] + per_v * shifts[..., 1:], dim=2)
    level = seeds[..., 1:2] / ray[..., 1:2].clamp(min=_LEAST_FORWARD) * ray - seeds
    return torch.cat([level[..., ::2], ray], 2)


def _colours(pixels: Tensor, cameras: Cameras) -> Tensor:
    last = cameras.sizes.flip(1)[:, None] - 1
    u, v = pixels.long().clamp(torch.zeros_like(last), last).unbind(2)
    frame = torch.arange(len(pixels), device=pixels.device)[:, None]
    return cameras.images[frame, :, v, u]
