"""Whole runs: from a config to the files in its OUTPUT_DIR."""

from __future__ import annotations

import gc
import logging
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from torch import nn

from dw2d3d.checkpoint.checkpointer import Checkpointer, read_last
from dw2d3d.checkpoint.image_side import load_starting_weights
from dw2d3d.checkpoint.saved_config import check_same_model, check_same_run, saved_config
from dw2d3d.checkpoint.weights import FORMAT_KEY, HUB_PREFIX, read_weights
from dw2d3d.config.checks import warn_of_unused_gpu
from dw2d3d.config.values import typed_keys
from dw2d3d.data.dataset import Datasets, frames_of
from dw2d3d.data.order import seed_for
from dw2d3d.engine import signals
from dw2d3d.engine.data_checks import check_overlap, check_readable
from dw2d3d.engine.first_stage import blaming_first_stage, first_stage_config, needs_first_stage
from dw2d3d.engine.folder import files
from dw2d3d.engine.logs import file_log
from dw2d3d.engine.memory import keep_freed_memory
from dw2d3d.engine.processes import on_main
from dw2d3d.engine.resolve import Purpose, Resolved, resolve
from dw2d3d.engine.testing import test
from dw2d3d.engine.trainer import Results, Trainer
from dw2d3d.engine.weighting_check import check_switched_on
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import build_detector, spec_of

logger = logging.getLogger(__name__)


def train(
    cfg: CfgNode, *, resume: bool = False, overwrite: bool = False, hooks: Sequence[HookBase] = ()
) -> Results:
    """Train, then return the metrics of each test set.

    A run already in OUTPUT_DIR is continued with `resume`, replaced with `overwrite`, and
    otherwise left alone. The `hooks` are called as Detectron2's trainers call theirs, but not
    during a MODEL.FIRST_STAGE.
    """
    folder = Path(cfg.OUTPUT_DIR).expanduser()
    found = files.fingerprint(folder)
    last = _last_to_resume(cfg, resume=resume, overwrite=overwrite)
    staged = not last and needs_first_stage(cfg)
    with file_log() as keep_log_in:
        warn_of_unused_gpu(cfg)
        trainer = set_up_training(cfg, last, staged=staged, hooks=hooks)
        if trainer.finished and (folder / "results.json").exists():
            logger.info("The run has done its %d steps already", trainer.start_iter)
            return evaluate(trainer.cfg, str(last)) if cfg.DATASETS.TEST else {}
        stage = _set_up_first_stage(trainer.cfg, overwrite, cfg.SEED < 0) if staged else None
        # Nothing is deleted or written until the set-up has worked, on every process.
        comm.synchronize()
        with signals.held(), files.explaining_full_disk(folder), ExitStack() as end:
            on_main(lambda: _lock(folder, found, until=end))
            on_main(lambda: _prepare_folder(trainer, overwrite))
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
    """Lock it, unless another run holds it, or has changed its fingerprint from `found`."""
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
    """Set up the stage, which resumes from an earlier start of this run unless `overwrite`."""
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
    """Warn of test frames that the model was trained on, if its training data is at hand."""
    with suppress(UserError, OSError):
        training = {str(x): spec_of(cfg).pipeline(cfg).load(str(x)) for x in cfg.DATASETS.TRAIN}
        for remark in check_overlap(training, testing, allowed=True):
            logger.warning("%s", remark)


def set_up_training(
    cfg: CfgNode, last: Path | None = None, *, staged: bool = False, hooks: Sequence[HookBase] = ()
) -> Trainer:
    """A trainer at the first step, or just after the checkpoint `last`. Nothing is written.

    If `staged`, its starting weights are yet to be trained.
    """
    check_switched_on(cfg)
    source = "" if staged else str(last or cfg.MODEL.WEIGHTS)
    if not last:
        resolved = resolve(cfg, Purpose.TRAIN, lambda: read_weights(source, cfg) if source else {})
    elif FORMAT_KEY in (checkpoint := read_last(last, cfg)):
        resolved = resolve(cfg, Purpose.RESUME, lambda: checkpoint)
    else:
        raise UserError(f"cannot resume from {source}, which dw2d3d did not write")
    cfg, checkpoint, training, testing = resolved
    saved = saved_config(checkpoint)
    # A run that has begun may end on the data that it has.
    same_data = all(saved.get(f"DATASETS.{k}") == list(cfg.DATASETS[k]) for k in ("TRAIN", "TEST"))
    allowed = cfg.DATASETS.ALLOW_OVERLAP or bool(last and same_data)
    for remark in on_main(lambda: check_overlap(training, testing, allowed=allowed)):
        logger.warning("%s", remark)
    if saved and checkpoint["classes"] != list(cfg.DATASETS.CLASSES):
        logger.warning("%s was trained on other classes, or in another order", source)
    on_main(lambda: check_readable(testing))

    model = _build(cfg)
    if last:
        Checkpointer(model, cfg).restore(checkpoint, source, whole=True)
    elif not staged:
        load_starting_weights(model, cfg, checkpoint, source)
    score = partial(test, cfg, model, testing, Path(cfg.OUTPUT_DIR))
    trainer = Trainer(cfg, model, frames_of(training), score)
    trainer.register_hooks(list(hooks))  # before their state is loaded
    if last:
        check_same_run(cfg, saved, source)
        trainer.load_state_dict(checkpoint["trainer"])
    return trainer


def load_detector(cfg: CfgNode, source: str = "") -> tuple[Resolved, nn.Module]:
    """The trained model in the file `source`; by default, of MODEL.WEIGHTS or OUTPUT_DIR."""
    last = files.last_checkpoint(Path(cfg.OUTPUT_DIR).expanduser())
    read = cache(lambda x: read_last(Path(x), cfg) if x == str(last) else read_weights(x, cfg))
    if not source and not cfg.MODEL.WEIGHTS.startswith(HUB_PREFIX):
        source = cfg.MODEL.WEIGHTS
        if last and source and "MODEL.WEIGHTS" not in typed_keys(cfg):
            # A config file's weights may be just what the run started from.
            source = "" if source == saved_config(read(str(last))).get("MODEL.WEIGHTS") else source
    if not source and not last:
        raise UserError(f"{cfg.OUTPUT_DIR} has no checkpoint: give one as MODEL.WEIGHTS")
    source = source or str(last)
    resolved = resolve(cfg, Purpose.TEST, partial(read, source))
    model = _build(resolved.cfg)
    Checkpointer(model, resolved.cfg).restore(resolved.checkpoint, source, whole=True)
    check_same_model(resolved.cfg, saved_config(resolved.checkpoint), source)
    return resolved, model.eval()


def _build(cfg: CfgNode) -> nn.Module:
    device = torch.device(cfg.MODEL.DEVICE)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    if device.type == "cpu":
        keep_freed_memory()
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    seed_all_rng(seed_for(max(cfg.SEED, 0), "weights"))  # the same on every process
    return build_detector(cfg)
