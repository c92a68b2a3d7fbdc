"""ImVoteNet's cues, from a camera whose geometry can be followed by hand."""

import torch

from dw2d3d.data.transforms.augment import move_points, move_projection
from dw2d3d.modeling.backbones.image_cues import image_cues
from dw2d3d.structures import Cameras
from dw2d3d.structures.scenes import Boxes2D

# u = 100 x / y + 50 and v = −100 z / y + 40.
PROJECTION = torch.tensor([[100.0, 50, 0, 0], [0, 40, -100, 0], [0, 1, 0, 0]])
V, U = torch.meshgrid(torch.arange(80), torch.arange(100), indexing="ij")
IMAGE = torch.stack([U, V, 0 * U + 9]).byte()
CORNERS = torch.tensor([[40, 20, 80, 60], [50, 30, 70, 50], [55, 0, 99, 79], [58, 0, 62, 79.0]])
SCORES = torch.tensor([[0.9, 0], [0, 0.5], [0, 0.7], [0.2, 0]])


def cues(seeds, projection=PROJECTION, noise=None):
    cameras = Cameras.stack([{"image": IMAGE, "projection": projection}])
    noise = torch.rand(1, len(seeds), 3) if noise is None else noise
    boxes, mean = Boxes2D(CORNERS[None], SCORES[None]), torch.tensor([1.0, 2, 3])
    return [x[0] for x in image_cues(seeds[None], boxes, cameras, mean, noise)]


def at_pixels(pixels, depth=2.0):
    return torch.tensor([[(u - 49.5) / 100, 1, (39.5 - v) / 100] for u, v in pixels]) * depth


def test_a_seed_is_paired_with_its_three_best_boxes_and_the_rest_fill_up():
    torch.manual_seed(0)
    seeds = at_pixels([(60, 40), (45, 25), (5, 5), (6, 6), (300, -9)])
    seed, found = cues(seeds)
    assert sorted(seed[:4].tolist()) == [0, 0, 0, 1] and seed[4] >= 2
    assert sorted(found[seed == 0, 5:7].tolist()) == sorted(SCORES[:3].tolist())
    assert not found[4, :7].any()
    pixels = torch.tensor([[60, 40], [45, 25], [5, 5], [6, 6], [99, 0]])[seed]
    colours = torch.cat([pixels - torch.tensor([1, 2]), torch.full((5, 1), 6)], 1) / 255
    torch.testing.assert_close(found[:, 7:], colours)


def test_too_many_pairs_are_drawn_from_at_random():
    torch.manual_seed(0)
    drawn = [cues(at_pixels([(60, 40), (61, 41)])) for _ in range(40)]
    assert len({(s.item(), x[5:7].sum().item()) for pair in drawn for s, x in zip(*pair)}) == 6


def test_the_geometric_cue_leads_to_the_ray_through_the_boxs_centre():
    seeds = at_pixels([(45, 25)], depth=3)
    _, found = cues(seeds)
    centre = torch.tensor([0.3, 3, 0])  # pixel (60, 40) at that depth
    expected = torch.cat([(centre - seeds[0])[::2], centre / centre.norm()])
    torch.testing.assert_close(found[0, :5], expected)

    move = torch.tensor([-1, 3.5, 1.1, 0, 0, 0])
    moved = move_points(torch.stack([seeds[0], centre])[None], move[None])[0]
    _, after = cues(moved[:1], move_projection(PROJECTION, move))
    level = moved[1] * moved[0, 1] / moved[1, 1] - moved[0]
    torch.testing.assert_close(after[0, :5], torch.cat([level[::2], moved[1] / moved[1].norm()]))
    torch.testing.assert_close(after[0, 5:], found[0, 5:])
