"""One forward and backward as a compiled graph, for which the host never waits."""

from __future__ import annotations

import logging
import math
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import NaiveSyncBatchNorm
from detectron2.utils import comm
from torch import Tensor, nn

from dw2d3d.engine.cuda_graph import CudaGraph
from dw2d3d.engine.step import EagerStep, Report
from dw2d3d.engine.step_check import Reference, as_a_trial, check_replay
from dw2d3d.modeling.build import spec_of
from dw2d3d.ops.custom import allow_kernels, twins_only
from dw2d3d.ops.fixed_shapes import Demand, same_choices, trace
from dw2d3d.structures.batches import map_tensors, round_up, tensors_of, to_device

logger = logging.getLogger(__name__)

FORCE = "DW2D3D_COMPILE_ON_CPU"
OVERFLOW = "overflow"  # in a report: 1 if the micro-batch needed more than a capacity
BATCHES_TO_MEASURE = 8
_OVERFLOWS_BEFORE_GROWING = 3
_LEAST_CAPACITY = 256
_MOST_COMPILATIONS = 64  # in a process, for all its runs together
# Draw and round as the eager step does. Without that, two kernels that work out the same IoU can
# disagree on whether it is the largest.
_INDUCTOR_OPTIONS = {"fallback_random": True, "emulate_precision_casts": True}
_INDUCTOR_OPTIONS["triton.mix_order_reduction"] = False  # it would compile again for some sizes


def build_step(cfg: CfgNode, model: nn.Module) -> EagerStep:
    """The compiled step if the config asks for it and the model allows it."""
    on_gpu = cfg.MODEL.DEVICE != "cpu"
    if not (cfg.SOLVER.COMPILE and (on_gpu or os.environ.get(FORCE) == "1")):
        return EagerStep(cfg, model)
    synced = any(isinstance(x, (nn.SyncBatchNorm, NaiveSyncBatchNorm)) for x in model.modules())
    obstacles = {
        "this model takes Detectron2's list of dicts": not spec_of(cfg).pads_batches(model),
        "PyTorch3D's IoU cannot be compiled": cfg.MODEL.DW.IOU_BACKEND != "exact",
        "SyncBN cannot be compiled": synced and comm.get_world_size() > 1,
    }
    if reasons := [reason for reason, applies in obstacles.items() if applies]:
        logger.info("Training eagerly, since %s", reasons[0])
        return EagerStep(cfg, model)
    return CompiledStep(cfg, model)


