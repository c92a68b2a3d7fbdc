"""Rivals, controls and products, against their definitions in plain Python."""

import math
from collections import Counter, defaultdict
from itertools import permutations

import pytest
import torch

from dw2d3d.core import WEIGHTINGS, Positives, Term, make_weighting
from dw2d3d.core.rivals import PrimeSamples, hierarchical_ranks

ALL = "*".join(WEIGHTINGS)  # before other tests register theirs
NAMES = [*WEIGHTINGS, "dw*ghm", "shuffled*pisa*iou-balanced"]
TAGS = {"cls": "class", "box": "box", "size": "box", "dir": "direction"}
NORMALIZERS = {"cls": 7.0, "box": 7.0, "size": 2.0, "dir": 7.0}


@pytest.fixture
def batch(samples):
    """200 positives of 36 objects, and their four losses."""
    generator = torch.Generator().manual_seed(1)
    probs, labels, ious = samples()
    objects = 1000 * labels + torch.randint(12, (200,), generator=generator)
    positives = Positives(probs, labels, ious / 1.05, objects, torch.ones(200, dtype=torch.bool))
    return positives, {name: torch.rand(200, generator=generator) for name in TAGS}


def terms_of(values):
    return {name: Term(TAGS[name], x, NORMALIZERS[name]) for name, x in values.items()}


def applied(weighting, positives, values):
    """Each term's weights, read off the loss's gradient."""
    values = {name: x.clone().requires_grad_() for name, x in values.items()}
    losses, _ = weighting(positives, terms_of(values))
    sum(losses.values()).backward()
    return {name: x.grad * NORMALIZERS[name] for name, x in values.items()}


def rows_of(batch, rows):
    positives, values = batch
    return Positives(*(x[rows] for x in positives[:5])), {k: x[rows] for k, x in values.items()}


def keeping_total(weights, losses):
    scale = sum(losses) / sum(w * loss for w, loss in zip(weights, losses))
    return torch.tensor([w * scale for w in weights])


def test_iou_balanced(batch):
    positives, values = batch
    powers = [u**1.5 for u in positives.ious.tolist()]
    box = keeping_total(powers, (values["box"] / 7 + values["size"] / 2).tolist())
    expected = {name: keeping_total(powers, values[name].tolist()) for name in ("cls", "dir")}
    found = applied(make_weighting("iou-balanced", 0.5), *batch)
    torch.testing.assert_close(found, {**expected, "box": box, "size": box})


def test_iou_balanced_still_trains_boxes_that_all_miss(batch):
    positives, values = batch
    missing = positives._replace(ious=torch.zeros(200))
    found = applied(make_weighting("iou-balanced", 0.5), missing, values)
    torch.testing.assert_close(found["box"], torch.ones(200))


def test_ranks_put_each_objects_best_before_any_second_best():
    ious = torch.tensor([0.9, 0.8, 0.85, 0.6, 0.55, 0.3, 0.99])
    labels, objects = torch.tensor([[0, 0, 0, 0, 0, 1, 0], [4, 4, 4, 9, 9, 2, 4]])
    positives = Positives(torch.ones(7, 2), labels, ious, objects, torch.arange(7) < 6)
    assert hierarchical_ranks(positives, ious).tolist() == [0, 4, 2, 1, 3, 0, 0]


@pytest.mark.parametrize(("bias", "exponent"), [(0, 2), (0.3, 1)])
def test_pisa(batch, bias, exponent):
    positives, values = batch
    labels, ious, objects = (x.tolist() for x in positives[1:4])
    local = [sum(o == p and v > u for p, v in zip(objects, ious)) for o, u in zip(objects, ious)]
    keys = [(rank, -u) for rank, u in zip(local, ious)]
    ranks = [sum(y == z and k < key for z, k in zip(labels, keys)) for y, key in zip(labels, keys)]
    most = max(Counter(labels).values())
    weights = [((1 - bias) * (most - rank) / most + bias) ** exponent for rank in ranks]

    variant = type("Variant", (PrimeSamples,), {"bias": bias, "exponent": exponent})
    found = applied(variant(0.5) if bias else make_weighting("pisa", 0.5), *batch)
    torch.testing.assert_close(found.pop("cls"), keeping_total(weights, values["cls"].tolist()))
    torch.testing.assert_close(found, dict.fromkeys(found, torch.ones(200)))


