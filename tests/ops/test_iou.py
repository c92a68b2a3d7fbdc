import json
import math
import sys
from pathlib import Path

import pytest
import torch
from shapely import affinity, box, intersection

from dw2d3d import ops

NAN, INF = math.nan, math.inf
CASES = json.loads(Path(__file__).with_name("iou_cases.json").read_text())
CAR = [1.0, 2.0, -1.0, 4.0, 1.8, 1.5, 0.3]
PAIRED = [ops.paired_iou_3d, ops.paired_iou_bev]
PAIRWISE = [ops.pairwise_iou_3d, ops.pairwise_iou_bev]
KINDS = [
    "random",
    "identical",
    "parallel",
    "nearly parallel",
    "touching",
    "nested",
    "thin",
    "tiny",
    "far apart",
    "far from the origin",
]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def uniform(low, high, *shape):
    return torch.empty(shape, dtype=torch.float64).uniform_(low, high)


def random_boxes(n):
    return torch.cat([uniform(-1.5, 1.5, n, 3), uniform(0.5, 5, n, 3), uniform(-7, 7, n, 1)], 1)


def pairs(kind, n=200):
    a, b = random_boxes(n), random_boxes(n)
    quarter_turns = torch.randint(-2, 3, (n,)).double() * math.pi / 2
    if kind == "identical":
        b = a.clone()
    elif kind == "parallel":
        b[:, 6] = a[:, 6] + quarter_turns
    elif kind == "nearly parallel":
        b = a + 10 ** uniform(-14, -1, n, 1) * uniform(-1, 1, n, 7)
        b[:, 6] += quarter_turns
    elif kind == "touching":
        # Whole and half steps along a box's own axes: shared faces, edges and corners.
        along, across, up = (torch.randint(-2, 3, (n, 3)) / 2 * a[:, 3:6]).T
        b = a.clone()
        b[:, :3] += torch.stack([*ops.rotate(along, across, a[:, 6]), up], 1)
    elif kind == "nested":
        b[:, :3] = a[:, :3] + uniform(-0.05, 0.05, n, 3)
        b[:, 3:6] = a[:, 3:6].amin(1, keepdim=True) * uniform(0.2, 0.5, n, 3)
    elif kind == "thin":
        a[:, 4] /= 1000
    elif kind == "tiny":
        a[:, :6] /= 1e4
        b[:, :6] /= 1e4
    elif kind == "far apart":
        b[:, 0] += 10 ** uniform(1, 8, n)
    elif kind == "far from the origin":
        a[:, :3] += 1e5
        b[:, :3] += 1e5
    return a, b


def shapely_ious(a, b):
    """(N,) 3D and (N,) BEV IoUs by polygon clipping."""
    ious = []
    for pair in zip(a.tolist(), b.tolist()):
        footprints, bottoms, tops, volumes = [], [], [], []
        for x, y, z, length, width, height, yaw in pair:
            upright = box(-length / 2, -width / 2, length / 2, width / 2)
            rotated = affinity.rotate(upright, yaw, (0, 0), use_radians=True)
            footprints.append(affinity.translate(rotated, x - pair[0][0], y - pair[0][1]))
            bottoms.append(z - height / 2)
            tops.append(z + height / 2)
            volumes.append(length * width * height)
        # Without a grid, GEOS can lose the whole intersection of polygons that share an edge.
        area = intersection(*footprints, grid_size=1e-12 * pair[0][3]).area
        volume = area * max(min(tops) - max(bottoms), 0)
        areas = footprints[0].area + footprints[1].area
        ious.append((volume / (sum(volumes) - volume), area / (areas - area)))
    return torch.tensor(ious, dtype=a.dtype).T


def assert_near(found, expected):
    tolerance = 1e-5 if expected.dtype == torch.float32 else 1e-9
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_matches_shapely(kind, dtype):
    a, b = (boxes.to(dtype) for boxes in pairs(kind))
    for paired, pairwise, expected in zip(PAIRED, PAIRWISE, shapely_ious(a, b)):
        for found in (paired(a, b), paired(b, a), pairwise(a, b).diagonal()):
            assert_near(found, expected)
            assert found.min() >= 0 and found.max() <= 1


@pytest.mark.parametrize("pairs_at_once", [1, 100, 2**20])
def test_pairwise_matches_shapely_in_every_cell(monkeypatch, pairs_at_once):
    monkeypatch.setattr(ops.iou, "_PAIRS_AT_ONCE", pairs_at_once)
    monkeypatch.setattr(ops.iou, "_PAIRS_IN_CACHE", 7)
    a, b = random_boxes(23), random_boxes(17)
    a[:, :2] *= 4
    expected = shapely_ious(a.repeat_interleave(17, 0), b.repeat(23, 1)).reshape(2, 23, 17)
    for paired, pairwise, table in zip(PAIRED, PAIRWISE, expected):
        assert_near(pairwise(a, b), table)
        assert_near(paired(a[:, None], b), table)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["source"].split(".com/")[-1])
