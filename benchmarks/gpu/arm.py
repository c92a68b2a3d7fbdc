"""One detector's run, in a process of its own, driven step by step from a hook of the trainer."""

from __future__ import annotations

import logging
import multiprocessing
import os
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Semaphore
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from detectron2.engine import CallbackHook
from detectron2.modeling.backbone.resnet import BottleneckBlock
from torch._dynamo.callback import CallbackArgs, CallbackTrigger, on_compile_end, on_compile_start
from torch._dynamo.utils import counters

from benchmarks.gpu.profiles import busy_share, host_waits, profile, slowest_kernels
from benchmarks.steps import stock_step
from dw2d3d.config import load_config
from dw2d3d.engine.compiled_step import FORCE, CompiledStep
from dw2d3d.engine.hooks import LOG_PERIOD
from dw2d3d.engine.run import set_up_training
from dw2d3d.engine.step import EagerStep
from dw2d3d.engine.trainer import Trainer
from dw2d3d.structures.batches import tensors_of

Figures = dict[str, Any]
Steps = Generator[None, None, float]  # yields once for each step that it lets the trainer take

_SECONDS = 2.0  # the least that a rate is timed for
_DRY_STEPS = 5
_DRY_SIZES = ["INPUT.MIN_SIZE_TRAIN", "64,96,128,160", "INPUT.MIN_SIZE_TRAIN_SAMPLING", "choice"]
_DRY_SIZES += ["INPUT.MAX_SIZE_TRAIN", "999", "INPUT.MAX_SIZE_TRAIN_FROM", "0"]


class Arm(NamedTuple):
    name: str
    dw: bool
    data: str | None  # None for the demo's
    dry_run: bool
    logs: Path

    def file(self, suffix: str) -> Path:
        return self.logs / f"{self.name}{'_dw' * self.dw}{suffix}"


def run_arm(arm: Arm, gpu: Semaphore, pipe: Connection) -> None:
    """Sends figures once it has compiled, waits for its turn, and then sends the rest."""
    multiprocessing.set_start_method("fork", force=True)  # for the loader, as in train_net.py
    with arm.file(".log").open("w") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    logging.getLogger("dw2d3d").setLevel(logging.DEBUG)
    with TemporaryDirectory() as folder:
        figures: Figures = {}
        try:
            trainer = _set_up(arm, folder)
            with closing(_script(arm, trainer, _Share(gpu), pipe, figures)) as script:
                trainer.register_hooks([CallbackHook(before_step=lambda _: next(script))])
                trainer.train()
        except Exception as error:
            logging.exception("The run failed")
            cause = f"{type(error).__name__}: {error}".splitlines()[0][:200]
            pipe.send({**figures, "failure": cause})


def _set_up(arm: Arm, folder: str) -> Trainer:
    """Untrained, at a learning rate that keeps it so."""
    keys = ["OUTPUT_DIR", folder, "DATASETS.TEST", "", "MODEL.DW.ENABLED", str(arm.dw)]
    keys += ["SOLVER.BASE_LR", "1e-7", "SOLVER.MAX_ITER", "100000", "SOLVER.COMPILE", "True"]
    keys += ["SOLVER.CHECKPOINT_PERIOD", "100000", "MODEL.DEVICE", "cpu" if arm.dry_run else "cuda"]
    for head in ("ANCHOR_HEAD", "CENTER_HEAD"):  # this gives NMS its full load
        keys += [f"MODEL.{head}.SCORE_THRESH_TEST", "0"]
    keys += ["DATASETS.TRAIN", arm.data] if arm.data else []
    if arm.dry_run:
        keys += ["SOLVER.IMS_PER_BATCH", "2", "SOLVER.AMP.ENABLED", "False", *_DRY_SIZES]
        os.environ[FORCE] = "1"
        CompiledStep.compiler = staticmethod(partial(torch.compile, backend="eager"))
    cfg = load_config(f"{arm.name}_dw", keys, demo=arm.dry_run)
    trainer = set_up_training(cfg, staged=True)
    for block in trainer.model.modules():
        if isinstance(block, BottleneckBlock):  # with frozen norms, it would overflow untrained
            block.conv3.norm.weight.data.fill_(0.1)
    return trainer


class _Share:
    """This process's place among those on the GPU. It gives that up while it compiles."""

    def __init__(self, gpu: Semaphore) -> None:
        self.gpu, self.inside = gpu, False

    def __enter__(self) -> None:
        self._enter()
        on_compile_start(self._leave)
        on_compile_end(self._enter)

    def __exit__(self, *error: object) -> None:
        torch._dynamo.callback_handler.clear()
        self._leave()

    def _enter(self, event: CallbackArgs | None = None) -> None:
        if not self.inside:
            self.inside = self.gpu.acquire()

    def _leave(self, event: CallbackArgs | None = None) -> None:
        if self.inside and (event is None or event.callback_trigger is CallbackTrigger.DYNAMO):
            torch.cuda.empty_cache()
            self.gpu.release()
            self.inside = False


