from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def map_tensors(function: Callable[[Tensor], Any], batch: Any) -> Any:
    """Apply the function to each tensor in a batch, which is a nest of named tuples."""
    if isinstance(batch, tuple):
        return type(batch)(*[map_tensors(function, part) for part in batch])
    return function(batch) if isinstance(batch, Tensor) else batch


def tensors_of(batch: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    map_tensors(tensors.append, batch)
    return tensors


def to_device(batch: Any, device: torch.device) -> Any:
    """Move a batch. Detectron2's list of dicts stays, since its models move their own inputs."""
    return map_tensors(lambda x: x.to(device, non_blocking=device.type != "cpu"), batch)


def round_up(value: float, multiple: int) -> int:
    """Round a capacity up to one `multiple` or more, so that similar runs share a compiled step."""
    return max(math.ceil(value / multiple), 1) * multiple
