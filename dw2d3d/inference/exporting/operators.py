"""PyTorch operators that its exporter lacks, in the forms that our detectors use.

Parameters are named as in PyTorch's schemas. Otherwise the exporter prefers any form of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import opset18

OPSET = 18

op: Any = opset18  # its annotations leave out the constants that it takes


def _stable_sort(self: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    """Of equal values, TopK takes the earlier first."""
    count = op.Gather(op.Shape(self), [dim])
    return op.TopK(self, count, axis=dim, largest=descending, sorted=True)


def _search_itself(sorted_sequence: Any, self: Any) -> Any:
    """`searchsorted` of one (1, N) row for its own values: where each one's run starts."""
    _, starts, runs, _ = op.Unique(op.Cast(sorted_sequence, to=7))  # to int64
    return op.Reshape(op.Gather(starts, runs), op.Shape(self))


def _add_rows(self: Any, dim: int, index: Any, source: Any) -> Any:
    """The exporter would use ScatterND, whose threads race on a repeated index in onnxruntime."""
    index = op.Expand(op.Reshape(index, [-1] + [1] * (len(source.shape) - 1)), op.Shape(source))
    return op.ScatterElements(self, index, source, axis=dim, reduction="add")


def _remainder(self: Any, other: Any) -> Any:
    """Of whole numbers. onnxscript 0.7's own takes no divisor that depends on the input."""
    return op.Mod(self, op.CastLike(other, self))


def _hypot(self: Any, other: Any) -> Any:
    return op.Sqrt(op.Add(op.Mul(self, self), op.Mul(other, other)))


TRANSLATIONS: dict[Callable, Any] = {
    torch.ops.aten.sort.stable: _stable_sort,
    torch.ops.aten.searchsorted.Tensor: _search_itself,
    torch.ops.aten.index_add.default: _add_rows,
    torch.ops.aten.remainder.Scalar: _remainder,
    torch.ops.aten.hypot.default: _hypot,
}
