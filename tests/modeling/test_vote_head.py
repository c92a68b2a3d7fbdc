"""VoteNet's head against loops over its seeds and proposals."""

import math

import pytest
import torch
from torch.nn import functional as F

from dw2d3d import detected_weight
from dw2d3d.core import DetectedScore, DetectedWeight, Weighting
from dw2d3d.modeling.heads.vote_head import (
    Proposals,
    VoteHead,
    decode,
    encode_heading,
    output_widths,
    proposal_losses,
    vote_loss,
)
from dw2d3d.ops import paired_iou_3d, points_in_boxes, wrap_angle

MEANS = torch.tensor([[2.0, 1.5, 1.0], [0.8, 0.9, 1.2], [1.0, 1.0, 1.0]])


def random_scenes():
    """Three crowded frames, of which the second is empty. Padding lies among the real boxes."""
    torch.manual_seed(0)
    labels = torch.randint(-1, 3, (3, 9))
    labels[1] = -1
    sizes = MEANS[labels] * (0.1 * torch.randn(3, 9, 3)).exp()
    boxes = torch.cat([1.2 * torch.rand(3, 9, 3), sizes, 7 * torch.rand(3, 9, 1) - 3.5], 2)
    return boxes, labels


def test_the_vote_loss_equals_a_loop():
    boxes, labels = random_scenes()
    boxes[..., 3:6] *= 1.5
    seeds = torch.rand(3, 60, 3) * 3 - 1
    votes, errors, most = seeds + 0.3 * torch.randn(3, 60, 3), [], 0
    for frame in range(3):
        own = boxes[frame, labels[frame] >= 0]
        for vote, inside in zip(votes[frame], points_in_boxes(seeds[frame], own).T):
            centres, most = list(own[inside, :3]), max(most, inside.sum())
            if centres:
                errors.append(min((vote - c).abs().sum() for c in centres[:2] + centres[-1:]))
    assert most > 3 and 20 < len(errors) < 120
    torch.testing.assert_close(
        vote_loss(seeds, votes, boxes, labels), 10 * sum(errors) / len(errors)
    )


def slow_losses(proposals, boxes, labels, dw):
    terms, samples, objectness, coverage = [], [], [], []
    decoded = decode(proposals, MEANS)
    for frame in range(3):
        own, classes = boxes[frame, labels[frame] >= 0], labels[frame, labels[frame] >= 0]
        coverage += [(proposals.centres[frame] - box[:3]).square().sum(1).min() for box in own]
        for number in range(proposals.clusters.shape[1]):
            one = Proposals(*(field[frame, number] for field in proposals))
            distances = (own[:, :3] - one.clusters).norm(dim=1)
            if not len(own) or distances.min() > 0.6:
                objectness.append(-0.2 * one.objectness.log_softmax(0)[0])
            elif distances.min() < 0.3:
                objectness.append(-0.8 * one.objectness.log_softmax(0)[1])
                box, label = own[distances.argmin()], classes[distances.argmin()]
                heading = int((box[6] + math.pi / 12) % (2 * math.pi) / (math.pi / 6))
                residual = wrap_angle(box[6] - heading * math.pi / 6) / (math.pi / 12)
                stretch = box[3:6] / MEANS[label] - 1
                terms.append(
                    [
                        F.cross_entropy(one.classes, label),
                        10 * (own[:, :3] - one.centres).square().sum(1).min(),
                        F.cross_entropy(one.sizes, label),
                        10 / 3 * F.smooth_l1_loss(one.stretches[label], stretch, reduction="sum"),
                        F.cross_entropy(one.headings, torch.tensor(heading)),
                        10 * F.smooth_l1_loss(one.yaw_residuals[heading], residual),
                    ]
                )
                iou = paired_iou_3d(decoded[frame, number], box)
                samples.append((one.classes.softmax(0), label, iou))
    weights = detected_weight(*map(torch.stack, zip(*samples)), iou_threshold=0.25, beta=3)
    assert len(terms) > 20 and weights.std() > 0.05
    means = (torch.stack(list(map(torch.stack, terms))) * (weights[:, None] if dw else 1)).mean(0)
    return [*means, 5 * sum(objectness) / len(objectness), 10 * sum(coverage) / len(coverage)]


