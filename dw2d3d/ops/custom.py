"""Custom operators: a Triton kernel for a GPU, beside a slow twin that runs anywhere.

`torch.compile` does not look inside an operator, so a loop in it does not break the graph.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

_LIBRARY = torch.library.Library("dw2d3d", "DEF")
_kernels_allowed = True
_errors: dict[str, float] | None = None


def operator(
    schema: str, empty_result: Callable[..., Any], kernels: str | None = None
) -> Callable[[Callable[..., Any]], Any]:
    """Register the decorated function as an operator that has no gradient of its own.

    Args:
        schema: its arguments and results, as `torch.library` writes them. Tensors come first.
        empty_result: gives the compiler the results' shapes, from the same arguments.
        kernels: the module in `ops.kernels` whose function of the same name is used on a GPU.
    """

    def register(twin: Callable[..., Any]) -> Any:
        name = twin.__name__.lstrip("_")

        def run(first: Tensor, *others: Any) -> Any:
            with torch.autocast(first.device.type, enabled=False):
                if not kernels or not _uses_kernels(first):
                    return twin(first, *others)
                kernel = getattr(import_module(f"dw2d3d.ops.kernels.{kernels}"), name)
                if _errors is None:
                    return kernel(first, *others)
                expected = twin(first, *others)
                _errors[name] = max(_errors.get(name, 0), _error(kernel(first, *others), expected))
                return expected

        _LIBRARY.define(name + schema)
        _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
        _LIBRARY.impl(name, empty_result, "Meta")
        return getattr(torch.ops.dw2d3d, name).default

    return register


def allow_kernels(allowed: bool) -> None:
    """Choose between the kernels and their twins, for the whole process."""
    global _kernels_allowed
    _kernels_allowed = allowed


@contextmanager
def twins_only() -> Iterator[None]:
    """Within it, no Triton kernel runs."""
    before = _kernels_allowed
    allow_kernels(False)
    try:
        yield
    finally:
        allow_kernels(before)


@contextmanager
def checking_kernels() -> Iterator[dict[str, float]]:
    """Within it, the twins give the results, and the dict takes each kernel's worst error."""
    global _errors
    _errors = {}
    try:
        yield _errors
    finally:
        _errors = None


def _error(found: Any, expected: Any) -> float:
    """Relative for real numbers. For indices, the share of them that differ."""
    if not isinstance(expected, Tensor):
        return max(map(_error, found, expected))
    if not expected.is_floating_point():
        return (found != expected).sum().item() / max(expected.numel(), 1)
    error = (found.float() - expected).norm() / expected.float().norm().clamp(min=1e-30)
    return error.nan_to_num(torch.inf).item()


def _uses_kernels(tensor: Tensor) -> bool:
    if not _kernels_allowed or tensor.dtype == torch.float64:
        return False
    return _triton_runs() if tensor.is_cuda else os.environ.get("TRITON_INTERPRET") == "1"


@cache
def _triton_runs() -> bool:
    try:
        from triton.runtime import driver

        driver.active.get_current_target()  # which builds its launcher with the C compiler
    except Exception as error:
        logger.warning("Triton cannot run here, so slower operators stand in: %s", error)
        return False
    return True
