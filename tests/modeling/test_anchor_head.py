"""The 3D anchor head against loops over all anchors."""

import math

import pytest
import torch
from fvcore.nn import sigmoid_focal_loss

from dw2d3d import detected_weight
from dw2d3d.core import DetectedWeight, Weighting
from dw2d3d.modeling.heads.anchor_head import AnchorHead
from dw2d3d.modeling.heads.anchors import AnchorClass, AnchorGrid, assign, decode, encode
from dw2d3d.ops import paired_iou_3d, wrap_angle

CLASSES = [
    AnchorClass((3.9, 1.6, 1.56), -1, 0.45, 0.6),
    AnchorClass((0.8, 0.6, 1.73), 0.2, 0.35, 0.5),
]
COLUMNS, ROWS, STEP = 40, 30, 0.32


def grid():
    return AnchorGrid(CLASSES, (0.16, -4.64), (STEP, STEP), (COLUMNS, ROWS))


def all_anchors():
    return torch.tensor(
        [
            [0.16 + column * STEP, -4.64 + row * STEP, anchor.z, *anchor.size, yaw]
            for row in range(ROWS)
            for column in range(COLUMNS)
            for anchor in CLASSES
            for yaw in (0, 1.57)
        ],
        dtype=torch.float64,
    )


def random_targets(seed, frames=2, count=10):
    """Crowded boxes of many sizes, some over the edge of the grid, and some padding."""
    torch.manual_seed(seed)
    labels = torch.randint(-1, 2, (frames, count))
    sizes = torch.tensor([anchor.size for anchor in CLASSES])[labels]
    sizes *= (0.25 * torch.randn(frames, count, 3)).exp()
    centres = torch.rand(frames, count, 3) * torch.tensor([12.8, 9.6, 1]) - torch.tensor(
        [0, 4.8, 1]
    )
    return torch.cat([centres, sizes, torch.rand(frames, count, 1) * 6.28 - 3.14], 2), labels


def nearest_bev_iou(box, anchors):
    def rectangle(b):
        crosswise = b[..., 6:].sin().abs() > b[..., 6:].cos().abs()
        half = torch.where(crosswise, b[..., [4, 3]], b[..., [3, 4]]) / 2
        return b[..., :2] - half, b[..., :2] + half

    (low, high), (lows, highs) = rectangle(box), rectangle(anchors)
    shared = (torch.minimum(high, highs) - torch.maximum(low, lows)).clamp(min=0).prod(1)
    return shared / (box[3] * box[4] + anchors[:, 3] * anchors[:, 4] - shared)


def slow_assign(boxes, labels):
    """Each anchor's box, or −1 for background, or −2 for ignored."""
    anchors = all_anchors()
    own_class = torch.arange(len(anchors)) // 2 % 2
    ious = torch.stack([nearest_bev_iou(box.double(), anchors) for box in boxes])
    ious *= labels[:, None] == own_class
    owners = torch.full((len(anchors),), -2)
    for label, anchor in enumerate(CLASSES):
        owners[(own_class == label) & (ious.amax(0) < anchor.negative_iou)] = -1
        positive = (own_class == label) & (ious.amax(0) >= anchor.positive_iou)
        owners[positive] = ious.argmax(0)[positive]
    for box, row in enumerate(ious):
        if row.max() >= CLASSES[labels[box]].negative_iou:
            owners[row >= row.max() - 1e-9] = box
    return owners


def test_anchors_are_numbered_as_the_predictions_are():
    anchors = grid()
    torch.testing.assert_close(anchors(torch.arange(anchors.count)), all_anchors().float())
    head = AnchorHead(1, anchors, Weighting(0.5))
    features = torch.zeros(1, 1, ROWS, COLUMNS)
    blank = head(features)
    features[0, 0, 7, 11] = 1
    changed = (head(features) != blank).any(2)[0]
    expected = torch.tensor([[0.16 + 11 * STEP, -4.64 + 7 * STEP]] * 4).double()
    torch.testing.assert_close(all_anchors()[changed, :2], expected)
    torch.testing.assert_close(blank[0, :, :2].sigmoid(), torch.full((anchors.count, 2), 0.01))


@pytest.mark.parametrize("seed", range(20))
def test_assignment_equals_comparing_every_anchor_with_every_box(seed):
    boxes, labels = random_targets(seed)
    match = assign(grid(), boxes, labels)
    for frame in range(2):
        owners = torch.where(match.is_background[frame], -1, -2)
        valid = match.valid & (match.frames == frame)
        owners[match.anchors[valid]] = match.boxes[valid]
        assert owners.equal(slow_assign(boxes[frame], labels[frame]))
        assert valid.sum() == (owners >= 0).sum()


@pytest.mark.parametrize("seed", range(10))
def test_matching_any_class_gives_each_classs_anchors_every_box(seed):
    boxes, labels = random_targets(seed, frames=1)
    labels[0, ::2] = (boxes[0, ::2, 3] > 2).long()  # at odds with their sizes
    match = assign(grid(), boxes, labels, any_class=True)
    owners = torch.where(match.is_background[0], -1, -2)
    owners[match.anchors[match.valid]] = match.boxes[match.valid]
    anchor_class = torch.arange(len(owners)) // 2 % 2
    as_each = [slow_assign(boxes[0], torch.where(labels[0] < 0, -1, c)) for c in range(2)]
    assert owners.equal(torch.where(anchor_class == 0, *as_each))
    assert (labels[0, owners] != anchor_class)[owners >= 0].any()


