"""What lets one piece of code run both eagerly and as a compiled graph of fixed shapes.

A shape that depends on values comes from `select`. Eagerly it is exact. Under `trace` it can be a
capacity that was chosen beforehand, so that the host never waits for the device.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dw2d3d.ops.custom import operator

_BLOCK = 512


class Selection(NamedTuple):
    """N places in a flattened mask: those that are True, in order, and then any padding."""

    index: Tensor  # type: ignore[assignment]  # (N,) always within the mask
    valid: Tensor | None  # (N,) False on padding; None if there is none

    def mask(self) -> Tensor:
        """(N,) `valid` as a tensor."""
        return torch.ones_like(self.index, dtype=torch.bool) if self.valid is None else self.valid


class Demand(NamedTuple):
    """How many places one call of `select` found, which its capacity must cover."""

    count: Tensor  # type: ignore[assignment]  # ()
    headroom: float


class _Trace:
    active = False
    capacities: Sequence[int] | None = None
    demands: list[Demand]
    choices = 0
    last_draw: Tensor | None = None
    tape: dict[int, Tensor] | None = None


_trace = _Trace()


def trace(
    function: Callable[[], Any], capacities: Sequence[int] | None = None
) -> tuple[Any, list[Demand]]:
    """The function's result, and the demand of each `select` in it, in order.

    With `capacities`, those calls give that many places each. The result is then wrong if a
    demand is above its capacity, which the caller must check.
    """
    demands: list[Demand] = []
    _trace.active, _trace.capacities, _trace.demands, _trace.choices = True, capacities, demands, 0
    try:
        return function(), demands
    finally:
        _trace.active, _trace.capacities, _trace.demands, _trace.last_draw = False, None, [], None


def has_fixed_shapes() -> bool:
    """Whether code must avoid all that makes the host wait for the device."""
    return _trace.capacities is not None


def select(mask: Tensor, headroom: float = 1.25) -> Selection:
    """The places where the mask is True.

    Args:
        headroom: a capacity should be this many times the largest count seen so far. Give more
            where counts vary much and padding costs little.
    """
    mask = mask.flatten()
    if _trace.active:
        _trace.demands.append(Demand(mask.sum(), headroom))
    if _trace.capacities is None:
        return Selection(mask.nonzero()[:, 0], None)
    capacity = _trace.capacities[len(_trace.demands) - 1]
    index = torch.nonzero_static(mask, size=capacity, fill_value=-1)[:, 0]
    return Selection(spread_padding(index, index >= 0, len(mask)), index >= 0)


def spread_padding(index: Tensor, valid: Tensor, count: int) -> Tensor:
    """(N,) indices, with any numbers below `count` where they are not valid.

    Those differ from each other, because many writes to one row would queue up on a GPU.
    """
    return torch.where(valid, index, torch.arange(len(index), device=index.device) % count)


def decisive(values: Tensor) -> Tensor:
    """The values, detached. Mark with it what a discrete choice, such as a ranking, is made from.

    Rounding alone can change such a choice, and with it the whole gradient. `same_choices`
    removes that difference between two runs.
    """
    if not _trace.active:
        return values.detach()
    _trace.choices += 1
    return _taped(values.detach(), _trace.choices)


def draw_like(tensor: Tensor) -> Tensor:
    """Random float32 numbers from 0 to 1, `decisive` and the same whether compiled or not.

    The compiler would reorder plain draws, so each is made to wait for the one before.
    """
    numbers = _draw(tensor.detach(), _trace.last_draw)
    if _trace.active:
        _trace.last_draw = numbers
    return decisive(numbers)


@contextmanager
def same_choices() -> Iterator[None]:
    """Within it, every `trace` gets the `decisive` values of the first one."""
    _trace.tape = {}
    try:
        yield
    finally:
        _trace.tape = None


@operator("(Tensor values, int number) -> Tensor", lambda values, _: values.new_empty(values.shape))
def _taped(values: Tensor, number: int) -> Tensor:
    if _trace.tape is not None:
        values = _trace.tape.setdefault(number, values.clone())
    return values.clone(memory_format=torch.contiguous_format)


@operator(
    "(Tensor like, Tensor? after) -> Tensor",
    lambda like, _: like.new_empty(like.shape, dtype=torch.float32),
)
def _draw(like: Tensor, after: Tensor | None) -> Tensor:
    return torch.rand_like(like, dtype=torch.float32, memory_format=torch.contiguous_format)


def running_count(mask: Tensor) -> Tensor:
    """`mask.cumsum(1)` of a (B, N) mask, as two short sums.

    PyTorch 2.11's compiler splits one long sum across a GPU, and fails if a gather feeds it.
    """
    length = mask.shape[1]
    blocks = F.pad(mask.to(torch.int64), (0, -length % _BLOCK)).unflatten(1, (-1, _BLOCK))
    within = blocks.cumsum(2)
    totals = within[..., -1:]
    return (within + totals.cumsum(1) - totals).flatten(1)[:, :length].contiguous()