def test_ghm_over_several_steps(batch):
    batch[0].probs[:2] = torch.tensor([[0.0], [1.0]])  # both ends of the range
    weighting, running = make_weighting("ghm", 0.5), defaultdict(float)
    for rows in (slice(0, 100), slice(100, 120), slice(120, 200)):
        positives, values = rows_of(batch, rows)
        norms = [1 - p[y] for p, y in zip(positives.probs.tolist(), positives.labels.tolist())]
        bins = [min(int(30 * g), 29) for g in norms]
        for each, count in Counter(bins).items():
            running[each] = 0.75 * running[each] + 0.25 * count
        weights = torch.tensor([len(bins) / (30 * running[each]) for each in bins])
        found = applied(weighting, positives, values)
        torch.testing.assert_close(found.pop("cls"), weights / weights.mean())
        torch.testing.assert_close(found, dict.fromkeys(found, torch.ones(len(bins))))


def test_ghm_moves_its_state_in_place_and_only_in_training(batch):
    weighting = make_weighting("ghm", 0.5)
    state = weighting.state_dict()["density"]
    applied(weighting.eval(), *batch)
    assert state.sum() == 0
    applied(weighting.train(), *batch)
    assert state.sum() == 50


@pytest.mark.parametrize("name", ["iou-balanced", "pisa", "ghm"])
def test_of_dws_settings_only_alpha_reaches_a_rival(batch, name):
    plain = applied(make_weighting(name, 0.5), *batch)
    found = applied(make_weighting(name, 0.1, alpha=2, beta=3, normalize=False), *batch)
    torch.testing.assert_close(found, {term: 2 * x for term, x in plain.items()})


@pytest.mark.parametrize("normalize", [False, True])
def test_reversed_and_constant(batch, slow_weights, normalize):
    def found(name):
        return applied(make_weighting(name, 0.5, alpha=1.5, beta=2, normalize=normalize), *batch)

    dw = slow_weights(*batch[0][:3], 0.5, normalize=False)  # 1 − wc · wi
    raised = (2 - dw) ** 2
    raised = 1.5 * raised / (raised.mean() if normalize else 1)
    torch.testing.assert_close(found("reversed"), dict.fromkeys(TAGS, raised))
    mean = 1.5 * (dw**2).mean()
    torch.testing.assert_close(found("constant"), dict.fromkeys(TAGS, mean.expand(200)))


@pytest.mark.parametrize("normalize", [False, True])
def test_shuffled_is_a_repeatable_permutation_of_dw(batch, normalize):
    dw, first, again = (
        applied(make_weighting(name, 0.2, alpha=2, beta=2, normalize=normalize), *batch)
        for name in ("dw", "shuffled", "shuffled")
    )
    assert torch.equal(first["box"].sort().values, dw["box"].sort().values)
    assert abs(torch.corrcoef(torch.stack([first["box"], dw["box"]]))[0, 1]) < 0.25
    torch.testing.assert_close(again, dict.fromkeys(TAGS, first["box"]))


@pytest.mark.parametrize("changing", ["step", "samples"])
def test_shuffled_draws_every_order_equally_often(changing):
    weighting, state = make_weighting("shuffled", 0.1), torch.get_rng_state()
    valid, zeros = torch.tensor([True, False, True, True, True]), torch.zeros(5, dtype=torch.long)
    orders = []
    for step in range(1200):
        weighting.progress.fill_(0.5 + (changing == "step") * step / 1e6)
        ious = torch.linspace(0.2, 0.8, 5) + (changing == "samples") * step / 1e6
        positives = Positives(torch.ones(5, 1), zeros, ious, zeros, valid)
        weights = applied(weighting, positives, {"box": torch.ones(5)})["box"]
        orders.append(tuple(weights[valid].argsort().tolist()))
    counts = Counter(orders)
    # χ² with 23 degrees of freedom is above 49.7 once in a thousand.
    assert sum((counts[order] - 50) ** 2 / 50 for order in permutations(range(4))) < 49.7
    assert 25 < sum(a == b for a, b in zip(orders, orders[1:])) < 75
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("rival", ["ghm", "pisa", "iou-balanced"])
def test_product(batch, slow_weights, rival, normalize):
    alone = applied(make_weighting(rival, 0.5), *batch)
    dw = slow_weights(*batch[0][:3], 0.5, beta=2, normalize=False)
    expected = {
        term: 3 * dw * x * (x.mean() / (dw * x).mean() if normalize else 1)
        for term, x in alone.items()
    }
    for name in (f"dw*{rival}", f"{rival} * dw"):
        product = make_weighting(name, 0.5, alpha=3, beta=2, normalize=normalize)
        torch.testing.assert_close(applied(product, *batch), expected)
    flat = make_weighting(f"dw*{rival}", 0.5, beta=0, normalize=normalize)
    torch.testing.assert_close(applied(flat, *batch), alone)


