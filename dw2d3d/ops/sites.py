"""The active cells of sparse 3D grids, and which of them a convolution joins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dw2d3d.ops.fixed_shapes import running_count, select, spread_padding


class Neighbours(NamedTuple):
    """How a kernel of K cells, in (z, y, x) order, joins N inputs to M outputs."""

    inputs: Tensor  # (M, K) the input under each cell of an output's window; N if none is
    outputs: Tensor  # (N, K) the output that has an input under that cell; M if none has
    valid_inputs: Tensor | None = None  # (N,) False on padding, which is joined to nothing
    valid_outputs: Tensor | None = None  # (M,)

    def inverse(self) -> Neighbours:
        """The same links from the outputs back to the inputs, for an inverse convolution."""
        return Neighbours(self.outputs, self.inputs, self.valid_outputs, self.valid_inputs)


class Sites:
    """The N active cells of a batch of grids. Row i of a feature matrix belongs to keys[i].

    Attributes:
        keys: (N,) ascending flat indices into `shape`. Padding is in the first cell past the end.
        shape: grids, z, y, x.
        valid: (N,) False on padding; None if there is none.
        places: (N,) grid, z, y and x.
    """

    def __init__(self, keys: Tensor, shape: Sequence[int], valid: Tensor | None = None) -> None:
        self.keys, self.shape, self.valid = keys, tuple(shape), valid
        cells = (keys // math.prod(shape[axis + 1 :]) % shape[axis] for axis in (1, 2, 3))
        self.places = (keys // math.prod(shape[1:]), *cells)
        self._neighbours: Neighbours | None = None

    @classmethod
    def of(
        cls,
        places: Sequence[Tensor],
        shape: Sequence[int],
        valid: Tensor | None = None,
        headroom: float = 1.25,
    ) -> tuple[Sites, Tensor]:
        """The cells among P places, given as (P,) grid, z, y and x; and each place's (P,) row.

        Places outside the (P,) mask `valid` make no cell, and get any row.
        """
        keys, nowhere = _flatten(places, shape), math.prod(shape)
        ranked, order = (keys if valid is None else keys.where(valid, nowhere)).sort()
        is_new = (ranked != F.pad(ranked, (1, 0), value=-1)[:-1]) & (ranked < nowhere)
        firsts = select(is_new, headroom)
        keys = ranked[firsts.index]
        keys = keys if firsts.valid is None else keys.where(firsts.valid, nowhere)
        rows = running_count(is_new[None])[0] - 1
        rows = spread_padding(rows, (ranked < nowhere) & (rows < len(keys)), max(len(keys), 1))
        return cls(keys, shape, firsts.valid), torch.empty_like(rows).scatter_(0, order, rows)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def neighbours(self) -> Neighbours:
        """The links of a submanifold 3×3×3 convolution, which all layers on these sites share."""
        if self._neighbours is None:  # torch.compile cannot trace a cached_property
            inputs = self._search_neighbours()
            self._neighbours = Neighbours(inputs, inputs.flip(1), self.valid, self.valid)
        return self._neighbours

    def _search_neighbours(self) -> Tensor:
        # One spare cell on each axis keeps an edge from touching the opposite one.
        _, _, height, width = spaced = [size + 1 for size in self.shape]
        keys = _flatten(self.places, spaced)
        steps = torch.arange(-1, 2, device=keys.device, dtype=keys.dtype)
        wanted = keys + ((steps[:, None] * height + steps) * width - 1).view(9, 1)
        # Neighbours along x are next to each other among the keys, so one search finds all three.
        row = torch.searchsorted(keys, wanted, out_int32=True)
        ended = F.pad(keys, (0, 1), value=torch.iinfo(keys.dtype).max)
        columns = []
        for step in range(3):
            found = ended.index_select(0, row.flatten()).view_as(row) == wanted + step
            found = found if self.valid is None else found & self.valid
            columns.append(torch.where(found, row, len(self)))
            row = row + found
        return torch.stack(columns, 1).flatten(0, 1).T.contiguous()

    def downsample(
        self,
        kernel: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        headroom: float = 1.25,
    ) -> tuple[Sites, Neighbours]:
        """The outputs whose window holds an active cell, and their links. Triples are (z, y, x)."""
        grid, *cells = self.places
        shape, inside, taps = [self.shape[0]], (grid < self.shape[0])[:, None], math.prod(kernel)
        for axis, cell in enumerate(cells):
            shape.append(
                strided_size(self.shape[axis + 1], kernel[axis], stride[axis], padding[axis])
            )
            start = cell[:, None] + padding[axis] - torch.arange(kernel[axis], device=cell.device)
            fits = (start % stride[axis] == 0) & (start >= 0) & (start < shape[-1] * stride[axis])
            inside = (inside[:, :, None] & fits[:, None]).flatten(1)
        links = select(inside, headroom)
        row, tap = links.index // taps, links.index % taps
        places = [grid[row]]
        for axis, cell in enumerate(cells):
            offset = tap // math.prod(kernel[axis + 1 :]) % kernel[axis]
            places.append((cell[row] + padding[axis] - offset) // stride[axis])
        sites, output = Sites.of(places, shape, links.valid, headroom)
        inputs = _table(output, tap, row, links.valid, (len(sites), taps), len(self))
        outputs = _table(row, tap, output, links.valid, (len(self), taps), len(sites))
        return sites, Neighbours(inputs, outputs, self.valid, sites.valid)

    def from_above(self, features: Tensor) -> Tensor:
        """(N, C) → dense (grids, C · z, y, x), channels last, with zeros where inactive."""
        (grids, depth, height, width), (grid, z, y, x) = self.shape, self.places
        channels = features.shape[1]
        dense = features.new_zeros(grids * height * width + 1, channels, depth)  # +1 for padding
        dense[((grid * height + y) * width + x).long(), :, z.long()] = features
        return dense[:-1].view(grids, height, width, channels * depth).permute(0, 3, 1, 2)


def strided_size(size: int, kernel: int, stride: int, padding: int) -> int:
    return (size + 2 * padding - kernel) // stride + 1


def _table(
    rows: Tensor,
    taps: Tensor,
    entries: Tensor,
    valid: Tensor | None,
    shape: tuple[int, int],
    missing: int,
) -> Tensor:
    """A table with the (L,) valid entries at their rows and taps, and `missing` elsewhere."""
    places, size = rows * shape[1] + taps, math.prod(shape)
    places = places if valid is None else places.where(valid, size)
    table = entries.new_full((size + 1,), missing, dtype=torch.int32)  # +1 for padding
    return table.scatter_(0, places, entries.int())[:-1].view(shape)


def _flatten(places: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
    """Flat indices, in int32 where they fit, since short keys sort faster."""
    dtype = torch.int32 if math.prod([size + 1 for size in shape]) < 2**31 else torch.int64
    grid, z, y, x = (place.to(dtype) for place in places)
    return ((grid * shape[1] + z) * shape[2] + y) * shape[3] + x
