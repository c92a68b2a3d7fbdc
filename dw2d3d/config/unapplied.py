"""Stopping a user's own Detectron2 trainer whose model passes over MODEL.DW.ENABLED.

Such a trainer may call nothing of ours but `add_dw_config`, so the check waits in PyTorch's hook
for all optimisers.
"""

from __future__ import annotations

from functools import cache
from typing import Any
from weakref import WeakValueDictionary

from detectron2.config import CfgNode
from detectron2.utils.events import get_event_storage
from torch.optim.optimizer import register_optimizer_step_pre_hook

from dw2d3d.core import weight
from dw2d3d.errors import UserError

_unchecked: WeakValueDictionary[int, CfgNode] = WeakValueDictionary()


def expect_weighting(cfg: CfgNode) -> None:
    """If the config has DW on by the next training step, that step must weigh some samples."""
    _install_hook()
    _unchecked[id(cfg)] = cfg
    weight.usage.judged = False


def expect_nothing() -> None:
    """For a trainer that makes its own check."""
    _unchecked.clear()


@cache
def _install_hook() -> None:
    register_optimizer_step_pre_hook(_check)


def _check(*_: Any) -> None:
    if not _unchecked or not _is_detectron2_training():
        return
    asked = any(cfg.MODEL.DW.ENABLED for cfg in _unchecked.values())
    expect_nothing()
    if asked and not weight.usage.judged:
        raise UserError(
            "MODEL.DW.ENABLED is set, but no weighting reached the loss: Detectron2's own heads "
            "take none. Build the model with dw2d3d.modeling.build.build_detector, or name a DW "
            "head, such as MODEL.ROI_HEADS.NAME DWStandardROIHeads."
        )


def _is_detectron2_training() -> bool:
    try:
        get_event_storage()
    except AssertionError:
        return False
    return True