@pytest.mark.parametrize("filler", [math.nan, math.inf, 0.99])
@pytest.mark.parametrize("name", NAMES)
def test_padding_changes_nothing_wherever_it_stands(batch, name, filler):
    positives, values = rows_of(batch, torch.arange(200).repeat_interleave(2))
    valid = torch.arange(400) % 2 == 1
    for tensor in (positives.probs, positives.ious, *values.values()):
        tensor[~valid] = filler
    padded, plain = make_weighting(name, 0.5), make_weighting(name, 0.5)
    found = applied(padded, positives._replace(valid=valid), values)
    torch.testing.assert_close({k: x[valid] for k, x in found.items()}, applied(plain, *batch))
    assert not any(x[~valid].any() for x in found.values())
    torch.testing.assert_close(padded.state_dict(), plain.state_dict())


@pytest.mark.parametrize("rows", [0, 5])
@pytest.mark.parametrize("name", NAMES)
def test_without_positives_all_is_zero(batch, name, rows):
    positives, values = rows_of(batch, slice(rows))
    weighting = make_weighting(name, 0.5)
    losses, statistics = weighting(positives._replace(valid=~positives.valid), terms_of(values))
    outputs = [*losses.values(), *statistics.values(), *weighting.state_dict().values()]
    assert not any(x.any() for x in outputs)


@pytest.mark.parametrize("name", NAMES)
def test_non_finite_samples_get_finite_weights_and_their_loss_shows(batch, name):
    positives, values = batch
    positives.probs[0], positives.ious[1], positives.ious[2] = math.nan, math.nan, math.inf
    values["cls"][0] = math.nan
    weighting = make_weighting(name, 0.5)
    assert all(x.isfinite().all() for x in applied(weighting, *batch).values())
    losses, _ = weighting(positives, terms_of(values))
    assert [term for term, loss in losses.items() if not loss.isfinite()] == ["cls"]


@pytest.mark.skipif(torch.__version__ < "2.1", reason="PyTorch 2.0 lacks these meta kernels")
@pytest.mark.parametrize("name", NAMES)
def test_reads_nothing_back_to_the_host(batch, name):
    # Meta tensors hold no data, so any read, and any shape that depends on data, raises.
    positives = Positives(*(x.to("meta") for x in batch[0][:5]))
    values = {term: x.to("meta") for term, x in batch[1].items()}
    weighting = make_weighting(name, [0.7, 0.5, 0.25]).to("meta")
    losses, statistics = weighting(positives, terms_of(values))
    assert all(x.is_meta and x.shape == () for x in (*losses.values(), *statistics.values()))


def test_a_hundred_thousand_samples_fit_in_memory(batch):
    many = rows_of(batch, torch.arange(200).repeat(500))
    assert applied(make_weighting(ALL, 0.5), *many)["cls"].isfinite().all()


@pytest.mark.skipif(torch.__version__ < "2.1", reason="older PyTorch cannot trace named tuples")
def test_all_compile_into_one_graph_that_follows_the_state(batch):
    eager, traced = make_weighting(ALL, 0.5), make_weighting(ALL, 0.5)
    compiled = torch.compile(traced, fullgraph=True, backend="aot_eager", dynamic=False)
    for step, rows in enumerate([slice(0, 100), slice(100, 200)]):
        for part in (*eager.modules(), *traced.modules()):
            getattr(part, "progress", torch.zeros(())).fill_(step / 10)
        half = rows_of(batch, rows)
        torch.testing.assert_close(applied(compiled, *half), applied(eager, *half))