def test_pairs_that_other_libraries_got_wrong(case, dtype):
    a, b = (torch.tensor([case[key]], dtype=dtype) for key in "ab")
    for iou in (ops.paired_iou_3d, ops.pairwise_iou_3d):
        assert [iou(a, b).item(), iou(b, a).item()] == pytest.approx([case["iou"]] * 2, abs=1e-3)


def test_disjoint_boxes_give_exactly_0():
    a, b = random_boxes(300).float(), random_boxes(300).float()
    a[:, :2] *= 4
    assert ops.paired_iou_bev(a, b).bool().equal(shapely_ious(a, b)[1].bool())


@pytest.mark.parametrize("iou", PAIRED + PAIRWISE)
def test_improper_boxes_give_0_and_no_gradient(iou):
    faults = [(i, value) for i in range(7) for value in (NAN, INF, -INF)]
    faults += [(i, value) for i in (3, 4, 5) for value in (0, -1)]
    bad = torch.tensor([[*CAR[:i], value, *CAR[i + 1 :]] for i, value in faults])
    bad = torch.cat([bad, torch.zeros(1, 7), -torch.ones(1, 7)]).requires_grad_()
    good = torch.tensor([CAR] * len(bad), requires_grad=True)
    ious = torch.stack([iou(bad, good), iou(good, bad), iou(bad, bad)])
    ious.sum().backward()
    assert not ious.any() and not bad.grad.any() and not good.grad.any()


@pytest.mark.parametrize("iou", PAIRED + PAIRWISE)
def test_extreme_boxes_stay_between_0_and_1(iou):
    a, b = (10 ** uniform(-40, 38.5, 2, 300, 7)).float()
    ious = torch.stack([iou(a, b), iou(a, a)])
    assert ious.min() >= 0 and ious.max() <= 1


def test_no_boxes():
    none, some = torch.zeros(0, 7), random_boxes(3)
    for paired, pairwise in zip(PAIRED, PAIRWISE):
        assert paired(none, none).shape == (0,)
        assert (pairwise(none, some).shape, pairwise(some, none).shape) == ((0, 3), (3, 0))


@pytest.mark.parametrize("iou", PAIRED + PAIRWISE)
@pytest.mark.parametrize("kind", ["random", "nested", "parallel"])
def test_gradients_match_finite_differences(iou, kind):
    boxes = [x.requires_grad_() for x in pairs(kind, 12)]
    assert torch.autograd.gradcheck(iou, boxes, fast_mode=True)


@pytest.mark.parametrize("iou", PAIRED)
@pytest.mark.parametrize("kind", ["identical", "nearly parallel", "touching", "far apart"])
def test_gradients_are_bounded_at_kinks(iou, kind):
    a, b = (x.float().requires_grad_() for x in pairs(kind, 2000))
    iou(a, b).sum().backward()
    # Moving or rotating boxes of 0.5 to 5 m cannot change their IoU faster.
    assert a.grad.abs().max() < 20 and b.grad.abs().max() < 20


@pytest.mark.parametrize("iou", PAIRED + PAIRWISE)
def test_precision(iou):
    a, b = (x.float() for x in pairs("random", 30))
    with torch.autocast("cpu", dtype=torch.bfloat16):
        under_autocast = iou(a, b)
    assert under_autocast.equal(iou(a, b))
    assert iou(a.bfloat16(), b.half()).equal(iou(a.bfloat16().float(), b.half().float()))
    assert iou(a, b.double()).dtype == torch.float64


@pytest.mark.parametrize("iou", PAIRED)
def test_paired_compiles_into_one_graph(iou):
    a, b = pairs("random", 30)
    assert torch.compile(iou, fullgraph=True, backend="eager")(a, b).equal(iou(a, b))


@pytest.mark.parametrize("iou", PAIRED)
def test_paired_reads_nothing_back_to_the_host(iou):
    boxes = torch.empty(2, 5, 7, device="meta")
    assert iou(boxes, boxes).shape == (2, 5)


@pytest.mark.parametrize(
    ("iou", "shape"),
    [
        *((iou, (3, 5)) for iou in PAIRED + PAIRWISE),
        *((iou, shape) for iou in PAIRWISE for shape in [(7,), (2, 7, 7)]),
    ],
)
def test_refuses_other_shapes(iou, shape):
    with pytest.raises(ValueError, match="boxes must have shape"):
        iou(torch.ones(shape), torch.ones(shape))


@pytest.mark.parametrize("iou", [ops.paired_iou_3d, ops.pairwise_iou_3d])
def test_backend_errors_say_what_to_do(monkeypatch, iou):
    boxes = torch.tensor([CAR])
    with pytest.raises(ValueError, match="'exact' or 'pytorch3d', not 'mmcv'"):
        iou(boxes, boxes, "mmcv")
    monkeypatch.setitem(sys.modules, "pytorch3d.ops", None)
    with pytest.raises(ImportError, match=r"(?s)pip install .*/pytorch3d.*'exact' backend"):
        iou(boxes, boxes, "pytorch3d")
