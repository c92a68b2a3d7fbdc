"""Part-A2's own pieces against loops."""

import math
from collections import defaultdict

import pytest
import torch
from fvcore.nn import sigmoid_focal_loss
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from dw2d3d import detected_weight
from dw2d3d.config import load_config
from dw2d3d.core import DetectedWeight, Weighting
from dw2d3d.modeling.build import build_detector
from dw2d3d.modeling.heads.part_head import VoxelCentres, part_features, part_losses
from dw2d3d.modeling.heads.roi_head import decode_in_roi, encode_in_roi, roi_aware_pool, roi_losses
from dw2d3d.modeling.heads.roi_proposals import Rois, Targets, propose, sample
from dw2d3d.ops import box_corners, paired_iou_3d

CAR = torch.tensor([5, 1, -1, 4, 2, 1.5, 0.0])


def random_boxes(count):
    return CAR + torch.randn(count, 7) * torch.tensor([2, 2, 0.2, 0.3, 0.2, 0.1, 2])


def share_of_box(point, box):
    """Where the point is along l, w and h, from 0 to 1 inside the box."""
    x, y, z = (point - box[:3]).tolist()
    cos, sin = math.cos(box[6]), math.sin(box[6])
    return torch.tensor([cos * x + sin * y, cos * y - sin * x, z]) / box[3:6] + 0.5


def as_voxels(centres):
    """Each frame's (N, 3) centres, whose rows of features follow one another."""
    sizes = list(map(len, centres))
    rows = pad_sequence(torch.arange(sum(sizes)).split(sizes), batch_first=True)
    return VoxelCentres(pad_sequence(centres, batch_first=True, padding_value=math.nan), rows)


def with_padding(boxes, count):
    """Each frame's boxes, filled up with ones that would hold voxels; and the mask of the real."""
    padded = torch.stack([torch.cat([own, random_boxes(count - len(own))]) for own in boxes])
    return padded, torch.arange(count) < torch.tensor(list(map(len, boxes)))[:, None]


def test_pooling_equals_a_loop():
    torch.manual_seed(0)
    rois = [random_boxes(count) for count in (3, 2, 0, 2)]
    centres = [random_boxes(count)[:, :3] for count in (300, 0, 20, 200)]
    features, parts = torch.randn(520, 5).relu(), torch.rand(520, 4)
    frames = torch.repeat_interleave(torch.tensor([300, 0, 20, 200]))
    cells = defaultdict(list)
    for roi, box in zip([0, 1, 2, 3, 4, 9, 10], torch.cat(rois)):
        for voxel, point in enumerate(torch.cat(centres)):
            x, y, z = (share_of_box(point, box) * 4).floor().tolist()
            if frames[voxel] == roi // 3 and all(0 <= index < 4 for index in (x, y, z)):
                cells[roi, z, y, x].append(voxel)
    boxes, valid = with_padding(rois, 3)
    pooled = roi_aware_pool(Rois(boxes, None, valid), as_voxels(centres), features, parts, 4)
    places = list(map(tuple, torch.stack(pooled.sites.places, 1).tolist()))
    assert pooled.sites.shape == (12, 4, 4, 4) and places == sorted(cells) and len(places) > 50
    assert pooled.features.equal(torch.stack([features[cells[p]].amax(0) for p in places]))
    torch.testing.assert_close(pooled.parts, torch.stack([parts[cells[p]].mean(0) for p in places]))


def test_part_losses_equal_a_loop():
    torch.manual_seed(0)
    boxes = [random_boxes(count) for count in (4, 0)]
    centres = [random_boxes(count)[:, :3] for count in (400, 30)]
    logits = torch.randn(430, 4)
    segmentation, parts, ignored = 0, [], 0
    for row, point in enumerate(torch.cat(centres)):
        shares = [(share_of_box(point, box), 0.2 / box[3:6]) for box in boxes[row >= 400]]
        inside = [share for share, _ in shares if ((share - 0.5).abs() <= 0.5).all()]
        if inside:
            parts.append(F.binary_cross_entropy_with_logits(logits[row, :3], inside[0]))
        elif any(((share - 0.5).abs() <= 0.5 + margin).all() for share, margin in shares):
            ignored += 1
            continue
        segmentation += sigmoid_focal_loss(logits[row, 3], torch.tensor(1.0 * bool(inside)), 0.25)
    assert ignored > 10 and len(parts) > 50
    expected = {"loss_seg": segmentation / len(parts), "loss_part": sum(parts) / len(parts)}
    boxes, valid = with_padding(boxes, 6)
    losses = part_losses(logits, as_voxels(centres), boxes, valid.long() - 1)
    torch.testing.assert_close(losses, expected)


def test_only_likely_foreground_passes_its_parts_on():
    probs = torch.tensor([[0.1, 0.5, 0.9, 0.31], [0.1, 0.5, 0.9, 0.29]])
    expected = torch.tensor([[0.1, 0.5, 0.9, 0.31], [0, 0, 0, 0.29]])
    torch.testing.assert_close(part_features(probs.logit()), expected)


def test_training_nms_ignores_yaw_and_testing_nms_does_not():
    boxes = CAR.repeat(3, 1)
    boxes[1, 6], boxes[2, 0] = 1.5, 20
    probs = torch.tensor([[[0.9, 0], [0, 0.8], [0.7, 0]]])
    for count, training, kept in [(9, True, [0, 2]), (2, False, [0, 1])]:
        rois = propose(boxes[None], probs, count, training=training)
        assert rois.boxes[rois.valid].equal(boxes[kept])


