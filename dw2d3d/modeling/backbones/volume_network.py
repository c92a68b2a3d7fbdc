"""ImVoxelNet's dense 3D network, which flattens a volume into a bird's-eye feature map."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from dw2d3d.ops.sites import strided_size


class VolumeNetwork(nn.Module):
    """Stages of a residual block and a layer that halves the height, or in the last, removes it."""

    def __init__(self, in_channels: int, layers: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.out_channels = widths[-1]
        self.blocks, self.reducers = nn.ModuleList(), nn.ModuleList()
        for stage, (before, after) in enumerate(zip([in_channels, *widths], widths), 1):
            first, second = (_SameSize(before) for _ in range(2))
            self.blocks.append(nn.Sequential(*_normed(first), nn.ReLU(True), *_normed(second)))
            if stage < len(widths):
                reducer = nn.Conv3d(before, after, 3, (2, 1, 1), 1, bias=False)
                layers = strided_size(layers, 3, 2, 1)
            else:
                reducer = nn.Conv3d(before, after, (layers, 3, 3), 1, (0, 1, 1), bias=False)
            self.reducers.append(nn.Sequential(*_normed(reducer), nn.ReLU(True)))

    def forward(self, volume: Tensor) -> Tensor:
        """(B, in_channels, layers, y, x) → (B, out_channels, y, x)."""
        for block, reducer in zip(self.blocks, self.reducers):
            volume = reducer((block(volume) + volume).relu_())
        return volume[:, :, 0]


class _SameSize(nn.Conv3d):
    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, padding=1, bias=False)

    def forward(self, volume: Tensor) -> Tensor:
        if volume.shape[2] != 2:
            return super().forward(volume)
        # Left to pad two layers itself, PyTorch 2.10 on a CPU gives garbage for a bf16 gradient.
        return F.conv3d(F.pad(volume, (0, 0, 0, 0, 1, 1)), self.weight, padding=(0, 1, 1))


def _normed(conv: nn.Conv3d) -> tuple[nn.Module, nn.Module]:
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return conv, nn.BatchNorm3d(conv.out_channels)
