"""The 2D network that runs on a bird's-eye feature map."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dw2d3d.ops.convolution import conv2d, fold_norm


class BevNetwork(nn.Module):
    """Blocks of 3×3 convolutions, whose outputs are brought to the first one's size and joined."""

    def __init__(
        self,
        in_channels: int,
        widths: Sequence[int],
        depths: Sequence[int],
        strides: Sequence[int],
        up_width: int,
    ) -> None:
        super().__init__()
        self.stride = strides[0]
        self.out_channels = up_width * len(widths)
        self.blocks, self.upsamplers = nn.ModuleList(), nn.ModuleList()
        for block, (width, depth, stride) in enumerate(zip(widths, depths, strides)):
            layers = [nn.Conv2d(in_channels, width, 3, stride, 1, bias=False)]
            layers += [nn.Conv2d(width, width, 3, 1, 1, bias=False) for _ in range(depth - 1)]
            self.blocks.append(nn.Sequential(*map(ConvNormReLU, layers)))
            up = math.prod(strides[1 : block + 1])
            self.upsamplers.append(
                ConvNormReLU(nn.ConvTranspose2d(width, up_width, up, up, bias=False))
            )
            in_channels = width

    def forward(self, features: Tensor) -> Tensor:
        """(B, in_channels, H, W) → (B, out_channels, H / stride, W / stride)."""
        outputs = []
        for block, upsample in zip(self.blocks, self.upsamplers):
            features = block(features)
            outputs.append(upsample(features))
        return torch.cat(outputs, 1)


class ConvNormReLU(nn.Sequential):
    """A convolution, batch norm and ReLU. In eval mode, the first two are one convolution."""

    def __init__(self, conv: nn.Conv2d | nn.ConvTranspose2d) -> None:
        nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
        norm = nn.BatchNorm2d(conv.out_channels, eps=1e-3, momentum=0.01)
        super().__init__(conv, norm, nn.ReLU(inplace=True))

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            return super().forward(features)
        conv: Any = self[0]
        weight, bias = fold_norm(conv.weight, None, self[1], outputs_axis=int(conv.transposed))
        if not conv.transposed:
            return conv2d(features, weight, bias, stride=conv.stride, padding=conv.padding).relu_()
        if conv.stride == (1, 1):
            return conv2d(features, weight.transpose(0, 1), bias).relu_()
        return F.conv_transpose2d(features, weight, bias, conv.stride).relu_()
