"""Whether a compiled step gives the losses and gradients of the eager one.

Rounding makes the two differ, in bf16 by tens of percent in some layers' gradients. So the eager
step runs a second time with its weights disturbed by as much as rounding would, and that difference
is the yardstick. A small fault in a kernel could hide within it, so each call of one is also compared
with its twin.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dw2d3d.engine.snapshot import Snapshot
from dw2d3d.engine.step import Report
from dw2d3d.ops.custom import checking_kernels, twins_only

_TIMES_THE_NOISE = 2.5
_ROUNDING = {True: 2**-8, False: 2**-11}  # of bf16, and of the TF32 that GPUs convolve in
_SLACK = {True: 0.03, False: 0.005}  # relative; one trial can find too little noise by chance
_NEGLIGIBLE = 0.01  # of the largest loss or gradient: anything smaller has that one's slack
_KERNEL_ERROR = 0.05  # bf16 rounds by a tenth of this, and one tie in NMS moves many indices


class Outcome(NamedTuple):
    losses: dict[str, Tensor]
    gradients: dict[str, Tensor]  # by layer, flattened


class Reference:
    """The eager step's outcome. Each `run` does a forward and a backward on the same batch."""

    def __init__(self, model: nn.Module, run: Callable[[], Report], bf16: bool) -> None:
        self.model, self.slack = model, _SLACK[bf16]
        with checking_kernels() as self.kernel_errors:
            self.expected = self._outcome(run)
        with twins_only():
            self.disturbed = self._outcome(run, _ROUNDING[bf16])

    def worst_difference(self, run: Callable[[], Report]) -> tuple[float, str]:
        """How far another step is from it, where over 1 is more than rounding; and in what."""
        differences = [(error / _KERNEL_ERROR, name) for name, error in self.kernel_errors.items()]
        outcomes = self._outcome(run), self.expected, self.disturbed
        for kind, found, expected, disturbed in zip(("", "the gradient of "), *outcomes):
            largest = max(each.norm() for each in expected.values())
            for name, value in expected.items():
                size = value.norm().maximum(_NEGLIGIBLE * largest)
                allowed = _TIMES_THE_NOISE * (disturbed[name] - value).norm() + self.slack * size
                share = (found[name] - value).norm() / allowed.clamp(min=1e-30)
                differences.append((share.nan_to_num(torch.inf).item(), kind + name))
        return max(differences)

    def _outcome(self, run: Callable[[], Report], noise: float = 0.0) -> Outcome:
        with as_a_trial(self.model):
            with torch.no_grad():
                for weight in self.model.parameters() if noise else ():
                    weight.mul_(torch.empty_like(weight).uniform_(1 - noise, 1 + noise))
            report, gradients = run(), {}
            for name, layer in self.model.named_modules():
                own = [p.grad.flatten() for p in layer.parameters(False) if p.grad is not None]
                if own:
                    gradients[name] = torch.cat(own)
        scalars = zip(report.names, report.values)
        return Outcome({name: value for name, value in scalars if "loss" in name}, gradients)


@contextmanager
def as_a_trial(model: nn.Module) -> Iterator[None]:
    """Afterwards, the model's weights, buffers and gradients are as they were."""
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    before = Snapshot([*model.parameters(), *model.buffers(), *gradients])
    try:
        yield
    finally:
        before.restore()
