import math

import pytest
import torch
from torchvision.ops import box_iou

from dw2d3d.ops import paired_iou_2d


@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.long]
)
def test_matches_torchvision(dtype):
    torch.manual_seed(0)
    corners = 800 * torch.rand(50, 2)
    # Areas of this size overflow float16.
    boxes = torch.cat([corners, corners + 20 + 600 * torch.rand(50, 2)], 1).to(dtype)
    expected = box_iou(boxes.double(), boxes.double()).to(torch.promote_types(dtype, torch.float32))
    torch.testing.assert_close(paired_iou_2d(boxes[:, None], boxes), expected)


@pytest.mark.parametrize(
    "box",
    [
        (1, 1, 1, 1),
        (1, 1, 1, 3),
        (3, 3, 1, 1),
        (3, 1, 1, 3),
        (0, 0, math.nan, 2),
        (0, 0, math.inf, 2),
    ],
)
def test_improper_boxes_give_0(box):
    bad, good = torch.tensor([box, (0.0, 0, 4, 4)])
    assert paired_iou_2d(bad, good) == paired_iou_2d(good, bad) == paired_iou_2d(bad, bad) == 0


def test_boxes_without_area_have_no_gradient():
    boxes = torch.zeros(2, 4, requires_grad=True)
    paired_iou_2d(*boxes).backward()
    assert not boxes.grad.any()


def test_no_boxes():
    assert paired_iou_2d(torch.zeros(0, 4), torch.zeros(0, 4)).shape == (0,)
