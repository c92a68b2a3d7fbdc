"""The training loop."""

from __future__ import annotations

import logging
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import TrainerBase
from detectron2.utils import comm
from torch import Tensor, nn

from dw2d3d.config.unapplied import count_as_checked
from dw2d3d.core import Weighting
from dw2d3d.data.order import seed_for
from dw2d3d.data.pipelines.loading import Loader
from dw2d3d.engine.compiled_step import OVERFLOW, CompiledStep, build_step
from dw2d3d.engine.hooks import Compile, LogSaveEvaluate
from dw2d3d.engine.logs import metric_writers
from dw2d3d.engine.solver import Solver, lr_factor
from dw2d3d.engine.step import Report
from dw2d3d.engine.step_check import Snapshot
from dw2d3d.engine.weighting_check import WeightingCheck
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import spec_of
from dw2d3d.structures import Frame

logger = logging.getLogger(__name__)

_ADVICE = "Earlier checkpoints are kept; try a lower SOLVER.BASE_LR."

Results = dict[str, dict[str, float]]  # metrics by data set
_Columns = dict[int, dict[str, list[float]]]  # by step and name, from each micro-batch


class Trainer(TrainerBase):
    """Trains a model. Every random choice is a function of the seed, the step and the rank.

    Unlike Detectron2's own step, this one leaves losses on the device and reads them every 20
    steps, and before a checkpoint or an evaluation. Only then does it learn that a batch overflowed
    the compiled step's capacities. It then repeats the steps since the last reading, eagerly.
    """

    def __init__(
        self, cfg: CfgNode, model: nn.Module, frames: list[Frame], test: Callable[[], Results]
    ) -> None:
        super().__init__()
        self.cfg, self.model, self.test = cfg, model.train(), test
        spec = spec_of(cfg)
        self.pin_memory = spec.pads_batches(model) and cfg.MODEL.DEVICE != "cpu"
        self.batches = spec.training_pipeline(cfg, model).training_batches(frames)
        self.solver = Solver(cfg, model)
        self.step = build_step(cfg, model)
        self.weightings = [part for part in model.modules() if isinstance(part, Weighting)]
        self.weighting_check = WeightingCheck(cfg, model)
        self.unread: list[tuple[int, Report]] = []
        self.upcoming: deque[Any] = deque()  # batches that were loaded early
        self.snapshot: Snapshot | None = None  # of the state at the last reading
        self.results: Results | None = None
        self.folder = Path(cfg.OUTPUT_DIR)

    @property
    def finished(self) -> bool:
        return self.start_iter >= self.cfg.SOLVER.MAX_ITER

    def train(self) -> Results:
        """Train from `start_iter` to the end, and return the last evaluation."""
        cfg, steps = self.cfg, self.cfg.SOLVER.MAX_ITER
        with metric_writers(self.folder, self.start_iter, steps) as writers:
            self.register_hooks([Compile(), periodic := LogSaveEvaluate(writers)])
            periodic.repeat_lost_evaluation()
            if not self.finished:
                keys = _micro_batches(cfg.SOLVER, self.start_iter)
                loader = Loader(self.batches, keys, cfg.DATALOADER.NUM_WORKERS, self.pin_memory)
                self.loader = iter(loader)
                precision = "bf16 mixed precision" if self.step.bf16 else "float32"
                logger.info("Training in %s", precision)
                self.last_read = time.perf_counter()
                with closing(self.loader):  # which stops its workers
                    super().train(self.start_iter, steps)
        assert self.results is not None
        return self.results

    def before_train(self) -> None:
        super().before_train()
        count_as_checked(self.storage)

    def run_step(self) -> None:
        self._update(self.iter, self.step, self._next_batch)

    def _next_batch(self) -> Any:
        return self.upcoming.popleft() if self.upcoming else next(self.loader)

    def _update(self, step: int, run: Callable[[Any], Report], load: Callable[[], Any]) -> None:
        """Accumulate the gradients of one step's micro-batches, and apply them."""
        for weighting in self.weightings:
            weighting.progress.fill_(step / self.max_iter)
        reports = []
        for micro_batch in range(self.cfg.SOLVER.ACCUMULATE):
            start = time.perf_counter()
            batch = load()
            waited = {"data_time": time.perf_counter() - start}
            # Dropout and the sampling of anchors and RoIs draw from PyTorch's generator.
            torch.manual_seed(seed_for(self.cfg.SEED, "step", step, micro_batch, comm.get_rank()))
            try:
                report = run(batch)
            except FloatingPointError as error:  # Detectron2's RPN checks its own proposals
                raise UserError(f"step {step}: {error} {_ADVICE}") from None
            reports.append(report._replace(numbers={**report.numbers, **waited}))
        loss = torch.stack([report.values[0] for report in reports]).sum()
        norm = self.solver.update(step, loss)
        reports.append(Report(["grad_norm"], norm[None], {}))
        self.unread += [(step, report) for report in reports]

    def _gather_unread(self) -> _Columns:
        values = iter(torch.cat([report.values for _, report in self.unread]).tolist())
        rows = [(step, {**dict(zip(r.names, values)), **r.numbers}) for step, r in self.unread]
        self.unread = []
        steps: _Columns = defaultdict(lambda: defaultdict(list))
        for rows_of_process in comm.all_gather(rows):
            for step, row in rows_of_process:
                for name, value in row.items():
                    steps[step][name].append(value)
        return steps

    def _repeat_eagerly(self, steps: list[int]) -> None:
        """Undo these steps and run them again, on all processes, whichever of them overflowed."""
        assert isinstance(self.step, CompiledStep) and self.snapshot
        logger.info(
            "A batch overflowed the compiled step's capacities: repeating steps %d to %d eagerly",
            steps[0],
            steps[-1],
        )
        self.snapshot.restore()
        batches = (self.batches[key] for key in _micro_batches(self.cfg.SOLVER, steps[0]))
        for step in steps:
            self._update(step, self.step.measuring, partial(next, batches))
        self.step.note_overflow()

    def read_reports(self) -> None:
        """Log the waiting steps, each averaged over its micro-batches on all processes."""
        self.weighting_check.finish()
        steps = self._gather_unread()
        if any(sum(columns.pop(OVERFLOW, [])) for columns in steps.values()):
            self._repeat_eagerly(list(steps))
            steps = self._gather_unread()
        if self.snapshot:
            self.snapshot.save()
        now = time.perf_counter()
        seconds, self.last_read = (now - self.last_read) / len(steps), now
        solver = self.cfg.SOLVER
        drops: Counter[str] = Counter()
        for step, columns in steps.items():
            _check_finite(step, columns)
            self.storage.iter = step
            scalars = {k: (max if "max_" in k else fmean)(v) for k, v in columns.items()}
            drops.update({k: scalars.pop(k) for k in columns if k.startswith("dropped/")})
            speed = solver.IMS_PER_BATCH / seconds
            self.storage.put_scalars(**scalars, time=seconds, frames_per_second=speed)
        # Writers show a median of the recent steps, which would hide a rare drop.
        mean_drops = {name: total / len(steps) for name, total in drops.items()}
        self.storage.put_scalars(**mean_drops, smoothing_hint=False)
        lr = solver.BASE_LR * lr_factor(solver, self.iter)
        self.storage.put_scalar("lr", lr, smoothing_hint=False)

    def state_dict(self) -> dict[str, Any]:
        """All processes must call this together, but only the main one gets the whole state."""
        own = {} if comm.is_main_process() else self.own_buffers()
        return {
            **super().state_dict(),
            "solver": self.solver.state_dict(),
            "normalizers": self._normalizers(),
            "other_processes": comm.gather({name: own[name].cpu() for name in own})[1:],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume. A process that the saved run did not have takes the main one's buffers."""
        super().load_state_dict(state)
        self.start_iter = self.iter + 1
        self.solver.load_state_dict(state["solver"])
        by_rank = dict(enumerate(state.get("other_processes", []), 1))
        saved = by_rank.get(comm.get_rank(), state["normalizers"])
        for name, buffer in self.own_buffers().items():
            if name in saved and saved[name].shape == buffer.shape:  # the weighting may be another
                buffer.copy_(saved[name])

    def own_buffers(self) -> dict[str, Tensor]:
        """What each process learns alone: batch norm's statistics, GHM's counts, normalisers."""
        kept = self.model.state_dict().keys() | self._normalizers().keys()
        return {name: buffer for name, buffer in self.model.named_buffers() if name in kept}

    def _normalizers(self) -> dict[str, Tensor]:
        """The dense detectors' running loss normalisers, which are not among their weights."""
        return {k: v for k, v in self.model.named_buffers() if k.endswith("loss_normalizer")}


def _check_finite(step: int, columns: dict[str, list[float]]) -> None:
    broken = [name for name, values in columns.items() if not all(map(math.isfinite, values))]
    terms = [name for name in broken if "loss" in name and name != "total_loss"]
    if terms or "grad_norm" in broken:
        raise UserError(f"step {step}: {', '.join(terms) or 'a gradient'} is not finite. {_ADVICE}")


def _micro_batches(solver: CfgNode, first_step: int) -> Iterator[range]:
    """This process's share of the run's samples, as a range of positions for each micro-batch."""
    batch, processes = solver.IMS_PER_BATCH, comm.get_world_size()
    size = batch // (solver.ACCUMULATE * processes)
    first = first_step * batch + comm.get_rank() * size
    for start in range(first, solver.MAX_ITER * batch, size * processes):
        yield range(start, start + size)
