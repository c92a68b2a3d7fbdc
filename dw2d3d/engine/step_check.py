"""Whether a compiled step gives the losses and gradients of the eager one.

Rounding makes the two differ, in bf16 by tens of percent in some layers' gradients. So the eager
step runs again with its weights disturbed by as much as rounding would, and that difference is the
yardstick. A small fault in a kernel could hide within it, so each call of one is also compared with
its twin, the same operator in plain PyTorch.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from dw2d3d.engine.step import Report
from dw2d3d.ops.custom import KERNEL_ERROR, checking_kernels, twins_only

_TIMES_THE_NOISE = 2.5
_ROUNDING = {True: 2**-8, False: 2**-11}  # of bf16, and of the TF32 that GPUs convolve in
_SLACK = {True: 0.03, False: 0.005}  # relative
_MOST_TRIALS = 12
_NEGLIGIBLE = 0.01  # of the largest loss or gradient: anything smaller has that one's slack
_REPLAY_ERROR = 0.5  # the order of a GPU's sums varies, and can change which RoIs are sampled


Outcome = dict[str, Tensor]  # each loss, and each layer's gradient, flattened
_GRADIENT = "the gradient of "


class Reference:
    """The eager step's outcome. Each `run` does a forward and a backward on the same batch."""

    def __init__(self, model: nn.Module, run: Callable[[], Report], bf16: bool) -> None:
        self.model, self.run, self.bf16 = model, run, bf16
        with checking_kernels() as self.kernel_errors:
            self.expected = self._outcome(run)

    def worst_difference(self, run: Callable[[], Report]) -> tuple[float, str]:
        """How far another step is from it, where over 1 is more than rounding; and in what."""
        errors, slack = self._distances(self._outcome(run)), self._slack()
        noise = dict.fromkeys(errors, 0.0)
        # One trial often moves a loss too little by chance, so a step fails only after many.
        for _ in range(_MOST_TRIALS):
            with twins_only():
                trial = self._distances(self._outcome(self.run, _ROUNDING[self.bf16]))
            noise = {name: max(noise[name], trial[name]) for name in noise}
            allowed = {name: _TIMES_THE_NOISE * noise[name] + slack[name] for name in noise}
            worst = max((_share(errors[name], allowed[name]), name) for name in errors)
            if worst[0] <= 1:
                break
        kernels = [(error / KERNEL_ERROR, name) for name, error in self.kernel_errors.items()]
        return max([worst, *kernels])

    def _distances(self, outcome: Outcome) -> dict[str, float]:
        return {name: (outcome[name] - x).norm().item() for name, x in self.expected.items()}

    def _slack(self) -> dict[str, float]:
        """How far each may be off even if the trials do not move it."""
        sizes = {name: value.norm().item() for name, value in self.expected.items()}
        least = {True: 1e-30, False: 1e-30}  # of a gradient, and of a loss
        for name, size in sizes.items():
            least[_GRADIENT in name] = max(least[_GRADIENT in name], _NEGLIGIBLE * size)
        return {k: _SLACK[self.bf16] * max(x, least[_GRADIENT in k]) for k, x in sizes.items()}

    def _outcome(self, run: Callable[[], Report], noise: float = 0.0) -> Outcome:
        with as_a_trial(self.model):
            with torch.no_grad():
                for weight in self.model.parameters() if noise else ():
                    weight.mul_(torch.empty_like(weight).uniform_(1 - noise, 1 + noise))
            report = run()
            outcome = {k: value for k, value in zip(report.names, report.values) if "loss" in k}
            for name, layer in self.model.named_modules():
                own = [p.grad.flatten() for p in layer.parameters(False) if p.grad is not None]
                if own:
                    outcome[_GRADIENT + name] = torch.cat(own)
        return outcome


def check_replay(model: nn.Module, replay: Callable[[], Report], run: Callable[[], Report]) -> None:
    """A CUDA graph has the kernels that were checked, so this looks only for work left out."""
    sizes = []
    for step in (replay, run):
        with as_a_trial(model):
            torch.manual_seed(0)
            loss = step().values[0]
            norms = [weight.grad.norm() for weight in model.parameters() if weight.grad is not None]
            sizes.append(torch.stack([loss, torch.stack(norms).norm()]))
    if not torch.allclose(sizes[0], sizes[1], rtol=_REPLAY_ERROR):
        raise RuntimeError("a replay of its CUDA graph gives another loss or gradient")


def _share(error: float, allowed: float) -> float:
    return error / allowed if math.isfinite(error) else math.inf


@contextmanager
def as_a_trial(model: nn.Module) -> Iterator[None]:
    """Afterwards, the model's weights, buffers and gradients are as they were."""
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    before = Snapshot([*model.parameters(), *model.buffers(), *gradients])
    try:
        yield
    finally:
        before.restore()


class Snapshot:
    """A copy of tensors on their own device. Saving and restoring never wait for the device."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        by_kind = defaultdict(list)  # a list of one kind is copied by one kernel
        for tensor in tensors:
            by_kind[tensor.dtype, tensor.device].append(tensor.detach())
        self._pairs = [(live, [each.clone() for each in live]) for live in by_kind.values()]

    def save(self) -> None:
        for live, saved in self._pairs:
            torch._foreach_copy_(saved, live)

    def restore(self) -> None:
        for live, saved in self._pairs:
            torch._foreach_copy_(live, saved)
