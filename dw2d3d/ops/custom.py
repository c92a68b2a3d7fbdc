"""Custom operators: a Triton kernel for a GPU, beside a slow twin that runs anywhere.

`torch.compile` does not look inside an operator, so a loop in it does not break the graph. A
kernel's first call in a process is compared with its twin. If that fails, the twins take over.
"""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

KERNEL_ERROR = 0.05  # bf16 rounds by a tenth of this, and one tie in NMS moves many indices

_LIBRARY = torch.library.Library("dw2d3d", "DEF")
_kernels_allowed = True
_errors: dict[str, float] | None = None
_tried: set[tuple[str, torch.dtype]] = set()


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
                if _errors is None and (name, first.dtype) in _tried:
                    return _kernel(kernels, name)(first, *others)
                expected = twin(first, *others)
                _compare(name, lambda: _kernel(kernels, name)(first, *others), expected)
                _tried.add((name, first.dtype))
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


def _kernel(module: str, name: str) -> Callable[..., Any]:
    return getattr(import_module(f"dw2d3d.ops.kernels.{module}"), name)


def _compare(name: str, run_kernel: Callable[[], Any], expected: Any) -> None:
    try:
        error, fault = _error(run_kernel(), expected), "differs from its twin"
    except Exception as cause:  # such as a missing C compiler
        error, fault = math.inf, f"cannot run here ({type(cause).__name__}: {cause})"
    if _errors is not None:
        _errors[name] = max(_errors.get(name, 0), error)
    if error > KERNEL_ERROR:
        logger.warning("The kernel %s %s, so slower operators stand in", name, fault)
        allow_kernels(False)


def _error(found: Any, expected: Any) -> float:
    """Relative for real numbers. For indices, the share of them that differ."""
    if not isinstance(expected, Tensor):
        return max(map(_error, found, expected))
    if not expected.is_floating_point():
        return (found != expected).sum().item() / max(expected.numel(), 1)
    error = (found.float() - expected).norm() / expected.float().norm().clamp(min=1e-30)
    return error.nan_to_num(torch.inf).item()


def _uses_kernels(tensor: Tensor) -> bool:
    runs_triton = tensor.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"
    return _kernels_allowed and runs_triton and tensor.dtype != torch.float64
