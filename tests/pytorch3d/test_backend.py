import json
import math
from pathlib import Path
from unittest import mock

import pytest
import torch

from dw2d3d.ops import box_corners, paired_iou_3d, pairwise_iou_3d

pytorch3d_ops = pytest.importorskip("pytorch3d.ops", reason="PyTorch3D is not installed")

CASES = json.loads((Path(__file__).parents[1] / "ops" / "iou_cases.json").read_text())
CAR = [1.0, 2.0, -1.0, 4.0, 1.8, 1.5, 0.3]


@pytest.fixture
def pairs():
    """60 boxes on 5 targets in no order, rotated well away from parallel, where PyTorch3D errs."""
    torch.manual_seed(0)
    targets = torch.tensor(CAR) + torch.rand(5, 7) * torch.tensor([20, 20, 1, 1, 0.3, 0.3, 6])
    targets = targets[torch.randint(5, (60,))]
    return targets + 0.2 + 0.4 * torch.rand(60, 7), targets


def backend(a, b):
    return paired_iou_3d(a, b, backend="pytorch3d")


def test_calls_box3d_overlap_once_for_each_target(pairs):
    with mock.patch.object(
        pytorch3d_ops, "box3d_overlap", wraps=pytorch3d_ops.box3d_overlap
    ) as spy:
        backend(*pairs)
    assert [len(call.args[1]) for call in spy.call_args_list] == [1] * 5
    assert sum(len(call.args[0]) for call in spy.call_args_list) == 60


def test_returns_what_box3d_overlap_says(pairs):
    def overlap(a, b):
        return None, torch.full((len(a), len(b)), 0.125)

    with mock.patch.object(pytorch3d_ops, "box3d_overlap", overlap):
        assert backend(*pairs).tolist() == [0.125] * 60


def test_agrees_with_direct_calls(pairs):
    _, direct = pytorch3d_ops.box3d_overlap(*map(box_corners, pairs))
    assert direct.diagonal().min() > 0.1
    torch.testing.assert_close(backend(*pairs), direct.diagonal(), rtol=0, atol=1e-4)
    torch.testing.assert_close(pairwise_iou_3d(*pairs, "pytorch3d"), direct, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 1e4), (1e3, 0), (0.1, 0)])
def test_agrees_with_the_exact_backend_at_any_size_and_place(pairs, scale, shift):
    for boxes in pairs:
        boxes[:, :6] *= scale
        boxes[:, :3] += shift
    torch.testing.assert_close(backend(*pairs), paired_iou_3d(*pairs), rtol=0, atol=1e-3)


def test_improper_boxes_give_0_beside_proper_ones():
    faults = [(i, value) for i in range(7) for value in (math.nan, math.inf, -math.inf)]
    faults += [(i, value) for i in (3, 4, 5) for value in (0, -1, 1e-9, 1e30)]
    boxes = torch.tensor([[*CAR[:i], value, *CAR[i + 1 :]] for i, value in faults] + [CAR])
    car = torch.tensor(CAR)
    for ious in (backend(boxes, car), backend(car, boxes)):
        assert ious.tolist() == pytest.approx([0] * len(faults) + [1], abs=1e-4)


@pytest.mark.parametrize("decades", [(-7, 3), (-3, 2.5), (-30, 30)])
def test_never_raises_on_needles_plates_or_huge_boxes(decades):
    torch.manual_seed(0)
    sizes = 10 ** torch.empty(2, 1000, 3).uniform_(*decades)
    centres = sizes.amax(2, keepdim=True) * (torch.rand(2, 1000, 3) - 0.5)
    a, b = torch.cat([centres, sizes, 7 * torch.rand(2, 1000, 1)], 2)
    ious = torch.cat([backend(a, b), backend(a, a), backend(a, torch.tensor(CAR))])
    assert ious.min() >= 0 and ious.max() <= 1


def test_a_plate_whose_thickness_is_lost_in_rounding_gives_0():
    assert backend(torch.tensor([0, 0, 70, 150, 150, 1.8e-6, 0]), torch.tensor(CAR)) == 0


def test_never_raises_on_pairs_that_libraries_got_wrong():
    a, b = (torch.tensor([case[key] for case in CASES]) for key in "ab")
    ious = torch.cat([backend(a, b), backend(b, a)])
    assert ious.min() >= 0 and ious.max() <= 1


def test_leaves_its_inputs_alone_and_carries_no_gradient(pairs):
    copies = [boxes.clone().requires_grad_() for boxes in pairs]
    assert not backend(*copies).requires_grad
    assert all(map(torch.equal, copies, pairs))


def test_precision(pairs):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        under_autocast = backend(*pairs)
    assert under_autocast.equal(backend(*pairs))
    assert backend(*(boxes.bfloat16() for boxes in pairs)).dtype == torch.float32
    assert backend(*(boxes.double() for boxes in pairs)).dtype == torch.float64


def test_shapes(pairs):
    a, b = pairs
    assert backend(a.reshape(3, 20, 7), b.reshape(3, 20, 7)).equal(backend(a, b).reshape(3, 20))
    assert backend(a[:0], b[:0]).shape == (0,)
    assert pairwise_iou_3d(a, b[:0], "pytorch3d").shape == (60, 0)
    with pytest.raises(ValueError, match="boxes must have shape"):
        backend(a[:, :5], b[:, :5])
