"""The active cells of sparse 3D grids, and which of them a convolution joins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True, eq=False)
class Neighbours:
    """How a kernel of K cells, in (z, y, x) order, joins N inputs to M outputs."""

    inputs: Tensor  # (M, K) the input under each cell of an output's window; N if none is
    outputs: Tensor  # (N, K) the output that has an input under that cell; M if none has

    def inverse(self) -> Neighbours:
        """The same links from the outputs back to the inputs, for an inverse convolution."""
        return Neighbours(self.outputs, self.inputs)


@dataclass(frozen=True, eq=False)
class Sites:
    """The N active cells of a batch of grids. Row i of a feature matrix belongs to keys[i]."""

    keys: Tensor  # (N,) ascending flat indices into `shape`
    shape: tuple[int, ...]  # grids, z, y, x

    @classmethod
    def of(cls, places: Sequence[Tensor], shape: Sequence[int]) -> tuple[Sites, Tensor]:
        """The cells among P places, given as (P,) grid, z, y and x; and each place's (P,) row."""
        keys, rows = _flatten(places, shape).unique(return_inverse=True)
        return cls(keys, tuple(shape)), rows

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def places(self) -> tuple[Tensor, ...]:
        """(N,) grid, z, y and x."""
        return tuple(self.keys // math.prod(self.shape[i + 1 :]) % self.shape[i] for i in range(4))

    @cached_property
    def neighbours(self) -> Neighbours:
        """For every submanifold 3×3×3 convolution on these sites."""
        # One spare cell on each axis keeps an edge from touching the opposite one.
        _, _, height, width = spaced = [size + 1 for size in self.shape]
        keys = _flatten(self.places, spaced)
        steps = torch.arange(-1, 2, device=keys.device)
        wanted = keys + ((steps[:, None] * height + steps) * width - 1).view(9, 1)
        # Neighbours along x are next to each other among the keys, so one search finds all three.
        row = torch.searchsorted(keys, wanted, out_int32=True)
        ended = F.pad(keys, (0, 1), value=2 * math.prod(spaced))
        columns = []
        for step in range(3):
            found = ended.index_select(0, row.flatten()).view_as(row) == wanted + step
            columns.append(torch.where(found, row, len(self)))
            row = row + found
        inputs = torch.stack(columns, 1).flatten(0, 1).T.contiguous()
        return Neighbours(inputs, inputs.flip(1))

    def downsample(
        self, kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int]
    ) -> tuple[Sites, Neighbours]:
        """The outputs whose window holds an active cell, and their links. Triples are (z, y, x)."""
        grid, *cells = self.places
        shape, places = [self.shape[0]], []
        inside = torch.ones_like(grid, dtype=torch.bool)[:, None]
        for axis, cell in enumerate(cells):
            shape.append(
                strided_size(self.shape[axis + 1], kernel[axis], stride[axis], padding[axis])
            )
            start = cell[:, None] + padding[axis] - torch.arange(kernel[axis], device=cell.device)
            place = start // stride[axis]
            fits = (place * stride[axis] == start) & (place >= 0) & (place < shape[-1])
            inside = (inside[:, :, None] & fits[:, None]).flatten(1)
            places.append(place)
        row, z, y, x = inside.view(-1, *kernel).nonzero(as_tuple=True)
        sites, output = Sites.of(
            (grid[row], places[0][row, z], places[1][row, y], places[2][row, x]), shape
        )
        tap, taps = (z * kernel[1] + y) * kernel[2] + x, math.prod(kernel)
        inputs = row.new_full((len(sites), taps), len(self), dtype=torch.int32)
        outputs = row.new_full((len(self), taps), len(sites), dtype=torch.int32)
        inputs[output, tap], outputs[row, tap] = row.int(), output.int()
        return sites, Neighbours(inputs, outputs)

    def from_above(self, features: Tensor) -> Tensor:
        """(N, C) → dense (grids, C · z, y, x), channels last, with zeros where inactive."""
        (grids, depth, height, width), (grid, z, y, x) = self.shape, self.places
        dense = features.new_zeros(grids, height, width, features.shape[1], depth)
        dense[grid, y, x, :, z] = features
        return dense.flatten(3).permute(0, 3, 1, 2)


def strided_size(size: int, kernel: int, stride: int, padding: int) -> int:
    return (size + 2 * padding - kernel) // stride + 1


def _flatten(places: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
    grid, z, y, x = places
    return ((grid * shape[1] + z) * shape[2] + y) * shape[3] + x