@pytest.mark.parametrize(
    ("offered", "expected"),  # positives, hard negatives, easy negatives
    [
        ((200, 200, 100), (70, 47, 11)),
        ((10, 20, 200), (10, 20, 98)),
        ((10, 5, 0), (10, 118, 0)),
        ((90, 0, 0), (70, 0, 0)),
        ((0, 0, 0), (0, 0, 0)),
    ],
)
def test_rois_are_drawn_in_the_recipes_shares(offered, expected):
    torch.manual_seed(0)
    kinds = torch.repeat_interleave(torch.tensor(offered))
    boxes = CAR.repeat(len(kinds), 1)
    boxes[:, 0] += torch.tensor([0.2, 2.0, 0.0])[kinds] + 0.1 * torch.rand(len(kinds))
    probs = torch.eye(2)[(kinds == 2).long()]  # the easy ones fit, but are of another class
    truth = torch.stack([CAR + torch.tensor([0, 9, 0, 0, 0, 0, 0]), CAR])
    boxes, valid = with_padding([boxes], 600)
    offer = Rois(boxes, F.pad(probs, (0, 0, 0, 600 - len(probs)))[None], valid)
    rois, targets = sample(offer, truth[None], torch.tensor([[1, 0]]), 128)
    rois, targets = (type(x)(*(field[rois.valid] for field in x)) for x in (rois, targets))
    bands = 2 - torch.bucketize(targets.ious, torch.tensor([0.1, 0.55]))
    assert bands.bincount(minlength=3).tolist() == list(expected)
    assert (targets.boxes[bands < 2] == CAR).all()
    torch.testing.assert_close(targets.ious[bands < 2], paired_iou_3d(rois.boxes[bands < 2], CAR))
    assert len(rois.boxes[bands == 0].unique(dim=0)) == expected[0]


def test_coding_is_in_the_rois_frame_and_never_reverses_its_yaw():
    roi = torch.tensor([[10, 5, -1, 4, 3, 2, math.pi / 2]])
    box = torch.tensor([[9, 7, 0, 8, 3, 2, -math.pi / 2 + 0.1]])
    residuals = torch.tensor([[0.4, 0.2, 0.5, math.log(2), 0, 0, 0.1]])
    torch.testing.assert_close(encode_in_roi(box, roi), residuals)
    box[0, 6] += math.pi
    torch.testing.assert_close(decode_in_roi(residuals, roi), box)


@pytest.mark.parametrize("dw", [False, True])
def test_roi_losses_equal_a_loop(dw):
    torch.manual_seed(0)
    truth = random_boxes(40)
    boxes = truth + 0.15 * torch.randn(40, 7)
    boxes[::2, 6] += math.pi
    all_probs, ious = torch.rand(40, 3), paired_iou_3d(boxes, truth)
    logits, residuals = torch.randn(40), 0.02 * torch.randn(40, 7)
    refined, terms = decode_in_roi(residuals, boxes), []
    positive = (ious >= 0.55).nonzero()[:, 0]
    for row in positive:
        either = [truth[row] + torch.tensor([0] * 6 + [yaw]) for yaw in (0, math.pi)]
        distances = [(box_corners(refined[row]) - box_corners(b)).norm(dim=1) for b in either]
        corner = sum(d**2 / 2 if d < 1 else d - 0.5 for d in torch.minimum(*distances)) / 8
        errors = (residuals - encode_in_roi(truth, boxes))[row].abs()
        box = sum(4.5 * e**2 if e < 1 / 9 else e - 1 / 18 for e in errors)
        terms.append(torch.stack([box, corner]))
    probs, refined_ious = all_probs[positive], paired_iou_3d(refined, truth)[positive]
    weights = detected_weight(probs, probs.argmax(1), refined_ious, iou_threshold=0.5, beta=3)
    assert 10 < len(positive) < 40 and weights.std() > 0.05
    means = (torch.stack(terms) * (weights[:, None] if dw else 1)).mean(0)
    score = F.binary_cross_entropy(logits.sigmoid(), (2 * ious - 0.5).clamp(0, 1))
    weighting = DetectedWeight(0.5, beta=3) if dw else Weighting(0.5)
    rois = Rois(boxes[None], all_probs[None], torch.ones(1, 40, dtype=torch.bool))
    targets = Targets(truth[None], ious[None], torch.arange(40)[None])
    losses, _ = roi_losses(logits, residuals, rois, targets, weighting, "exact")
    torch.testing.assert_close(list(losses.values()), [score, *means])


@pytest.mark.parametrize(
    ("config", "option", "weighted"),
    [
        ("parta2_dw", "0", [True, False]),
        ("parta2_dw", "1", [True, True]),
        ("parta2", "1", [False] * 2),
    ],
)
def test_dw_reaches_the_second_stage_only_by_option(config, option, weighted):
    model = build_detector(load_config(config, ["MODEL.DW.PARTA2_ROIS", option], demo=True))
    stages = (model.head.weighting, model.roi_weighting)
    assert [isinstance(stage, DetectedWeight) for stage in stages] == weighted
