from itertools import combinations

import pytest
import torch
from shapely import Polygon

from dw2d3d.config import load_config
from dw2d3d.data.transforms.object_noise import add_object_noise, draw_noise
from dw2d3d.ops import box_corners, from_box_frame
from dw2d3d.structures import Scenes

NOISE = "INPUT.LIDAR.OBJECT_SHIFT_STD 1,2,0.5 INPUT.LIDAR.OBJECT_MAX_TURN 0.7"
OFFSETS = torch.tensor([[1.9, 0.9, 0.7], [-1.0, 0.2, -0.3], [0, 0, 2.0]])  # the last is outside


def parked_cars(frames, gap):
    """Sixteen cars a frame, `gap` apart, each with points at OFFSETS."""
    torch.manual_seed(0)
    places = torch.cartesian_prod(torch.arange(4.0) * (4 + gap), torch.arange(4.0) * (2 + gap))
    rest = torch.tensor([-1, 4, 2, 1.5, 0]).expand(16, 5)
    boxes = torch.cat([places, rest], 1).repeat(frames, 1, 1)
    xyz = from_box_frame(OFFSETS, boxes[:, :, None]).flatten(1, 2)
    points = torch.cat([xyz, torch.rand(frames, 48, 1)], 2)
    return Scenes(points, points[..., 0].isfinite(), boxes, torch.zeros(frames, 16).long())


def with_noise(scenes, solid):
    settings, (frames, boxes) = load_config("second", NOISE.split()).INPUT.LIDAR, solid.shape
    return add_object_noise(scenes, solid, draw_noise(settings, 0, range(frames), boxes))


def test_free_objects_move_by_the_stated_amounts_and_take_their_points():
    before = parked_cars(60, gap=30)
    after = with_noise(before, before.labels >= 0)
    change = (after.boxes - before.boxes).flatten(0, 1)
    expected = torch.tensor([1, 2, 0.5, 0, 0, 0, 0.7 / 3**0.5])
    torch.testing.assert_close(change.std(0), expected, rtol=0.08, atol=0)
    assert change.mean(0).abs().max() < 0.15 and change[:, 6].abs().max() <= 0.7
    points = after.points.unflatten(1, (16, 3))
    inside = from_box_frame(OFFSETS[:2], after.boxes[:, :, None])
    torch.testing.assert_close(points[:, :, :2, :3], inside, rtol=0, atol=1e-4)
    assert after.points[:, 2::3].equal(before.points[:, 2::3])
    assert after.points[..., 3].equal(before.points[..., 3])


@pytest.mark.parametrize(("gap", "least_moved", "most_moved"), [(1.5, 0.9, 1), (0.01, 0.2, 0.9)])
def test_crowded_objects_never_meet(gap, least_moved, most_moved):
    before = parked_cars(10, gap)
    before.labels[:, 5] = -1  # of another class: it stays, and is in the way
    after = with_noise(before, torch.ones(10, 16, dtype=torch.bool))
    moved = (after.boxes != before.boxes).any(2)
    assert not moved[:, 5].any() and least_moved < moved.float().mean() < most_moved
    for frame in box_corners(after.boxes).numpy():
        footprints = [Polygon(corners[:4, :2]) for corners in frame]
        assert max(a.intersection(b).area for a, b in combinations(footprints, 2)) < 1e-5


def test_a_box_that_was_not_pasted_moves_no_point():
    before = parked_cars(2, gap=30)
    before.labels[:] = -1
    assert with_noise(before, before.labels >= 0).points.equal(before.points)
