"""A copy of tensors on their own device, to go back to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor


class Snapshot:
    """Both directions copy in place, and neither waits for the device."""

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
