import math

import pytest
import torch

from dw2d3d.ops import VoxelGrid, voxelize

GRID = VoxelGrid(lower=(0, -2, -1), upper=(2.5, 2, 1), voxel_size=(0.5, 1, 1))


def slow_voxelize(points, valid, max_points, max_voxels):
    """{cell: its points} in order of arrival, and how many points the caps dropped."""
    voxels, dropped = {}, 0
    for point, real in zip(points.tolist(), valid.tolist()):
        x, y, z, reflectance = point
        if real and 0 <= x < 2.5 and -2 <= y < 2 and -1 <= z < 1 and math.isfinite(reflectance):
            cell = (int(z + 1) * 4 + int(y + 2)) * 5 + int(2 * x)
            if cell not in voxels and len(voxels) < max_voxels:
                voxels[cell] = []
            if cell in voxels and len(voxels[cell]) < max_points:
                voxels[cell].append(point)
            else:
                dropped += 1
    return voxels, dropped


@pytest.mark.parametrize("max_points", [1, 3, 500])
@pytest.mark.parametrize("max_voxels", [1, 12, 500])
def test_matches_a_loop_over_points(max_points, max_voxels):
    torch.manual_seed(0)
    # On a lattice, so that many points lie on the borders of cells and of the grid.
    points = torch.randint(-1, 18, (3, 400, 4)) / 16 * torch.tensor([2.5, 4, 2, 1])
    points += torch.tensor([0, -2, -1, 0])
    for fault in (math.nan, math.inf, -math.inf, 1e30):
        points[torch.rand(points.shape) < 0.01] = fault
    valid = torch.rand(3, 400) < torch.tensor([[1], [0.3], [0]])

    found = voxelize(points, valid, GRID, max_points, max_voxels)

    count = min(max_voxels, 400)
    expected = [slow_voxelize(*cloud, max_points, max_voxels) for cloud in zip(points, valid)]
    for i, (voxels, _) in enumerate(expected):
        assert found.cells[i].tolist() == [*voxels] + [-1] * (count - len(voxels))
        assert found.kept[i].sum() == sum(map(len, voxels.values()))
        for number, members in enumerate(voxels.values()):
            assert found.points[i, found.kept[i] & (found.voxel[i] == number)].tolist() == members
    assert found.dropped == sum(dropped for _, dropped in expected)
    assert not found.points[~found.kept].any()
    assert found.voxel.min() >= 0 and found.voxel.max() < count


def test_grid_shape_survives_rounding():
    assert VoxelGrid((0, -39.68, -3), (69.12, 39.68, 1), (0.16, 0.16, 4)).shape == (432, 496, 1)
    assert VoxelGrid((0, 0, 0), (0.3, 0.7, 1), (0.1, 0.1, 0.1)).shape == (3, 7, 10)


def test_a_grid_of_more_cells_than_int32_counts():
    grid = VoxelGrid((0, 0, 0), (2000, 2000, 2000), (1, 1, 1))
    found = voxelize(torch.full((1, 1, 3), 1999.5), torch.tensor([[True]]), grid, 1, 1)
    assert found.cells.tolist() == [[2000**3 - 1]]


def test_no_points():
    found = voxelize(torch.zeros(2, 0, 4), torch.zeros(2, 0, dtype=torch.bool), GRID, 5, 10)
    assert (found.cells.shape, found.dropped) == ((2, 0), 0)


def test_compiles_into_one_graph():
    points = torch.linspace(-1, 2, 400).reshape(2, 50, 4)
    arguments = points, points[..., 0] < 1, GRID, 2, 3
    compiled = torch.compile(voxelize, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(*arguments), voxelize(*arguments))


def test_reads_nothing_back_to_the_host():
    points = torch.empty(2, 50, 4, device="meta")
    assert voxelize(points, points[..., 0] > 0, GRID, 5, 10).cells.shape == (2, 10)
