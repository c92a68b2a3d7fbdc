import math

import pytest
import torch

from dw2d3d.core import DetectedScore, Positives


def positives(ious, labels):
    count, valid = len(ious), torch.tensor([not math.isnan(x) for x in ious])
    return Positives(torch.ones(count, 2), torch.tensor(labels), torch.tensor(ious), valid, valid)


def test_the_target_ramps_about_each_classs_threshold():
    samples = positives([0.7, 0.85, 1.0, 0.3, 0.5, 0.35], [0, 0, 0, 0, 1, 1])
    targets = DetectedScore([0.7, 0.5], ramp=0.6).targets(samples)
    assert targets.tolist() == pytest.approx([0.5, 0.75, 1, 0, 0.5, 0.25])


def test_a_ramp_of_one_about_a_half_is_the_plain_iou():
    samples = positives([0.0, 0.3, 0.9], [0, 0, 1])
    torch.testing.assert_close(DetectedScore(0.5, ramp=1).targets(samples), samples.ious)


def test_the_loss_is_the_cross_entropy_of_the_valid_samples():
    logits = torch.tensor([[1.0], [-2.0], [3.0]], requires_grad=True)
    score = DetectedScore(0.5, learns=True, ramp=1, loss_weight=3)
    (loss,) = score.losses(logits, positives([0.8, 0.1, math.nan], [0, 1, 0]), 4).values()
    pairs = [(1 / (1 + math.exp(-x)), t) for x, t in ((1, 0.8), (-2, 0.1))]
    expected = -sum(t * math.log(q) + (1 - t) * math.log(1 - q) for q, t in pairs)
    assert loss.item() == pytest.approx(3 * expected / 4)
    loss.backward()
    assert logits.grad[:, 0].tolist() == pytest.approx([*(0.75 * (q - t) for q, t in pairs), 0])


def test_rescoring_takes_a_weighted_geometric_mean():
    score = DetectedScore(learns=True, power=0.25)
    rescored = score.rescore(torch.tensor([[1.0, 1 / 16]]), torch.tensor([[1 / 81]]).logit())
    assert rescored.tolist() == [pytest.approx([1 / 3, 1 / 24])]


def test_by_default_it_changes_nothing():
    score, probs, logits = DetectedScore(), torch.rand(3, 2), torch.zeros(3, 0)
    assert score.rescore(probs, logits) is probs and not score.votes
    assert score.losses(logits, positives([0.1, 0.2, 0.3], [0, 0, 0]), 1) == {}
