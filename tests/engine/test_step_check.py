import pytest
import torch

from dw2d3d.engine.step import Report
from dw2d3d.engine.step_check import Reference, check_replay


def difference(seed, fault=0.0):
    """Of a step that rounding moves as much as the check's trials do, and that is very touchy."""
    torch.manual_seed(seed)
    model = torch.nn.Linear(64, 1, bias=False)
    torch.nn.init.ones_(model.weight)
    model.weight.grad = torch.zeros_like(model.weight)

    def step(noise=0.0, fault=0.0):
        rounded = model.weight * torch.empty(64).uniform_(1 - noise, 1 + noise)
        loss = 1 + 10 * (rounded - 1).sum()
        loss.backward()
        return Report(["total_loss"], loss.detach()[None] + fault, {})

    return Reference(model, step, bf16=True).worst_difference(lambda: step(2**-8, fault))[0]


def test_rounding_in_a_touchy_loss_seldom_raises_an_alarm():
    assert sum(difference(seed) > 1 for seed in range(200)) <= 2


@pytest.mark.parametrize("fault", [3.0, torch.nan])
def test_a_fault_beyond_that_rounding_always_does(fault):
    assert all(difference(seed, fault) > 1 for seed in range(20))


def test_a_replay_that_leaves_out_the_backward_is_refused():
    model = torch.nn.Linear(4, 1)
    for weight in model.parameters():
        weight.grad = torch.zeros_like(weight)

    def step(backward=True):
        loss = model(torch.rand(4)).square()
        if backward:
            loss.backward()
        return Report(["total_loss"], loss.detach(), {})

    check_replay(model, step, step)
    with pytest.raises(RuntimeError, match="another loss or gradient"):
        check_replay(model, lambda: step(backward=False), step)