def _script(
    arm: Arm, trainer: Trainer, share: _Share, pipe: Connection, figures: Figures
) -> Generator[None]:
    step = trainer.step
    assert isinstance(step, CompiledStep)
    with share:
        yield
        if not step.fast:
            raise RuntimeError(step.failure)
        graphs = counters["stats"]["unique_graphs"]
        shapes = _note_shapes(step)
        yield from _steps(_DRY_STEPS if arm.dry_run else LOG_PERIOD - 1)
    pipe.send({"graphs": graphs, "difference": step.difference})
    pipe.recv()

    if not arm.dry_run:
        torch.cuda.reset_peak_memory_stats()
        yield from _steps(LOG_PERIOD)  # which uses up what was loaded while it waited
        figures["compiled"] = yield from _rate(trainer, _SECONDS)
    if arm.dw:
        if not arm.dry_run:
            figures["gigabytes"] = torch.cuda.max_memory_reserved() / 2**30
            figures["compile_seconds"] = step.compile_seconds
            with profile("cuda") as events:
                yield from _steps(LOG_PERIOD // 2)
            figures["busy"] = busy_share(events)
            arm.file(".kernels").write_text(slowest_kernels(events, LOG_PERIOD // 2))
        with profile("cpu") as events:
            yield
        figures["host_waits"] = len(waits := host_waits(events, trainer.step.device))
        logging.info("Host waits: %s", waits)
        figures["recompiles"] = counters["stats"]["unique_graphs"] - graphs
        figures["shapes"] = len(shapes)
    if arm.dw and not arm.dry_run:
        yield from _steps(LOG_PERIOD - trainer.iter % LOG_PERIOD)
        figures["overflows"], step.fast = step.overflows, None
        trainer.step = EagerStep(trainer.cfg, trainer.model)
        yield from _steps(LOG_PERIOD)
        figures["eager"] = yield from _rate(trainer, _SECONDS / 2)
        figures["predict_ms"] = 1000 * _latency(trainer)
        if not step.spec.pipeline.sensors.is_3d:
            figures["stock"] = _stock_rate(trainer)
    pipe.send(figures)
    raise SystemExit


def _steps(count: int) -> Iterator[None]:
    yield from [None] * count


def _rate(trainer: Trainer, seconds: float) -> Steps:
    """Frames a second over whole periods of the log, each of which ends by waiting for the GPU."""
    assert trainer.iter % LOG_PERIOD == 0
    first, start = trainer.iter, time.perf_counter()
    while time.perf_counter() - start < seconds:
        yield from _steps(LOG_PERIOD)
    frames = (trainer.iter - first) * trainer.cfg.SOLVER.IMS_PER_BATCH
    return frames / (time.perf_counter() - start)


def _note_shapes(step: CompiledStep) -> set[tuple[torch.Size, ...]]:
    """The shapes of the batches that the compiled step takes from now on."""
    shapes, fast = set(), step.fast
    assert fast

    def noting(batch: Any) -> Any:
        shapes.add(tuple(tensor.shape for tensor in tensors_of(batch)))
        return fast(batch)

    step.fast = noting
    return shapes


@torch.no_grad()
def _latency(trainer: Trainer) -> float:
    """The median seconds from one frame on the host to its detections on the host."""
    pipeline, model = trainer.step.spec.pipeline(trainer.cfg), trainer.model.eval()
    frame, seconds = pipeline.test_input(pipeline.load(trainer.cfg.DATASETS.TRAIN[0]).frames[0]), []
    for _ in range(15):
        start = time.perf_counter()
        model([frame])[0]["instances"].to("cpu")
        seconds.append(time.perf_counter() - start)
    return median(seconds)


def _stock_rate(trainer: Trainer) -> float:
    """The better of float32 and mixed precision, on one batch that is already loaded."""
    batch, rates = trainer.cfg.SOLVER.IMS_PER_BATCH, []
    for amp in (False, True):
        torch.cuda.empty_cache()
        step, seconds = stock_step(trainer, range(batch), amp), []
        with suppress(*[RuntimeError, FloatingPointError] * amp):  # its FCOS mixes up dtypes
            for _ in range(6):
                start = time.perf_counter()
                step()
                torch.cuda.synchronize()
                seconds.append(time.perf_counter() - start)
            rates.append(batch / median(seconds[1:]))
    logging.info("Stock Detectron2, in float32 and then mixed precision: %s", rates)
    return max(rates)
