from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

_PAD_MULTIPLE = 32  # the stride of a ResNet's last stage


class Cameras(NamedTuple):
    """One image of each of B scenes, and where the scene's points fall on it."""

    images: Tensor  # (B, 3, H, W) uint8, padded on the right and below
    sizes: Tensor  # (B, 2) height and width without the padding
    projections: Tensor  # (B, 3, 4)

    @classmethod
    def stack(cls, frames: Sequence[Mapping[str, Any]]) -> Cameras:
        """From each frame's (3, H, W) "image" and (3, 4) "projection"."""
        sizes = torch.tensor([frame["image"].shape[1:] for frame in frames])
        height, width = (-(-sizes.amax(0) // _PAD_MULTIPLE) * _PAD_MULTIPLE).tolist()
        images = frames[0]["image"].new_zeros(len(frames), height, width, 3).permute(0, 3, 1, 2)
        for padded, frame, (rows, columns) in zip(images, frames, sizes.tolist()):
            padded[:, :rows, :columns] = frame["image"]
        return cls(images, sizes, torch.stack([frame["projection"] for frame in frames]).float())

    def project(self, points: Tensor) -> Tensor:
        """(B or 1, P, 3) points → (B, P, 3) homogeneous pixels: u · depth, v · depth, depth."""
        x, y, z, shift = self.projections[:, None].unbind(3)
        return x * points[..., :1] + y * points[..., 1:2] + z * points[..., 2:] + shift
