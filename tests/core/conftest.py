import pytest
import torch


@pytest.fixture
def samples():
    """Makes the probs, labels and IoUs of 200 positives, of which some are detected."""

    def make(head="sigmoids"):
        generator = torch.Generator().manual_seed(0)
        columns, classes = {"softmax": (4, 3), "sigmoids": (3, 3), "one sigmoid": (1, 1)}[head]
        logits = 2 * torch.randn(200, columns, generator=generator)
        probs = logits.softmax(1) if head == "softmax" else logits.sigmoid()
        labels = torch.randint(classes, (200,), generator=generator)
        return probs, labels, 0.2 + 0.85 * torch.rand(200, generator=generator)

    return make


@pytest.fixture
def slow_weights():
    """The weight's definition, one sample at a time in plain Python."""

    def weights(probs, labels, ious, iou_threshold, alpha=1, beta=1, normalize=True, name="dw"):
        found = []
        for p, y, u in zip(probs.tolist(), labels.tolist(), ious.tolist()):
            t = iou_threshold[y] if isinstance(iou_threshold, list) else iou_threshold
            rival = max(p[:y] + p[y + 1 :], default=0)
            wc = 1 if name == "dw-i" else p[y] - rival
            wi = 1 if name == "dw-c" else (min(u, 1) - t) / (1 - t)
            found.append(alpha * (1 - wc * wi) ** beta if p[y] > rival and u >= t else alpha)
        scale = alpha * len(found) / sum(found) if normalize else 1
        return torch.tensor([weight * scale for weight in found])

    return weights
