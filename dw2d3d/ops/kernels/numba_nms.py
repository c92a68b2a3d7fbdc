"""Greedy NMS as a loop in Numba, which compiles the formula in `overlap` for single numbers."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import wraps

import numpy as np
import torch
from numba import njit, types
from numba.extending import overload, overload_method, register_jitable

from dw2d3d.ops import overlap
from dw2d3d.ops.boxes import rotate
from dw2d3d.ops.overlap import Columns, edge_integral, iou_3d, iou_bev, sum_over_edges

# What the formula's tensor operations do to single numbers.
_METHODS: dict[str, Callable] = {
    "abs": lambda x: abs(x),
    "cos": lambda x: math.cos(x),
    "sin": lambda x: math.sin(x),
    "clamp": lambda x, low, high: min(max(x, low), high),
    "clamp_min": lambda x, low: max(x, low),
    "clamp_max": lambda x, high: min(x, high),
}
_FUNCTIONS: dict[Callable, Callable] = {
    torch.minimum: lambda x, y: min(x, y),
    torch.maximum: lambda x, y: max(x, y),
    torch.where: lambda condition, x, y: x if condition else y,
    sum_over_edges: lambda cx, cy, xs, ys, p, q: (
        edge_integral(cx + xs[0], cy + ys[0], cx + xs[1], cy + ys[1], p, q)
        + edge_integral(cx + xs[1], cy + ys[1], cx + xs[2], cy + ys[2], p, q)
        + edge_integral(cx + xs[2], cy + ys[2], cx + xs[3], cy + ys[3], p, q)
        + edge_integral(cx + xs[3], cy + ys[3], cx + xs[0], cy + ys[0], p, q)
    ),
}


def _teach_numba_the_formula() -> None:
    def for_any_types(scalar: Callable) -> Callable:
        # Numba asks a function of the same signature which version suits the arguments' types.
        return wraps(scalar)(lambda *_: scalar)

    for name, scalar in _METHODS.items():
        overload_method(types.Float, name)(for_any_types(scalar))
    for function, scalar in _FUNCTIONS.items():
        overload(function)(for_any_types(scalar))
    for function in vars(overlap).values():
        if inspect.isfunction(function) and function not in _FUNCTIONS:
            register_jitable(error_model="numpy")(function)


@register_jitable
def _columns(boxes: np.ndarray, i: int) -> Columns:
    box = boxes[i]
    return Columns(box[0], box[1], box[2], box[3], box[4], box[5], box[6])


def _compile(formula: str) -> Callable[..., np.ndarray]:
    @njit(cache=True, nogil=True, error_model="numpy")
    def greedy(
        boxes: np.ndarray, proper: np.ndarray, kinds: np.ndarray, threshold: float, in_3d: bool
    ) -> np.ndarray:
        """(N, 7) float64 boxes, best first, and (N,) twice → (K,) the rows that are kept.

        Kept boxes are filed in a grid whose cells are as wide as the largest box, so that a box
        has rivals in nine cells only. The grid wraps round, so that its size follows N alone.
        """
        assert formula  # Numba renews its cache when this file changes, or what the closure holds
        radii = np.hypot(boxes[:, 3], boxes[:, 4]) / 2
        side = 2 * radii[proper].max() if proper.any() else 1.0
        cells = int(math.sqrt(len(boxes))) + 3
        # Each cell's kept boxes form a chain.
        latest, before = np.full((cells, cells), -1), np.full(len(boxes), -1)

        def is_suppressed(i: int, row: int, column: int) -> bool:
            box = _columns(boxes, i)
            for step in (4, 1, 3, 5, 7, 0, 2, 6, 8):  # of the 3 × 3 cells, the likeliest first
                j = latest[(row + step // 3 - 1) % cells, (column + step % 3 - 1) % cells]
                while j >= 0:
                    rival = _columns(boxes, j)
                    squared = (rival.x - box.x) ** 2 + (rival.y - box.y) ** 2
                    if kinds[i] == kinds[j] and squared <= (radii[i] + radii[j]) ** 2:
                        iou = iou_3d(rival, box) if in_3d else iou_bev(rival, box)
                        if iou > threshold:
                            return True
                    j = before[j]
            return False

        keep = np.ones(len(boxes), np.bool_)
        for i in range(len(boxes)):
            if not proper[i]:
                continue
            row, column = int(boxes[i, 0] / side % cells), int(boxes[i, 1] / side % cells)
            keep[i] = not is_suppressed(i, row, column)
            if keep[i]:
                cell = row % cells, column % cells  # in bounds even after an overflow
                before[i], latest[cell] = latest[cell], i
        return np.flatnonzero(keep)

    return greedy


_teach_numba_the_formula()
greedy = _compile(inspect.getsource(overlap) + inspect.getsource(rotate))
