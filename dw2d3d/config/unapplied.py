"""Stopping a user's own Detectron2 trainer whose model ignores MODEL.DW.ENABLED.

Such a trainer may call nothing of ours but `add_dw_config`, so the check waits in PyTorch's hook
for all optimisers. It looks at the first step under each of Detectron2's event storages.
"""

from __future__ import annotations

import sys
import traceback
from functools import cache
from typing import Any
from weakref import WeakSet

from detectron2.config import CfgNode
from detectron2.utils.events import EventStorage, get_event_storage
from torch.optim.optimizer import register_optimizer_step_pre_hook

from dw2d3d.core.weight import usage
from dw2d3d.errors import UserError

_checked: WeakSet[EventStorage] = WeakSet()


def expect_weighting() -> None:
    """From now on, a training whose config has DW on must weigh samples in its first step."""
    _install_hook()
    usage.judged = False


def count_as_checked(storage: EventStorage) -> None:
    """Skip the check under this storage, for a trainer that makes its own."""
    _checked.add(storage)


@cache
def _install_hook() -> None:
    register_optimizer_step_pre_hook(_check)


def _check(*_: Any) -> None:
    judged, usage.judged = usage.judged, False
    try:
        storage = get_event_storage()
    except AssertionError:  # the training is not Detectron2's
        return
    if storage not in _checked and not judged and _asks_for_dw():
        raise UserError(
            "MODEL.DW.ENABLED is set, but no weighting reached the loss: Detectron2's own heads "
            "take none. Build the model with dw2d3d.modeling.build.build_detector, or name a DW "
            "head, such as MODEL.ROI_HEADS.NAME DWStandardROIHeads."
        )
    _checked.add(storage)


def _asks_for_dw() -> bool:
    """Whether DW is on in the nearest caller's config. A program may hold several, or clones."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        values = frame.f_locals
        for held in ([getattr(values.get("self"), "cfg", None)], values.values()):
            configs = [x for x in held if isinstance(x, CfgNode) and "DW" in x.get("MODEL", ())]
            if configs:
                return all(cfg.MODEL.DW.ENABLED for cfg in configs)
    return False