class CompiledStep(EagerStep):
    """Eager until `compile` has succeeded, and for a batch of an unusual shape.

    A report with OVERFLOW set is wrong, as are its gradients. The caller must undo that step, and
    do it again through `measuring`.

    Attributes:
        wants_compiling: whether the caller should call `compile` before the next step.
        difference: from the eager step at the last check, as a share of what rounding explains.
        compile_seconds: how long the last `compile` took, with its check.
        failure: why training went on eagerly, if it did.
    """

    compiler: Callable[..., Any] = staticmethod(partial(torch.compile, options=_INDUCTOR_OPTIONS))

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        super().__init__(cfg, model)
        self.image_multiple = self.spec.training_pipeline(cfg, model).image_multiple
        self.wants_compiling, self.overflows = True, 0
        self.difference, self.compile_seconds, self.failure = math.nan, math.nan, ""
        self.wanted: list[float] = []  # each capacity, by the batches that were measured
        self.capacities: tuple[int, ...] = ()
        self.fast: Callable[[Any], Report] | None = None

    def __call__(self, batch: Any) -> Report:
        if self.fast and self._shapes(batch) == self.shapes:
            try:
                return self.fast(self.spec.prepare(self.model, batch))
            except torch._dynamo.exc.TorchDynamoException as error:  # on compiling again
                self._give_up(_failure(error))
        return super().__call__(batch)

    def measuring(self, batch: Any) -> Report:
        """The eager step, which also notes how large the capacities should be."""
        return self.backward(*self._measure(self.load(batch)))

    def note_overflow(self) -> None:
        """Compiling again takes as long as thousands of steps, so a rare overflow is tolerated."""
        self.overflows += 1
        self.wants_compiling = bool(self.fast) and self.overflows >= _OVERFLOWS_BEFORE_GROWING

    def compile(self, batches: Sequence[Any]) -> None:
        """Take capacities from these batches, compile, and check the result on one of them."""
        logger.info("Compiling the training step, which takes some minutes the first time")
        start, self.fast = time.perf_counter(), None
        self.wants_compiling, self.overflows = False, 0
        batch = min(batches, key=self._shapes)  # an unusual shape is a larger one
        self.shapes = self._shapes(batch)
        with as_a_trial(self.model), torch.no_grad(), twins_only():
            for each in batches:
                self._measure(self.load(each))
        try:
            self.difference, where = self._compile_and_compare(batch := self.load(batch))
        except Exception as error:
            return self._give_up(_failure(error))
        if self.difference > 1:
            allow_kernels(False)  # since one of them may be the cause
            return self._give_up(f"the compiled step differs from the eager one in {where}")
        torch.cuda.empty_cache()  # the eager step needed more than the compiled one will
        try:
            self.fast = self._launcher(batch)
        except RuntimeError as error:
            return self._give_up(_failure(error))
        self.compile_seconds = seconds = time.perf_counter() - start
        return logger.info("Compiled in %.0f s, and it agrees with the eager step", seconds)

    @same_choices()
    def _compile_and_compare(self, batch: Any) -> tuple[float, str]:
        reference = Reference(self.model, lambda: self.backward(*self._measure(batch)), self.bf16)
        torch.cuda.empty_cache()  # so that others can use the GPU while this compiles
        self.capacities = tuple(map(_round_capacity, self.wanted))
        torch._dynamo.config.recompile_limit = _MOST_COMPILATIONS
        self.compiled = self.compiler(self._fixed_forward, fullgraph=True, dynamic=False)
        with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
            return reference.worst_difference(partial(self._run_compiled, batch))

    def _launcher(self, batch: Any) -> Callable[[Any], Report]:
        """A CUDA graph has fixed sizes. Large images keep a GPU busy without one."""
        if self.device.type != "cuda" or self.image_multiple:
            return lambda batch: self._run_compiled(to_device(batch, self.device))
        with as_a_trial(self.model):
            graph = CudaGraph(self._run_compiled, batch)
        check_replay(self.model, partial(graph, batch), partial(self._run_compiled, batch))
        return graph

    def _run_compiled(self, batch: Any) -> Report:
        return self.backward(*self.compiled(map_tensors(self._as_tiles, batch)))

    def _fixed_forward(self, batch: Any) -> tuple[Tensor, Report]:
        """The function that is compiled: `forward` at fixed capacities, with an overflow flag."""
        batch = map_tensors(_from_tiles, batch)
        (loss, report), demands = trace(lambda: self.forward(batch), self.capacities)
        overflow = torch.zeros_like(report.values[:1])
        for demand, capacity in zip(demands, self.capacities):
            overflow = overflow.maximum(demand.count > capacity)
        values = torch.cat([report.values, overflow])
        return loss, Report([*report.names, OVERFLOW], values, report.numbers)

    def _measure(self, batch: Any) -> tuple[Tensor, Report]:
        result, demands = trace(lambda: self.forward(batch))
        wanted = map(_with_headroom, demands)
        self.wanted = list(map(max, self.wanted, wanted) if self.wanted else wanted)
        return result

    def _give_up(self, reason: str) -> None:
        logger.warning("Training goes on eagerly, since %s", reason)
        self.fast, self.failure = None, reason

    def _shapes(self, batch: Any) -> list[tuple[int, ...]]:
        """The sizes that a batch must have for the compiled step to take it."""
        return [x.shape[:2] if self._has_free_size(x) else x.shape for x in tensors_of(batch)]

    def _has_free_size(self, tensor: Tensor) -> bool:
        return bool(self.image_multiple) and tensor.ndim == 4 and tensor.dtype == torch.uint8

    def _as_tiles(self, tensor: Tensor) -> Tensor:
        """(B, C, H, W) images as (B, C, rows, multiple, columns, multiple), for any size.

        The compiler then knows that each of the backbone's strides divides the sides.
        """
        if not self._has_free_size(tensor):
            return tensor
        side = (-1, self.image_multiple)
        tiles = tensor.unflatten(3, side).unflatten(2, side).detach()
        torch._dynamo.maybe_mark_dynamic(tiles, (2, 4))
        return tiles


def _from_tiles(tensor: Tensor) -> Tensor:
    return tensor.flatten(4).flatten(2, 3) if tensor.ndim == 6 else tensor


def _with_headroom(demand: Demand) -> float:
    return demand.count.item() * demand.headroom


def _round_capacity(wanted: float) -> int:
    """One of four sizes between two powers of two, so that other seeds find the compile cache."""
    wanted = max(wanted, _LEAST_CAPACITY)
    return round_up(wanted, 2 ** (int(math.log2(wanted)) - 2))


def _failure(error: Exception) -> str:
    logger.debug("Compiling failed", exc_info=error)
    first_lines = " ".join(str(error).strip().splitlines()[:2])
    return f"compiling failed: {type(error).__name__}: {first_lines[:300]}"
