"""Whole runs: from a config to the files in its OUTPUT_DIR."""

from __future__ import annotations

import gc
import logging
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.utils import comm

from dw2d3d.checkpoint.image_side import load_starting_weights
from dw2d3d.checkpoint.weights import read_weights
from dw2d3d.config.checks import warn_of_unused_gpu
from dw2d3d.data.dataset import Datasets
from dw2d3d.engine import signals
from dw2d3d.engine.first_stage import blaming_first_stage, first_stage_config, needs_first_stage
from dw2d3d.engine.folder import files
from dw2d3d.engine.logs import file_log
from dw2d3d.engine.overlap import check_overlap
from dw2d3d.engine.processes import on_main
from dw2d3d.engine.set_up import load_detector, set_up_training
from dw2d3d.engine.testing import test
from dw2d3d.engine.trainer import Results, Trainer
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import spec_of

logger = logging.getLogger(__name__)


def train(
    cfg: CfgNode, *, resume: bool = False, overwrite: bool = False, hooks: Sequence[HookBase] = ()
) -> Results:
    """Train, then return the metrics of each test set.

    A run already in OUTPUT_DIR is continued with `resume`, replaced with `overwrite`, and
    otherwise left alone. The `hooks` are called as Detectron2's trainers call theirs.
    """
    folder = Path(cfg.OUTPUT_DIR).expanduser()
    found = files.fingerprint(folder)
    last = _last_to_resume(cfg, resume=resume, overwrite=overwrite)
    staged = not last and needs_first_stage(cfg)
    with file_log() as keep_log_in:
        warn_of_unused_gpu(cfg)
        trainer = set_up_training(cfg, last, staged=staged)
        trainer.register_hooks(list(hooks))
        if trainer.finished and (folder / "results.json").exists():
            logger.info("The run has done its %d steps already", trainer.start_iter)
            return evaluate(trainer.cfg, str(last)) if cfg.DATASETS.TEST else {}
        stage = _set_up_first_stage(trainer.cfg, overwrite, cfg.SEED < 0) if staged else None
        # Nothing is deleted or written until the set-up has worked, on every process.
        comm.synchronize()
        with signals.held(), files.explaining_full_disk(folder), ExitStack() as end:
            on_main(lambda: _lock(folder, found, until=end))
            on_main(lambda: _prepare_folder(trainer, overwrite))
            on_main(lambda: files.record_log(folder))
            keep_log_in(folder)
            if stage:
                _train_first_stage(stage, trainer, overwrite)
                del stage
                gc.collect()  # or its memory would be kept
            return trainer.train()


def evaluate(cfg: CfgNode, checkpoint: str = "") -> Results:
    """Score the model that `load_detector` gives on each test set, keeping earlier results."""
    if not cfg.DATASETS.TEST:
        raise UserError("DATASETS.TEST names no data set")
    with file_log() as keep_log_in, ExitStack() as end:
        (cfg, _, _, testing), model = load_detector(cfg, checkpoint)
        on_main(lambda: _remark_on_overlap(cfg, testing))
        folder = on_main(lambda: files.lock_scoring_folder(Path(cfg.OUTPUT_DIR), until=end))
        on_main(lambda: files.record_log(folder))
        keep_log_in(folder)
        results = test(cfg, model, testing, folder)
        on_main(lambda: files.write_results(folder, results))
        logger.info("The results are in %s", folder / "results.json")
    return results


def _last_to_resume(cfg: CfgNode, *, resume: bool, overwrite: bool) -> Path | None:
    folder = Path(cfg.OUTPUT_DIR).expanduser()
    last = files.last_checkpoint(folder) if resume else None
    if len(set(comm.all_gather(last and last.name))) > 1:
        raise UserError(f"the processes find different checkpoints: {folder} must be shared by all")
    if not last:
        files.check_new_run(folder, cfg.MODEL.WEIGHTS, resume=resume, overwrite=overwrite)
    return last


def _lock(folder: Path, found: dict[str, int], until: ExitStack) -> None:
    """`found` is the folder's fingerprint from before the set-up, which another run may outrun."""
    if not files.lock(folder, until) or files.fingerprint(folder) != found:
        raise UserError(f"another run is using {folder}. Wait for it, or set another OUTPUT_DIR.")


def _prepare_folder(trainer: Trainer, overwrite: bool) -> None:
    trainer.folder.mkdir(parents=True, exist_ok=True)
    if not trainer.finished:
        if overwrite:
            files.remove_run(trainer.folder)
        files.write_config(trainer.folder, trainer.cfg.dump())
    files.remove_leftovers(trainer.folder)


def _set_up_first_stage(cfg: CfgNode, overwrite: bool, draws_seed: bool) -> Trainer:
    """What an earlier start of this run has trained of the stage is kept, unless `overwrite`."""
    with blaming_first_stage(cfg):
        stage = first_stage_config(cfg)
        last = _last_to_resume(stage, resume=not overwrite, overwrite=overwrite)
        if last and draws_seed:
            stage.SEED = -1
        return set_up_training(stage, last)


def _train_first_stage(stage: Trainer, trainer: Trainer, overwrite: bool) -> None:
    """Finish the stage, and put its weights into the run's model."""
    logger.info("The first stage is in %s", stage.cfg.OUTPUT_DIR)
    on_main(lambda: _prepare_folder(stage, overwrite))
    if not stage.finished or not on_main((stage.folder / "results.json").exists):
        with blaming_first_stage(trainer.cfg):
            stage.train()
    source = str(on_main(lambda: files.last_checkpoint(stage.folder)))
    load_starting_weights(trainer.model, trainer.cfg, read_weights(source, stage.cfg), source)


def _remark_on_overlap(cfg: CfgNode, testing: Datasets) -> None:
    """For a model that is only scored, whose training data need not be at hand."""
    with suppress(UserError, OSError):
        training = {str(x): spec_of(cfg).pipeline(cfg).load(str(x)) for x in cfg.DATASETS.TRAIN}
        for remark in check_overlap(training, testing, allowed=True):
            logger.warning("%s", remark)
