import math

import pytest
import torch

from dw2d3d.ops import paired_iou_bev, rotated_nms


def slow_nms(boxes, scores, threshold, classes):
    ious = paired_iou_bev(boxes[:, None], boxes).tolist()
    kept = []
    for i in sorted(range(len(boxes)), key=lambda i: -scores[i]):
        if not any(ious[k][i] > threshold and classes[k] == classes[i] for k in kept):
            kept.append(i)
    return kept


def in_a_row(xs):
    return torch.tensor([[x, 0.0, 0, 3, 1, 1, 0] for x in xs])


@pytest.mark.parametrize("threshold", [0, 0.01, 0.3, 0.7])
@pytest.mark.parametrize("class_count", [1, 3])
def test_matches_a_greedy_loop(threshold, class_count):
    torch.manual_seed(0)
    n = 600
    boxes = torch.cat([20 * torch.rand(n, 3), 2 + 2 * torch.rand(n, 3), 6 * torch.rand(n, 1)], 1)
    scores = torch.randint(100, (n,)) / 100  # with ties
    classes = torch.randint(class_count, (n,))
    expected = slow_nms(boxes, scores.tolist(), threshold, classes.tolist())
    assert 10 < len(expected) < n
    kept = rotated_nms(boxes, scores, threshold, classes if class_count > 1 else None)
    assert kept.tolist() == expected


def test_a_suppressed_box_suppresses_nothing():
    # Each box overlaps only its neighbours, so its fate hangs on all the boxes before it.
    kept = rotated_nms(in_a_row(range(0, 1200, 2)), -torch.arange(600.0), 0.1)
    assert kept.tolist() == list(range(0, 600, 2))


def test_an_iou_at_the_threshold_is_kept():
    boxes, scores = in_a_row([0, 1]), torch.tensor([0.1, 0.9])
    assert rotated_nms(boxes, scores, 0.5).tolist() == [1, 0]
    assert rotated_nms(boxes, scores, 0.499).tolist() == [1]


def test_improper_boxes_suppress_nothing():
    boxes = in_a_row([math.nan, 0, 0, 0, 0])
    boxes[1, 3], boxes[2, 4] = math.inf, 0
    assert rotated_nms(boxes, -torch.arange(5.0), 0.1).tolist() == [0, 1, 2, 3]


def test_no_boxes():
    kept = rotated_nms(torch.zeros(0, 7), torch.zeros(0), 0.5, torch.zeros(0))
    assert (kept.shape, kept.dtype) == ((0,), torch.long)
