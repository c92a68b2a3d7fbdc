"""Whole runs: from a config to the files in its OUTPUT_DIR.

`typed` are the keys that the user gave as overrides, and so chose for this very command.
"""

from __future__ import annotations

import gc
import logging
from collections.abc import Collection, Sequence
from functools import cache, partial
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from torch import nn

from dw2d3d.data.dataset import Dataset
from dw2d3d.data.order import seed_for
from dw2d3d.engine import files
from dw2d3d.engine.checkpoint import Checkpointer
from dw2d3d.engine.classes import check_test_sets, check_training_sets, classes_of, set_classes
from dw2d3d.engine.domains import Domain, domain_of
from dw2d3d.engine.first_stage import blaming_first_stage, first_stage_config, needs_first_stage
from dw2d3d.engine.image_side import adopt_image_side, load_starting_weights
from dw2d3d.engine.logs import file_log
from dw2d3d.engine.saved_config import adopt_quirks, check_same_model, check_same_run, saved_config
from dw2d3d.engine.solver import scale_to_processes
from dw2d3d.engine.testing import test
from dw2d3d.engine.trainer import Results, Trainer
from dw2d3d.engine.weights import HUB_PREFIX, read_weights
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import build_detector

logger = logging.getLogger(__name__)


def train(
    cfg: CfgNode, *, resume: bool = False, overwrite: bool = False, typed: Collection[str] = ()
) -> Results:
    """Train, then return the metrics of each test set.

    A run already in OUTPUT_DIR is continued with `resume`, replaced with `overwrite`, and
    otherwise left alone.
    """
    cfg = scale_to_processes(_own_copy(cfg), comm.get_world_size())
    folder, draws_seed = Path(cfg.OUTPUT_DIR), cfg.SEED < 0
    last = _last_to_resume(cfg, resume=resume, overwrite=overwrite)
    staged = not last and needs_first_stage(cfg, typed)
    with file_log() as keep_log_in:
        trainer = _set_up_training(cfg, last, typed, staged=staged)
        if trainer.finished and (folder / "results.json").exists():
            logger.info("The run has done its %d steps already", trainer.start_iter)
            return evaluate(cfg, typed=set(typed) - {"MODEL.WEIGHTS"})
        stage = _set_up_first_stage(cfg, typed, overwrite, draws_seed) if staged else None
        # Nothing is deleted or written until the set-up has worked, on every process.
        comm.synchronize()
        _claim_folder(trainer, overwrite)
        keep_log_in(folder)
        if stage:
            _train_first_stage(stage, trainer, overwrite)
            del stage
            gc.collect()  # its hooks refer back to it, and would keep its memory
        return trainer.test() if trainer.finished else trainer.train()


def evaluate(cfg: CfgNode, *, typed: Collection[str] = ()) -> Results:
    """Score the model that `load_detector` gives on each test set, keeping earlier results."""
    cfg = _own_copy(cfg)
    if not cfg.DATASETS.TEST:
        raise UserError("DATASETS.TEST names no data set")
    with file_log() as keep_log_in:
        domain = domain_of(cfg)
        testing = _load(domain, cfg.DATASETS.TEST)
        model = load_detector(cfg, typed=typed)
        check_test_sets(testing, cfg.DATASETS.CLASSES)
        folder = comm.all_gather(files.unused_scoring_folder(Path(cfg.OUTPUT_DIR)))[0]
        folder.mkdir(parents=True, exist_ok=True)
        keep_log_in(folder)
        results = test(model, domain, testing, folder)
        logger.info("The results are in %s", folder / "results.json")
    return results


def load_detector(cfg: CfgNode, *, typed: Collection[str] = ()) -> nn.Module:
    """The trained model of MODEL.WEIGHTS or OUTPUT_DIR. `cfg` takes on its classes."""
    source = "" if cfg.MODEL.WEIGHTS.startswith(HUB_PREFIX) else cfg.MODEL.WEIGHTS
    last = files.last_checkpoint(Path(cfg.OUTPUT_DIR).expanduser())
    read = cache(partial(read_weights, cfg=cfg))
    if last and source and "MODEL.WEIGHTS" not in typed:
        # A config file's weights may be just what the run started from.
        started_from = saved_config(read(str(last))).get("MODEL.WEIGHTS")
        source = "" if source == started_from else source
    if not source and not last:
        raise UserError(f"{cfg.OUTPUT_DIR} has no checkpoint: give one as MODEL.WEIGHTS")
    source = source or str(last)
    checkpoint = read(source)
    classes = checkpoint.get("classes") or cfg.DATASETS.CLASSES
    set_classes(cfg, classes or classes_of(_load(domain_of(cfg), cfg.DATASETS.TEST[:1])), typed)
    saved = saved_config(checkpoint)
    adopt_quirks(cfg, saved, typed)
    adopt_image_side(cfg, checkpoint, typed)
    model = _build(cfg)
    Checkpointer(model, cfg).restore(checkpoint, source, whole=True)
    check_same_model(cfg, saved, source, typed)
    return model.eval()


