import math

import pytest
import torch

from dw2d3d import detected_weight

NAN, INF = math.nan, math.inf


def weigh(probs, labels, ious, iou_threshold=0.5, normalize=False, **options):
    samples = torch.tensor(probs), torch.tensor(labels), torch.tensor(ious)
    weights = detected_weight(*samples, iou_threshold=iou_threshold, normalize=normalize, **options)
    return weights.tolist()


@pytest.mark.parametrize("head", ["softmax", "sigmoids", "one sigmoid"])
@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (2.5, 0.5), (0.3, 3)])
def test_matches_a_loop_over_samples(
    samples, slow_weights, head, per_class, normalize, alpha, beta
):
    probs, labels, ious = samples(head)
    threshold = [0.7, 0.5, 0.25][: probs.shape[1]] if per_class else 0.6
    options = {"iou_threshold": threshold, "alpha": alpha, "beta": beta, "normalize": normalize}
    expected = slow_weights(probs, labels, ious, **options)
    assert len(expected.unique()) > 10
    torch.testing.assert_close(detected_weight(probs, labels, ious, **options), expected)


def test_worked_example():
    # The first has wc = 0.6 and wi = 0.5; the second misses its box, the third its class.
    samples = [[0.8, 0.2], [0.9, 0.1], [0.6, 0.3]], [0, 0, 1], [0.75, 0.4, 0.9]
    assert weigh(*samples) == pytest.approx([0.7, 1, 1])
    assert weigh(*samples, alpha=2, beta=2) == pytest.approx([0.98, 2, 2])
    assert weigh(*samples, normalize=True) == pytest.approx([7 / 9, 10 / 9, 10 / 9])


def test_defaults_are_alpha_1_beta_1_and_normalised(samples, slow_weights):
    expected = slow_weights(*samples(), iou_threshold=0.5, alpha=1, beta=1, normalize=True)
    torch.testing.assert_close(detected_weight(*samples(), iou_threshold=0.5), expected)


def test_background_is_a_rival_class():
    probs = [[0.3, 0.1, 0.6], [0.6, 0.1, 0.3]]
    assert weigh(probs, [0, 0], [1.0, 1.0], [0.5, 0.5]) == pytest.approx([1, 0.7])


def test_a_single_sigmoid_has_no_rival():
    assert weigh([[0.2]], [0], [1.0]) == pytest.approx([0.8])


def test_each_class_has_its_threshold():
    assert weigh([[1.0, 0], [0, 1.0]], [0, 1], [0.6, 0.6], [0.7, 0.5]) == pytest.approx([1, 0.8])


@pytest.mark.parametrize("normalize", [False, True])
def test_beta_0_is_exactly_the_baseline(normalize):
    assert (
        weigh([[1.0], [0.5], [NAN]], [0] * 3, [1, 0.8, 1], beta=0, normalize=normalize) == [1] * 3
    )


def test_perfect_samples_keep_alpha_when_there_is_nothing_to_normalise():
    perfect = [[1.0], [1.0]], [0, 0], [1.0, 1.0]
    assert weigh(*perfect, alpha=2) == [0, 0]
    assert weigh(*perfect, alpha=2, normalize=True) == [2, 2]


@pytest.mark.parametrize("bad", [NAN, INF, -INF])
def test_non_finite_samples_are_undetected(bad):
    samples = [[bad, 0], [1, bad], [1, 0], [1, 0.5]], [0] * 4, [1, 1, bad, 1]
    assert weigh(*samples) == [1, 1, 1, 0.5]
    assert weigh(*samples, normalize=True) == pytest.approx([8 / 7] * 3 + [4 / 7])


def test_values_above_1_count_as_1():
    assert weigh([[0.75], [1.5]], [0, 0], [1.3, 1.0], beta=0.5) == [0.5, 0]


def test_no_samples():
    empty = torch.zeros(0, 3), torch.zeros(0, dtype=torch.long), torch.zeros(0)
    assert detected_weight(*empty, iou_threshold=[0.7, 0.5, 0.5]).shape == (0,)


def test_carries_no_gradient(samples):
    probs, labels, ious = samples()
    threshold = torch.tensor(0.5, requires_grad=True)
    weights = detected_weight(
        probs.requires_grad_(), labels, ious.requires_grad_(), iou_threshold=threshold
    )
    assert not weights.requires_grad


def test_leaves_its_inputs_alone(samples):
    probs, labels, ious = samples()
    detected_weight(probs, labels, ious, iou_threshold=0.5)
    torch.testing.assert_close((probs, labels, ious), samples(), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_computes_in_float32(samples, slow_weights, dtype):
    probs, labels, ious = samples()
    probs, labels, ious = probs.to(dtype), labels.int(), ious.to(dtype)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        weights = detected_weight(probs, labels, ious, iou_threshold=0.7)
    torch.testing.assert_close(weights, slow_weights(probs, labels, ious, iou_threshold=0.7))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(({"alpha": alpha}, "alpha must be") for alpha in (0, -1, NAN, INF)),
        *(({"beta": beta}, "beta must be") for beta in (-0.1, NAN, INF)),
        *(({"iou_threshold": t}, "below 1") for t in (1, -0.1, NAN, 70, [0.5, 0.5, 1])),
        *(
            ({"iou_threshold": t}, "one per class")
            for t in ([], [0.5], [0.5] * 4, [[0.5] * 3], {"Car": 0.7}, "0.5")
        ),
        ({"iou_threshold": [0.5, 0.5], "labels": [2]}, "label 2 has no IoU threshold"),
        ({"labels": [3]}, "from 0 to 2, not 3"),
        ({"labels": [-1]}, "from 0 to 2, not -1"),
        ({"labels": [0.5]}, "labels must be integers"),
        ({"labels": [0, 0]}, r"not \(1, 3\), \(2,\), \(1,\)"),
        ({"ious": [[0.9]]}, r"must be \(N, C\)"),
        ({"probs": [0.9]}, r"must be \(N, C\)"),
    ],
)
def test_refuses_invalid_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        weigh(**{"probs": [[0.7, 0.2, 0.1]], "labels": [0], "ious": [0.9], **change})
