from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


class Boxes3D:
    """N boxes, as a field of Detectron2's `Instances`.

    Attributes:
        tensor: (N, 7): x, y, z of the centre, l, w, h, and yaw counter-clockwise from +x; z is up.
    """

    def __init__(self, tensor: Tensor) -> None:
        if tensor.ndim != 2 or tensor.shape[1] != 7:
            raise ValueError(f"boxes must have shape (N, 7), not {tuple(tensor.shape)}")
        self.tensor = tensor

    def __len__(self) -> int:
        return len(self.tensor)

    def __getitem__(self, index: Any) -> Boxes3D:
        return Boxes3D(self.tensor[index].reshape(-1, 7))

    def __repr__(self) -> str:
        return f"Boxes3D({self.tensor})"

    def to(self, device: torch.device | str) -> Boxes3D:
        return Boxes3D(self.tensor.to(device))

    @classmethod
    def cat(cls, parts: list[Boxes3D]) -> Boxes3D:
        return cls(torch.cat([part.tensor for part in parts]))
