"""Point sampling against full distance tables."""

import pytest
import torch

from dw2d3d.modeling.backbones import pointnet
from dw2d3d.ops.point_sampling import ball_query, farthest_points, group, interpolate, three_nearest


@pytest.fixture(params=["cube", "lattice", "outliers", "one place"])
def clouds(request):
    torch.manual_seed(0)
    points = torch.rand(2, 1300, 3) * 2 - 1
    if request.param == "lattice":  # exact ties and repeats
        points = (points * 4).round() / 4
    if request.param == "outliers":
        points[:, 5::50] *= 500
    return points * (request.param != "one place")


def squared(a, b):
    return (a[:, None] - b).square().sum(2)


def slow_farthest(points, count):
    chosen = [0]
    while len(chosen) < count:
        chosen.append(squared(points, points[chosen]).amin(1).argmax().item())
    return chosen


def slow_ball(points, centres, radius, count):
    balls = [row.nonzero()[:, 0].tolist() or [0] for row in squared(centres, points) < radius**2]
    return [(ball + ball[:1] * count)[:count] for ball in balls]


def test_farthest_points(clouds):
    assert farthest_points(clouds, 60).tolist() == [slow_farthest(cloud, 60) for cloud in clouds]


def test_more_points_can_be_asked_for_than_there_are():
    points = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [5, 0, 0]]])
    assert farthest_points(points, 5).tolist() == [[0, 2, 1, 0, 0]]


@pytest.mark.parametrize(("radius", "count"), [(0.05, 4), (0.25, 16), (0.5, 200), (9, 3)])
def test_ball_query(clouds, radius, count):
    centres = torch.cat([clouds[:, :40], torch.rand(2, 10, 3)], 1)
    for scale in (1, 0.3):  # at 0.3, many points are outside the centres' bounds
        expected = [slow_ball(p, c * scale, radius, count) for p, c in zip(clouds, centres)]
        assert ball_query(clouds, centres * scale, radius, count).tolist() == expected


def test_three_nearest_and_their_interpolation(clouds):
    queries, features = torch.rand(2, 30, 3), torch.randn(2, 1300, 5, requires_grad=True)
    nearest, expected = three_nearest(clouds, queries), []
    for frame in range(2):
        distances, index = squared(queries[frame], clouds[frame]).sort(stable=True)
        assert nearest[frame].tolist() == index[:, :3].tolist()
        weights = distances[:, :3, None] ** -0.5
        expected.append((features[frame][index[:, :3]] * weights).sum(1) / weights.sum(1))
    outputs = interpolate(features, clouds, queries, nearest), torch.stack(expected)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), features) for x in outputs))


def test_grouping(clouds):
    index = torch.randint(1300, (2, 7, 4))
    assert group(clouds, index).equal(torch.stack([c[i] for c, i in zip(clouds, index)]))


def test_pointnet_equals_sampling_each_level_from_the_one_before(clouds, monkeypatch):
    shape = (40, 20, 8), (0.3, 0.6, 1.0), (8, 6, 4)
    network, pooled, spread = pointnet.PointNet2(*shape, [[4]] * 3, [[4]]), [], []
    for pool in network.down:
        pool.register_forward_pre_hook(lambda _, inputs: pooled.append(inputs[2:]))
    monkeypatch.setattr(pointnet, "interpolate", lambda *x: spread.append(x[3]) or interpolate(*x))
    network(clouds)
    levels = [clouds[1]]
    for (centres, balls), count, radius, neighbours in zip(pooled, *shape):
        levels.append(levels[-1][slow_farthest(levels[-1], count)])
        assert centres[1].equal(levels[-1])
        assert balls[1].tolist() == slow_ball(*levels[-2:], radius, neighbours)
    (nearest,) = spread
    assert nearest[1].tolist() == squared(*levels[-2:]).sort(stable=True)[1][:, :3].tolist()


def test_points_that_are_not_finite_give_indices_in_range():
    points = torch.rand(1, 50, 3)
    points[0, :3, 0] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    found = farthest_points(points, 9), ball_query(points, points, 0.3, 4)
    assert all(0 <= index.min() <= index.max() < 50 for index in found)