def test_a_box_keeps_all_its_positives_however_many():
    lenient = AnchorGrid([AnchorClass((4, 4, 1.5), -1, 0.45, 0.45)], (0, 0), (0.32, 0.32), (40, 40))
    box = torch.tensor([6.4, 6.4, -1, 4, 4, 1.5, 0])
    match = assign(lenient, box.view(1, 1, 7), torch.zeros(1, 1, dtype=torch.long))
    assert match.valid.sum() == (~match.is_background).sum() > 100


def test_coding():
    anchor = torch.tensor([1.0, 2, -1, 4, 3, 2, 1.57])
    box = torch.tensor([2.0, 4, 0, 8, 3, 1, 2])
    expected = torch.tensor([0.2, 0.4, 0.5, math.log(2), 0, -math.log(2), 0.43])
    torch.testing.assert_close(encode(box, anchor), expected)
    torch.testing.assert_close(decode(expected, anchor), box)


def slow_losses(predictions, boxes, labels, dw):
    anchors = all_anchors().float()
    background, normalizer, terms, samples = 0, 0, [], []
    for frame, outputs in enumerate(predictions):
        owners = slow_assign(boxes[frame], labels[frame])
        logits = outputs[owners == -1, :2]
        background += sigmoid_focal_loss(logits, torch.zeros_like(logits), 0.25, 2, "sum")
        normalizer += max((owners >= 0).sum(), 1)
        for i in (owners >= 0).nonzero()[:, 0]:
            box, label = boxes[frame, owners[i]], labels[frame, owners[i]]
            logits, residuals, directions = outputs[i].split([2, 7, 2])
            focal = sigmoid_focal_loss(logits, torch.eye(2)[label], 0.25, 2, "sum")
            *errors, yaw = residuals - encode(box, anchors[i])
            errors = [error.abs() for error in [*errors, yaw.sin()]]
            l1 = sum(4.5 * e**2 if e < 1 / 9 else e - 1 / 18 for e in errors)
            backwards = int(math.cos(box[6]) < 0)
            terms.append(torch.stack([focal, 2 * l1, -0.2 * directions.log_softmax(0)[backwards]]))
            iou = paired_iou_3d(decode(residuals, anchors[i]), box)
            samples.append((logits.sigmoid(), label, iou))
    weights = detected_weight(*map(torch.stack, zip(*samples)), iou_threshold=[0.3, 0.1], beta=2)
    assert weights.std() > 0.02
    sums = (torch.stack(terms) * (weights[:, None] if dw else 1)).sum(0)
    return [(sums[0] + background) / normalizer, sums[1] / normalizer, sums[2] / normalizer]


@pytest.mark.parametrize("dw", [False, True])
def test_losses_and_gradients_equal_a_loop(dw):
    boxes, labels = random_targets(3, frames=3)
    labels[1] = -1  # a frame with no object
    boxes[labels < 0] = math.nan
    weighting = DetectedWeight([0.3, 0.1], beta=2) if dw else Weighting(0.5)
    head = AnchorHead(1, grid(), weighting)
    scale = torch.tensor([2, 2] + [0.05] * 7 + [1, 1])
    predictions = (torch.randn(3, grid().count, 11) * scale).requires_grad_()
    losses = list(head.losses(predictions, boxes, labels)[0].values())
    expected = slow_losses(predictions, boxes.nan_to_num(1), labels, dw)
    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=1e-6)
    gradients = [torch.autograd.grad(sum(terms), predictions) for terms in (losses, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("count", [0, 4])
def test_a_batch_with_no_object_has_only_background_loss(count):
    head = AnchorHead(1, grid(), DetectedWeight(0.5))
    predictions = torch.randn(2, grid().count, 11, requires_grad=True)
    losses, _ = head.losses(predictions, torch.zeros(2, count, 7), torch.full((2, count), -1))
    sum(losses.values()).backward()
    assert losses["loss_cls"] > 0 and losses["loss_box"] == losses["loss_dir"] == 0
    assert predictions.grad.isfinite().all()


@pytest.mark.parametrize("yaw", [-3.0, -1.6, -1.5, 0.0, 1.5, 1.6, 3.0])
@pytest.mark.parametrize("half_turns", [0, 1])
def test_perfect_predictions_detect_the_box_once_and_facing_the_right_way(yaw, half_turns):
    box = torch.tensor([6.0, 0.5, -0.9, 4.1, 1.7, 1.5, yaw])
    positive = slow_assign(box[None], torch.tensor([0])) == 0
    assert positive.sum() > 1
    predictions = torch.full((grid().count, 11), -9.0)
    predictions[positive, 0] = 3
    predictions[:, 2:9] = encode(box, all_anchors().float())
    predictions[:, 8] += half_turns * math.pi  # which the box loss allows
    predictions[:, 9 + (math.cos(yaw) < 0)] = 0
    found = AnchorHead(1, grid(), Weighting(0.5)).detect(predictions)
    assert found.labels.tolist() == [0]
    torch.testing.assert_close(found.boxes[0, :6], box[:6])
    assert wrap_angle(found.boxes[0, 6] - yaw).abs() < 1e-5
