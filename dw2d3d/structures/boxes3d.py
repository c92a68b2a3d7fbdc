from __future__ import annotations

from collections.abc import Mapping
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


def in_input_frame(instances: Any, given: Mapping[str, Any]) -> Any:
    """A detector's `Instances`, in the coordinates of the scan that it was `given`.

    If that input's points were about an "origin", the boxes are moved back, in float64.
    """
    if not any(origin := given.get("origin", ())):
        return instances
    boxes = instances.pred_boxes.tensor.double()
    moved = Boxes3D(boxes + boxes.new_tensor([*origin, 0, 0, 0, 0]))
    fields = {**instances.get_fields(), "pred_boxes": moved}
    return type(instances)(instances.image_size, **fields)
