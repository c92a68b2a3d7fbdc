"""Stand-ins for stock layers, with the same parameters, and in float32 the same results."""

from __future__ import annotations

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d, ROIAlign
from torch import Tensor, nn

from dw2d3d.ops.convolution import conv2d, fold_norm
from dw2d3d.ops.fixed_shapes import has_fixed_shapes

_VECTOR = 8  # channels


def _convolve(layer: nn.Conv2d, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    options = {key: getattr(layer, key) for key in ("stride", "padding", "dilation", "groups")}
    # On a CPU, bf16 gives garbage as the weight's gradient if the input is narrower than the
    # stride. The width is asked last, so that a compiled step never depends on it.
    is_cpu_bf16 = images.is_cpu and not has_fixed_shapes() and torch.is_autocast_enabled("cpu")
    if is_cpu_bf16 and images.shape[-1] < layer.stride[1]:
        with torch.autocast("cpu", enabled=False):
            return conv2d(images.float(), weight, bias, **options).bfloat16()
    return conv2d(images, weight, bias, **options)


class StridedConv2d(nn.Conv2d):
    """A convolution whose bf16 gradient is right even on a map that is one pixel wide."""

    def forward(self, images: Tensor) -> Tensor:
        return _convolve(self, images, self.weight, self.bias)


class FoldingConv2d(Conv2d):
    """A batch norm that uses its running statistics becomes part of the convolution."""

    def forward(self, images: Tensor) -> Tensor:
        weight, bias, norm = self.weight, self.bias, self.norm
        if type(norm) is FrozenBatchNorm2d or (type(norm) is nn.BatchNorm2d and not norm.training):
            (weight, bias), norm = fold_norm(weight, bias, norm), None
        images = _convolve(self, images, weight, bias)
        for layer in (norm, self.activation):
            images = images if layer is None else layer(images)
        return images


class ChannelsLastGroupNorm(nn.GroupNorm):
    """Group norm that avoids PyTorch's two slow paths for channels-last input."""

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4:
            return super().forward(images)
        if has_fixed_shapes() and self.affine:  # a GPU's would copy it to channels first
            return self._from_channel_moments(images.float())
        if images.is_cpu and self.num_channels < _VECTOR * self.num_groups:  # five times slower
            images = super().forward(images.contiguous())
            return images.contiguous(memory_format=torch.channels_last)
        return super().forward(images)

    def _from_channel_moments(self, images: Tensor) -> Tensor:
        def of_groups(values: Tensor) -> Tensor:
            groups = values.mean((2, 3)).unflatten(1, (self.num_groups, -1))
            return groups.mean(2, keepdim=True).expand_as(groups).flatten(1)

        mean = of_groups(images)
        variance = (of_groups(images.square()) - mean.square()).clamp(min=0)
        scale = self.weight * (variance + self.eps).rsqrt()
        return images * scale[..., None, None] + (self.bias - mean * scale)[..., None, None]


class Float32ROIAlign(ROIAlign):
    """The stock layer casts boxes to the features' dtype, and bf16 rounds them by whole pixels."""

    def forward(self, features: Tensor, rois: Tensor) -> Tensor:
        return super().forward(features.float(), rois).to(features.dtype)


_REPLACEMENTS = {
    Conv2d: FoldingConv2d,
    nn.GroupNorm: ChannelsLastGroupNorm,
    ROIAlign: Float32ROIAlign,
}


def use_quick_layers(model: nn.Module) -> None:
    """Replace the model's stock layers by those above, in place."""
    for module in model.modules():
        if type(module) in _REPLACEMENTS:
            module.__class__ = _REPLACEMENTS[type(module)]
        elif type(module) is nn.Conv2d and module.stride[1] > 1 and module.padding_mode == "zeros":
            module.__class__ = StridedConv2d
