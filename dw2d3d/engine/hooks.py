"""What a run does between its steps, as hooks that follow the user's own."""

from __future__ import annotations

import logging
import time
from functools import partial
from itertools import islice, takewhile

from detectron2.engine import HookBase
from detectron2.utils.events import EventStorage, EventWriter

from dw2d3d.checkpoint.checkpointer import Checkpointer
from dw2d3d.engine import signals
from dw2d3d.engine.compiled_step import BATCHES_TO_MEASURE, CompiledStep
from dw2d3d.engine.folder import files
from dw2d3d.engine.processes import as_on_main, on_main
from dw2d3d.engine.step import EagerStep
from dw2d3d.engine.step_check import Snapshot, as_a_trial
from dw2d3d.ops.custom import twins_only

logger = logging.getLogger(__name__)

LOG_PERIOD = 20


class Compile(HookBase):
    """Compiles the step at the start, and again once batches have outgrown it."""

    def before_step(self) -> None:
        trainer = self.trainer
        step, upcoming, check = trainer.step, trainer.upcoming, trainer.weighting_check
        if not (isinstance(step, CompiledStep) and step.wants_compiling):
            return
        upcoming.extend(islice(trainer.loader, BATCHES_TO_MEASURE - len(upcoming)))
        # The weighting cannot be watched in a compiled step, so an eager one is run and undone.
        for batch in takewhile(lambda _: check.pending, upcoming):
            with as_a_trial(trainer.model), twins_only():
                EagerStep.__call__(step, batch)
        check.finish()
        step.compile(upcoming)
        trainer.snapshot = Snapshot([*trainer.solver.state_tensors(), *trainer.model.buffers()])
        trainer.last_read = time.perf_counter()


class LogSaveEvaluate(HookBase):
    """Logs, saves checkpoints and evaluates.

    These are one hook, since a checkpoint must follow the check of its losses, and precede its
    scores.

    Args:
        writers: the console's, and then the files'.
    """

    def __init__(self, writers: list[EventWriter]) -> None:
        self.writers = writers

    def after_step(self) -> None:
        trainer, cfg = self.trainer, self.trainer.cfg
        stops, evaluates = signals.waiting(), self._is_due(cfg.TEST.EVAL_PERIOD)
        saves = bool(stops) or evaluates or self._is_due(cfg.SOLVER.CHECKPOINT_PERIOD)
        if not saves and not self._is_due(LOG_PERIOD):
            return
        trainer.read_reports()
        if not evaluates:  # else the line waits for the scores
            _write(self.writers)
        if saves:
            self._save(evaluates)
        try:
            signals.obey(stops)
            if evaluates:
                self._evaluate(self.writers)
        except (KeyboardInterrupt, SystemExit):
            _write(self.writers[1:])
            logger.info("Stopped after step %d. --resume goes on from there.", trainer.iter + 1)
            raise

    def repeat_lost_evaluation(self) -> None:
        """Evaluate the step just resumed from, if the run was stopped during that evaluation."""
        trainer = self.trainer
        was_due = trainer.start_iter > 0 and self._is_due(trainer.cfg.TEST.EVAL_PERIOD)
        if was_due and (trainer.finished or not on_main((trainer.folder / "results.json").exists)):
            with EventStorage(trainer.iter) as trainer.storage:
                self._evaluate(self.writers[1:])  # the console's would print losses

    def _save(self, evaluates: bool) -> None:
        """Save a checkpoint. One that the config does not ask for is kept only until the next."""
        trainer = self.trainer
        done, solver, state = trainer.iter + 1, trainer.cfg.SOLVER, trainer.state_dict()
        names = ["model_final"] * (done == solver.MAX_ITER)
        names += [f"model_{trainer.iter:07d}"] * (done % solver.CHECKPOINT_PERIOD == 0)

        def save() -> None:
            if evaluates:  # so that earlier results cannot pass for this checkpoint's
                files.remove_results(trainer.folder)
            saver = Checkpointer(trainer.model, trainer.cfg)
            write = partial(saver.write, iteration=trainer.iter, trainer=state)
            files.save_checkpoints(trainer.folder, names or [files.LATEST], write)

        on_main(save)

    def _evaluate(self, writers: list[EventWriter]) -> None:
        trainer = self.trainer
        with as_on_main(trainer.own_buffers().values()):  # so that the scores are the checkpoint's
            trainer.results = results = trainer.test()
        for dataset, metrics in results.items():
            prefix = f"{dataset}/" if len(results) > 1 else ""
            for name, value in metrics.items():
                trainer.storage.put_scalar(prefix + name, value, smoothing_hint=False)
        _write(writers)
        on_main(lambda: files.write_results(trainer.folder, results))  # which marks all this done
        trainer.last_read = time.perf_counter()

    def _is_due(self, period: int) -> bool:
        done = self.trainer.iter + 1
        return done >= self.trainer.cfg.SOLVER.MAX_ITER or (period > 0 and done % period == 0)


def _write(writers: list[EventWriter]) -> None:
    for writer in writers:
        writer.write()