@pytest.mark.parametrize("dw", [False, True])
def test_the_proposal_losses_and_their_gradients_equal_a_loop(dw):
    boxes, labels = random_scenes()
    scale = torch.tensor([1, 3, 0.1, 1, 0.5, 1, 0.1]).repeat_interleave(
        torch.tensor(output_widths(3))
    )
    outputs = (torch.randn(3, 80, len(scale)) * scale).requires_grad_()
    proposals = Proposals.split(1.6 * torch.rand(3, 80, 3), outputs, 3)
    weighting = DetectedWeight(0.25, beta=3) if dw else Weighting(0.25)
    losses = list(
        proposal_losses(proposals, boxes, labels, MEANS, weighting, "exact", DetectedScore())[
            0
        ].values()
    )
    expected = slow_losses(proposals, boxes, labels, dw)
    torch.testing.assert_close(losses, expected)
    gradients = [
        torch.autograd.grad(sum(x), outputs, retain_graph=True) for x in (losses, expected)
    ]
    torch.testing.assert_close(*gradients)


def perfect(boxes, labels, objectness):
    heading, residual = encode_heading(boxes[:, 6])
    classes, stretches = 4 * torch.eye(3)[labels], boxes[:, None, 3:6] / MEANS - 1
    logits = F.pad(torch.tensor(objectness).logit()[:, None], (1, 0))
    fields = [boxes[:, :3], logits, classes, boxes[:, :3], torch.eye(12)[heading]]
    return Proposals(
        *(
            x[None]
            for x in [*fields, residual[:, None].expand(-1, 12), classes, stretches, boxes[:, :0]]
        )
    )


def test_decoding_undoes_the_coding():
    boxes, labels = (x[0] for x in random_scenes())
    decoded = decode(perfect(boxes, labels, [0.9] * 9), MEANS)[0]
    torch.testing.assert_close(decoded[:, :6], boxes[:, :6])
    assert wrap_angle(decoded[:, 6] - boxes[:, 6]).abs().max() < 1e-5


def test_which_boxes_are_reported_and_how():
    rows = [  # box, class, objectness
        ([0, 0, 0, 2, 0.2, 1, 0.785], 0, 0.9),
        ([0, 0, 0, 2, 0.2, 1, -0.785], 0, 0.8),  # crosses the first, but has the same hull
        ([0, 0, 0, 2, 0.2, 1, -0.785], 1, 0.7),  # of another class
        ([0, 0, 2, 2, 0.2, 1, 0.785], 0, 0.6),  # above the first
        ([5, 0, 0, 1, 1, 1, 0], 0, 0.95),  # holds five points
        ([9, 0, 0, 1, 1, 1, 0], 0, 0.04),
    ]
    boxes, labels, objectness = zip(*rows)
    boxes = torch.tensor(boxes)
    points = boxes[:, :3].repeat_interleave(torch.tensor([6, 0, 0, 6, 5, 6]), 0)
    head = VoteHead(
        4, Weighting(0.25), vote_widths=[4], width=4, proposals=6, mean_sizes=MEANS.tolist()
    )
    (found,) = head.detect(perfect(boxes, torch.tensor(labels), objectness), points[None])
    sure = math.exp(4) / (math.exp(4) + 2)
    torch.testing.assert_close(found.boxes[:3], boxes[[0, 2, 3]])
    torch.testing.assert_close(found.scores[:3], sure * torch.tensor([0.9, 0.7, 0.6]))
    assert found.labels[:3].tolist() == [0, 1, 0] and found.labels.bincount().tolist() == [3, 3, 3]
