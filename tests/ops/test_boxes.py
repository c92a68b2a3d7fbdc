import math

import pytest
import shapely
import torch
from shapely import affinity

from dw2d3d.ops import box_corners, points_in_boxes, wrap_angle
from dw2d3d.ops.boxes import first_box_holding

RANGES = [(-math.pi, 2 * math.pi), (0, 2 * math.pi), (0, math.pi), (math.pi / 4, math.pi)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("start", "period"), RANGES)
def test_wrap_angle_gives_an_equivalent_angle_in_range(start, period, dtype):
    # Rounding is at its worst just beside the ends of the range.
    ends = start + period * torch.arange(-20, 21, dtype=dtype)
    beside = [ends.nextafter(ends - 1), ends.nextafter(ends + 1), ends - 1e-20]
    angles = torch.cat([torch.linspace(-50, 50, 1001, dtype=dtype), ends, *beside])
    wrapped = wrap_angle(angles, start, period)
    assert (wrapped >= start).all() and (wrapped < start + period).all()
    turns = (angles - wrapped) / period
    torch.testing.assert_close(turns, turns.round())


def test_wrap_angle_defaults_to_plus_or_minus_pi():
    wrapped = wrap_angle(torch.tensor([0.5, 4.0, -4.0, math.nan]))
    expected = [0.5, 4 - 2 * math.pi, 2 * math.pi - 4, math.nan]
    assert wrapped.tolist() == pytest.approx(expected, nan_ok=True)


def test_corners_of_a_box_that_heads_along_y():
    corners = box_corners(torch.tensor([10, 20, 1, 4, 2, 6, math.pi / 2]))
    face = [(11.0, 18), (11, 22), (9, 22), (9, 18)]
    torch.testing.assert_close(corners, torch.tensor([(*xy, z) for z in (-2, 4) for xy in face]))


def test_corners_are_the_last_points_inside():
    torch.manual_seed(0)
    boxes = 1 + 4 * torch.rand(2, 9, 1, 7)
    corners, centres = box_corners(boxes)[:, :, 0], boxes[..., :3]
    assert points_in_boxes(centres.lerp(corners, 0.999), boxes).all()
    assert not points_in_boxes(centres.lerp(corners, 1.001), boxes).any()


def test_points_in_boxes_matches_shapely():
    torch.manual_seed(0)
    points, boxes = 6 * torch.rand(2, 500, 4), 1 + 4 * torch.rand(2, 6, 7)
    for cloud, scene, found in zip(points.numpy(), boxes, points_in_boxes(points, boxes)):
        for (x, y, z, length, width, height, yaw), inside in zip(scene.tolist(), found):
            upright = shapely.box(x - length / 2, y - width / 2, x + length / 2, y + width / 2)
            above = shapely.contains_xy(
                affinity.rotate(upright, yaw, use_radians=True), cloud[:, :2]
            )
            assert inside.any()
            assert inside.tolist() == (above & (abs(cloud[:, 2] - z) < height / 2)).tolist()


def test_faces_are_inside_and_nan_is_not():
    points = torch.tensor([[2, 1, 0.5], [2.001, 0, 0], [math.nan, 0, 0]])
    boxes = torch.tensor([[0, 0, 0, 4, 2, 1, 0], [0, 0, 0, 4, 2, 1, math.nan]])
    assert points_in_boxes(points, boxes).tolist() == [[True, False, False], [False] * 3]


def test_no_points_or_no_boxes():
    assert points_in_boxes(torch.ones(0, 3), torch.ones(2, 7)).shape == (2, 0)
    assert points_in_boxes(torch.ones(5, 3), torch.ones(0, 7)).shape == (0, 5)
    assert box_corners(torch.ones(0, 7)).shape == (0, 8, 3)


@pytest.mark.parametrize("count", [0, 1, 255, 256, 300])
def test_a_point_belongs_to_the_first_box_that_holds_it(count):
    boxes = torch.tensor([0, 0, 0, 3, 1, 1, 0.0]).repeat(count, 1)
    boxes[:, 0] = torch.arange(count)  # each overlaps the next two
    points = torch.arange(-2.0, count + 2)[:, None] * torch.eye(3)[0]
    expected = [
        next((box for box in range(count) if abs(x - box) <= 1), -1) for x in range(-2, count + 2)
    ]
    assert first_box_holding(points, boxes).tolist() == expected
