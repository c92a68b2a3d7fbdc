"""Padded batches of images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dw2d3d.structures.batches import round_up

PAD_MULTIPLE = 32  # the stride of a ResNet's last stage


class GroundTruth2D(NamedTuple):
    """Up to M objects in each of B images, with the padding last."""

    boxes: Tensor  # (B, M, 4) left, top, right, bottom; zeros on padding
    labels: Tensor  # (B, M) classes; −1 on padding

    @classmethod
    def stack(cls, targets: Sequence[Any], capacity: int = 1) -> GroundTruth2D:
        """Pad each image's `Instances`. M is `capacity`, or more if an image needs it."""
        shape = len(targets), max(capacity, *map(len, targets))
        boxes = targets[0].gt_boxes.tensor.new_zeros(*shape, 4)
        labels = boxes.new_full(shape, -1, dtype=torch.long)
        for row, target in enumerate(targets):
            boxes[row, : len(target)] = target.gt_boxes.tensor
            labels[row, : len(target)] = target.gt_classes
        return cls(boxes, labels)


class ImageBatch(NamedTuple):
    """What a 2D detector trains on."""

    images: Tensor  # (B, C, H, W) uint8, padded on the right and below
    sizes: Tensor  # (B, 2) height and width without the padding
    truth: GroundTruth2D


def pad_images(
    images: Sequence[Tensor],
    multiple: int,
    least: Sequence[int] = (0, 0),
    memory_format: torch.memory_format = torch.contiguous_format,
) -> tuple[Tensor, Tensor]:
    """Pad (C, H, W) images to one batch whose sides are a `multiple`; also return their sizes."""
    sizes = [image.shape[1:] for image in images]
    height, width = (round_up(max(sides), multiple) for sides in zip(least, *sizes))
    shape, like = (len(images), len(images[0]), height, width), images[0]
    padded = torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=memory_format)
    for own, image in zip(padded.zero_(), images):
        own[:, : image.shape[1], : image.shape[2]] = image
    return padded, torch.tensor(sizes)


def normalize_images(images: Tensor, sizes: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """Normalise (B, C, H, W) pixels for a backbone: channels last, with zeros on the padding."""
    rows = torch.arange(images.shape[2], device=images.device) < sizes[:, :1]
    columns = torch.arange(images.shape[3], device=images.device) < sizes[:, 1:]
    real = (rows[:, :, None] & columns[:, None])[:, None]
    return ((images - mean) / std * real).contiguous(memory_format=torch.channels_last)