def _last_to_resume(cfg: CfgNode, *, resume: bool, overwrite: bool) -> Path | None:
    folder = Path(cfg.OUTPUT_DIR)
    last = files.last_checkpoint(folder) if resume else None
    if not last:
        files.check_new_run(folder, cfg.MODEL.WEIGHTS, resume=resume, overwrite=overwrite)
    return last


def _claim_folder(trainer: Trainer, overwrite: bool) -> None:
    folder = Path(trainer.cfg.OUTPUT_DIR)
    if comm.is_main_process() and not trainer.finished:
        if overwrite:
            files.remove_run(folder)
        files.write_config(folder, trainer.cfg.dump())


def _set_up_first_stage(
    cfg: CfgNode, typed: Collection[str], overwrite: bool, draws_seed: bool
) -> Trainer:
    """What an earlier start of this run has trained of the stage is kept, unless `overwrite`."""
    with blaming_first_stage(cfg):
        stage = first_stage_config(cfg, typed)
        last = _last_to_resume(stage, resume=not overwrite, overwrite=overwrite)
        if last and draws_seed:
            stage.SEED = -1
        return _set_up_training(stage, last, typed=())


def _train_first_stage(stage: Trainer, trainer: Trainer, overwrite: bool) -> None:
    """Finish the stage, and put its weights into the run's model."""
    logger.info("The first stage is in %s", stage.cfg.OUTPUT_DIR)
    _claim_folder(stage, overwrite)
    if not stage.finished:
        with blaming_first_stage(trainer.cfg):
            stage.train()
    comm.synchronize()
    source = str(files.last_checkpoint(Path(stage.cfg.OUTPUT_DIR)))
    load_starting_weights(trainer.model, trainer.cfg, read_weights(source, stage.cfg), source)


def _set_up_training(
    cfg: CfgNode, last: Path | None, typed: Collection[str], *, staged: bool = False
) -> Trainer:
    """A trainer at the first step, or just after the checkpoint `last`. Writes no output.

    If `staged`, its starting weights are yet to be trained.
    """
    if staged:
        cfg.MODEL.WEIGHTS = ""
    _check_batches(cfg)
    domain = domain_of(cfg)
    training, testing = _load(domain, cfg.DATASETS.TRAIN), _load(domain, cfg.DATASETS.TEST)
    source = str(last or cfg.MODEL.WEIGHTS)
    checkpoint = read_weights(source, cfg) if source else {}
    saved = saved_config(checkpoint)
    if last and not saved:
        raise UserError(f"cannot resume from {source}, which dw2d3d did not write")
    if cfg.SEED < 0:
        cfg.SEED = saved["SEED"] if last else int(comm.shared_random_seed())
    classes = checkpoint["classes"] if last else cfg.DATASETS.CLASSES or classes_of(training)
    set_classes(cfg, classes, typed)
    check_training_sets(training, cfg.DATASETS.CLASSES)
    check_test_sets(testing, cfg.DATASETS.CLASSES)
    if saved and checkpoint["classes"] != list(cfg.DATASETS.CLASSES):
        logger.warning("%s was trained on other classes, or in another order", source)

    adopt_quirks(cfg, saved, typed)
    adopt_image_side(cfg, checkpoint, typed)
    model = _build(cfg)
    if last:
        Checkpointer(model, cfg).restore(checkpoint, source, whole=True)
    elif not staged:
        load_starting_weights(model, cfg, checkpoint, source)
    records = [record for dataset in training.values() for record in dataset.records]
    score = partial(test, model, domain, testing, Path(cfg.OUTPUT_DIR))
    trainer = Trainer(cfg, model, domain, records, score)
    if last:
        check_same_run(cfg, saved, source, typed)
        trainer.load_state_dict(checkpoint["trainer"])
    return trainer


def _own_copy(cfg: CfgNode) -> CfgNode:
    cfg = cfg.clone()
    cfg.defrost()
    cfg.OUTPUT_DIR = str(Path(cfg.OUTPUT_DIR).expanduser())
    return cfg


def _build(cfg: CfgNode) -> nn.Module:
    device = torch.device(cfg.MODEL.DEVICE)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    seed_all_rng(seed_for(max(cfg.SEED, 0), "weights"))  # the same on every process
    return build_detector(cfg)


def _load(domain: Domain, names: Sequence[str]) -> dict[str, Dataset]:
    return {str(name): domain.load(str(name)) for name in names}


def _check_batches(cfg: CfgNode) -> None:
    if not cfg.DATASETS.TRAIN:
        raise UserError("DATASETS.TRAIN names no data set")
    solver, processes = cfg.SOLVER, comm.get_world_size()
    if solver.IMS_PER_BATCH % (solver.ACCUMULATE * processes):
        raise UserError(
            f"SOLVER.IMS_PER_BATCH ({solver.IMS_PER_BATCH}) must be a multiple of "
            f"SOLVER.ACCUMULATE ({solver.ACCUMULATE}) times the processes ({processes})"
        )
