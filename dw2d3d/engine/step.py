"""One forward and backward, run eagerly."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from dw2d3d.modeling.build import spec_of
from dw2d3d.modeling.spec import Logged
from dw2d3d.structures.batches import to_device


class Report(NamedTuple):
    """The losses and statistics of a micro-batch, with those on the device still unread."""

    names: list[str]
    values: Tensor  # (len(names),), the total loss first
    numbers: dict[str, float]


class EagerStep:
    """Each call adds one micro-batch's share to the gradients."""

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        self.model, self.spec = model, spec_of(cfg)
        self.device = torch.device(cfg.MODEL.DEVICE)
        self.share = 1 / cfg.SOLVER.ACCUMULATE
        self.bf16 = cfg.SOLVER.AMP.ENABLED and has_fast_bf16(self.device)

    def __call__(self, batch: Any) -> Report:
        return self.backward(*self.forward(self.load(batch)))

    def load(self, batch: Any) -> Any:
        """The loader's batch as `forward` takes it."""
        return to_device(self.spec.prepare(self.model, batch), self.device)

    def forward(self, batch: Any) -> tuple[Tensor, Report]:
        """The loss to differentiate, and what to log."""
        with torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=False):
            losses, statistics = self.spec.losses(self.model, batch)
        total = torch.stack([loss.float() for loss in losses.values()]).sum()
        return total * self.share, _report({"total_loss": total, **losses, **statistics})

    def backward(self, loss: Tensor, report: Report) -> Report:
        loss.backward()
        return report


def _report(scalars: Logged) -> Report:
    tensors = {k: v.detach().float() for k, v in scalars.items() if isinstance(v, Tensor)}
    numbers = {k: float(v) for k, v in scalars.items() if k not in tensors}
    return Report(list(tensors), torch.stack(list(tensors.values())), numbers)


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the hardware has it. Emulated bf16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
