"""Whether the weighting that a config asks for reaches the loss."""

from __future__ import annotations

from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import nn

from dw2d3d.config.values import typed_keys
from dw2d3d.errors import UserError
from dw2d3d.modeling.weighting import ADVICE, is_asked_for, weightings_of


def check_switched_on(cfg: CfgNode) -> None:
    """Refuse a weighting that is typed over a baseline's config, where it would do nothing."""
    keys = [f"MODEL.DW.{name}" for name in ("WEIGHTING", "ALPHA", "BETA", "NORMALIZE")]
    typed = typed_keys(cfg)
    idle = [key for key in keys if key in typed and not cfg.MODEL.DW.ENABLED]
    if idle and "MODEL.DW.ENABLED" not in typed:
        raise UserError(f"{idle[0]} is set, but this config has DW off: add MODEL.DW.ENABLED True")


class WeightingCheck:
    """Watches eager steps until a gradient has come back through that weighting.

    Its hooks read nothing from the device, and are gone before a step is compiled.
    """

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        self.name, self.model = cfg.MODEL.DW.WEIGHTING, type(model).__name__
        self.open = self.pending = cfg.MODEL.DW.ENABLED
        self.hooks = [
            weighting.register_forward_hook(self._follow)
            for weighting in weightings_of(model)
            if self.pending and is_asked_for(weighting, cfg)
        ]

    def finish(self) -> None:
        """Raise if no process saw that gradient. Each calls this before it logs or saves."""
        if self.open and all(comm.all_gather(self.pending)):
            raise UserError(
                f"MODEL.DW asks for the weighting {self.name!r}, but it never reached the loss of "
                f"this {self.model}. {ADVICE}"
            )
        self.open = False
        self._stop_watching()

    def _follow(self, weighting: nn.Module, inputs: Any, outputs: Any) -> None:
        for loss in outputs[0].values():
            if loss.requires_grad:
                loss.register_hook(self._stop_watching)

    def _stop_watching(self, *_: Any) -> None:
        self.pending = False
        for hook in self.hooks:
            hook.remove()
