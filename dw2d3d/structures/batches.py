from __future__ import annotations

from typing import Any

import torch


def to_device(batch: Any, device: torch.device) -> Any:
    """A batch of tensors and None, in named tuples and lists, with its tensors on the device."""
    if batch is None or isinstance(batch, torch.Tensor):
        return batch if batch is None else batch.to(device, non_blocking=device.type != "cpu")
    parts = [to_device(part, device) for part in batch]
    return type(batch)(*parts) if isinstance(batch, tuple) else parts
