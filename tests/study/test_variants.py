"""`both`, against the words of reports/variants.md in plain Python."""

import math
import runpy
from pathlib import Path

import pytest
import torch

import dw2d3d
from dw2d3d.core import Positives, Term


@pytest.fixture
def make_both(monkeypatch):
    monkeypatch.setattr(dw2d3d, "register_weighting", lambda name: lambda definition: definition)
    variants = runpy.run_path(str(Path(__file__).parents[2] / "reports/variants.py"))
    return variants["Both"]


def described(probs, labels, ious, objects, thresholds, beta):
    """Each sample's weight, the loss that is added to its class term, and its slope in p_y."""
    own = [row[label] for row, label in zip(probs, labels)]
    margins = [(u - thresholds[y]) / (1 - thresholds[y]) for u, y in zip(ious, labels)]
    weights, added, slopes = [], [], []
    for p, margin, name in zip(own, margins, objects):
        fellows = [i for i, other in enumerate(objects) if other == name]
        best = max(fellows, key=own.__getitem__)
        lead = own[best] - max(x for c, x in enumerate(probs[best]) if c != labels[best])
        dw = (1 - max(lead, 0) * max(margins[best], 0)) ** beta
        weights.append(dw * p / sum(own[i] for i in fellows))
        target = max((1 + margin) / 2, 0)
        added.append(-target * math.log(p) - (1 - target) * math.log(1 - p))
        slopes.append((p - target) / (p * (1 - p)))
    weights = [weight * len(weights) / sum(weights) for weight in weights]
    return torch.tensor([weights, added, slopes])


@pytest.mark.parametrize(("threshold", "beta"), [(0.75, 1), ([0.7, 0.5, 0.5], 2)])
def test_both_is_as_described_and_ignores_padding(make_both, threshold, beta):
    torch.manual_seed(0)
    objects = 1000 * torch.randint(12, (80,))
    labels, valid = objects // 1000 % 3, torch.rand(80) < 0.8
    probs = torch.rand(80, 3, requires_grad=True)
    positives = Positives(probs, labels, torch.rand(80).sqrt(), objects, valid)
    values = {tag: torch.rand(80) for tag in ("class", "box")}
    both = make_both(threshold, beta=beta)
    losses, _ = both(positives, {tag: Term(tag, x, 1.0) for tag, x in values.items()})
    samples = (field[valid].tolist() for field in positives[:4])
    weights, added, slopes = described(*samples, both.thresholds.expand(3).tolist(), beta)
    expected = {
        "class": weights @ (values["class"][valid] + added),
        "box": weights @ values["box"][valid],
    }
    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)
    sum(losses.values()).backward()
    gradient = torch.zeros(80, 3).index_put(
        (valid.nonzero()[:, 0], labels[valid]), weights * slopes
    )
    torch.testing.assert_close(probs.grad, gradient, rtol=1e-3, atol=1e-5)
