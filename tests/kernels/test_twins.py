"""Each Triton kernel against its twin: on a GPU, or with TRITON_INTERPRET=1 on a CPU."""

import os
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from dw2d3d.ops import Sites, VoxelGrid, custom, sparse_conv, voxelize
from dw2d3d.ops.custom import twins_only
from dw2d3d.ops.fixed_shapes import trace
from dw2d3d.ops.nms_2d import ranked_nms
from dw2d3d.ops.point_sampling import ball_query, farthest_points, group, three_nearest
from dw2d3d.ops.roi_align import pyramid_roi_align

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
DTYPES = [torch.float32, torch.bfloat16][: 1 + GPU]  # the interpreter has no bf16
pytestmark = pytest.mark.skipif(
    not GPU and os.environ.get("TRITON_INTERPRET") != "1",
    reason="needs a GPU or TRITON_INTERPRET=1",
)


@pytest.fixture
def both(monkeypatch):
    """Calls a function with the kernels, of which one must be launched, and with the twins."""
    from triton.runtime import KernelInterface

    launch, launched = KernelInterface.__getitem__, []
    monkeypatch.setattr(KernelInterface, "__getitem__", lambda *a: launched.append(a) or launch(*a))
    # An operator's first call would give the twin's result.
    monkeypatch.setattr(custom, "_tried", MagicMock(__contains__=lambda *_: True))
    torch.manual_seed(0)

    def call(function):
        launched.clear()
        with twins_only():
            expected = function()
        assert not launched
        found = function()
        assert launched
        return found, expected

    return call


def assert_same_with_gradients(both, function, *inputs):
    def with_gradients():
        output = function()
        direction = torch.arange(output.numel(), device=DEVICE).sin().view(output.shape)
        return output, *torch.autograd.grad(output, inputs, direction.to(output.dtype))

    limit = 1e-5 if inputs[0].dtype == torch.float32 else 1e-2
    for found, expected in zip(*both(with_gradients)):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert (found - expected).float().norm() <= limit * expected.float().norm()


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, device=DEVICE, dtype=dtype, requires_grad=True)


def assert_same_convolutions(both, sites, widths, dtype):
    coarse, links = sites.downsample((3, 3, 3), (2, 2, 2), (0, 1, 1))
    for count, neighbours in [(len(sites), sites.neighbours), (len(coarse), links.inverse())]:
        features, weight = random(count, widths[0], dtype=dtype), random(27, *widths)
        function = lambda: sparse_conv(features, weight, neighbours)  # noqa: B023, E731
        assert_same_with_gradients(both, function, features, weight)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("share", "widths"), [(0, (16, 16)), (1, (4, 16)), (0.2, (70, 6)), (0.05, (8, 70))]
)
def test_sparse_convolution(both, share, widths, dtype):
    active = torch.rand(2, 5, 4, 6, device=DEVICE) < share
    sites = Sites.of(active.nonzero(as_tuple=True), active.shape)[0]
    assert_same_convolutions(both, sites, widths, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_sparse_convolution_on_a_real_scan_with_padding(both, real_data, dtype):
    file = min((real_data / "kitti/training/velodyne").iterdir())
    points = torch.tensor(np.fromfile(file, np.float32).reshape(1, -1, 4), device=DEVICE)
    grid = VoxelGrid((0, -40, -3), (70.4, 40, 1), (0.05, 0.05, 0.1))
    cells = voxelize(points, points[..., 0] > 0, grid, 5, 16000 if GPU else 400).cells[0]
    places = (cells * 0, *grid.place(cells)[::-1])
    sites = trace(lambda: Sites.of(places, (1, 41, 1600, 1408)), [len(cells) + 4100 * GPU + 90])[0][
        0
    ]
    assert_same_convolutions(both, sites, (64, 64) if GPU else (16, 16), dtype)


@pytest.fixture(params=["one point", "one place", "lattice", "real"])
def clouds(request):
    torch.manual_seed(0)
    if request.param == "real":
        folder = request.getfixturevalue("real_data") / "sunrgbd"
        files = sorted(folder.glob("sunrgbd_pc_bbox_votes_*/*_pc.npz"))[:2]
        points = np.stack([np.load(file)["pc"][: 20000 if GPU else 5000, :3] for file in files])
        return torch.tensor(points, device=DEVICE).float()
    points = torch.rand(2, 1 if request.param == "one point" else 700, 3, device=DEVICE)
    return (points * 8).round() / 4 * (request.param != "one place")  # exact ties and repeats


def test_farthest_points(both, clouds):
    assert torch.equal(*both(lambda: farthest_points(clouds, 2048 if GPU else 12)))


@pytest.mark.parametrize(("radius", "count"), [(1e-3, 4), (0.25, 16), (0.2, 64), (99, 5)])
def test_ball_query(both, clouds, radius, count):
    centres = group(clouds, farthest_points(clouds, 2048 if GPU else 4))
    centres[:, -1] += 50  # a ball that is empty unless the radius is huge
    assert torch.equal(*both(lambda: ball_query(clouds, centres, radius, count)))


def test_three_nearest(both, clouds):
    queries = torch.cat([clouds[:, :2], torch.rand(2, 500 if GPU else 2, 3, device=DEVICE)], 1)
    assert torch.equal(*both(lambda: three_nearest(clouds[:, :1000], queries)))


@pytest.mark.parametrize(
    ("size", "share", "count"),
    [(50, 0, 5), (1, 1, 3), (60, 1, 70), (2500, 0.8, 900 if GPU else 15)],
)
def test_nms(both, size, share, count):
    corners = torch.randint(
        12, (2, size, 2, 2), device=DEVICE
    ).float()  # with ties, and empty boxes
    boxes, valid = corners.cumsum(2).flatten(2), torch.rand(2, size, device=DEVICE) < share
    assert torch.equal(*both(lambda: ranked_nms(boxes, valid, 0.5, count)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("count", "ratio"), [(0, 0), (6, 0), (6, 2)])
def test_roi_align(both, count, ratio, dtype):
    count, channels, size = (count * 50, 300, 7) if GPU else (count, 5, 2)
    maps = [random(2, channels, 24 // stride, 32 // stride, dtype=dtype) for stride in (2, 4)]
    boxes = (torch.rand(count, 2, 2, device=DEVICE) * 25).cumsum(1).flatten(1) - 4  # some stick out
    boxes[:1], boxes[1:2, 2:] = torch.tensor([0, 0, 32, 24]), boxes[1:2, :2]  # whole, and empty
    number = torch.arange(count, device=DEVICE)
    rois = torch.cat([number[:, None] % 2, boxes], 1)
    pool = lambda: pyramid_roi_align(maps, [0.5, 0.25], rois, number // 2 % 2, size, ratio)  # noqa: E731
    assert_same_with_gradients(both, pool, *maps)
