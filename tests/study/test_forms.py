"""`both`, against the words of docs/evidence.md in plain Python."""

import math
import runpy
from pathlib import Path

import pytest
import torch

import dw2d3d
from dw2d3d.core import Positives, Term

THRESHOLDS = [0.7, 0.5, 0.5]


@pytest.fixture
def both(monkeypatch):
    monkeypatch.setattr(dw2d3d, "register_weighting", lambda name: lambda definition: definition)
    forms = runpy.run_path(str(Path(__file__).parents[2] / "docs/results/forms.py"))
    return forms["Both"](THRESHOLDS)


def described(probs, labels, ious, objects):
    """Each sample's weight, and the loss that is added to its class term."""
    own = [row[label] for row, label in zip(probs, labels)]
    margins = [(u - THRESHOLDS[y]) / (1 - THRESHOLDS[y]) for u, y in zip(ious, labels)]
    weights, added = [], []
    for p, margin, name in zip(own, margins, objects):
        fellows = [i for i, other in enumerate(objects) if other == name]
        best = max(fellows, key=own.__getitem__)
        lead = own[best] - max(x for c, x in enumerate(probs[best]) if c != labels[best])
        dw = 1 - max(lead, 0) * max(margins[best], 0)
        weights.append(dw * p / sum(own[i] for i in fellows))
        target = max((1 + margin) / 2, 0)
        added.append(-target * math.log(p) - (1 - target) * math.log(1 - p))
    return torch.tensor(weights) * len(weights) / sum(weights), torch.tensor(added)


def test_both_is_as_described_and_ignores_padding(both):
    torch.manual_seed(0)
    objects = 1000 * torch.randint(12, (80,))
    labels, valid = objects // 1000 % 3, torch.rand(80) < 0.8
    positives = Positives(torch.rand(80, 3), labels, torch.rand(80).sqrt(), objects, valid)
    values = {tag: torch.rand(80) for tag in ("class", "box")}
    losses, _ = both(positives, {tag: Term(tag, x, 1.0) for tag, x in values.items()})
    weights, added = described(*(field[valid].tolist() for field in positives[:4]))
    expected = {
        "class": weights @ (values["class"][valid] + added),
        "box": weights @ values["box"][valid],
    }
    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)
