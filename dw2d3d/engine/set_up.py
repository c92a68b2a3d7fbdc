"""From a config to a trainer or a trained model, with every check, and with nothing written."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from torch import nn

from dw2d3d.checkpoint.checkpointer import Checkpointer, read_last
from dw2d3d.checkpoint.saved_config import (
    adopt_quirks,
    check_same_model,
    check_same_run,
    saved_config,
)
from dw2d3d.checkpoint.weights import HUB_PREFIX, read_weights
from dw2d3d.data.dataset import Dataset
from dw2d3d.data.pipelines.order import seed_for
from dw2d3d.engine.classes import check_test_sets, check_training_sets, classes_of, set_classes
from dw2d3d.engine.crowds import allow_for_crowds
from dw2d3d.engine.domains import Domain, domain_of
from dw2d3d.engine.folder import files
from dw2d3d.engine.image_side import adopt_image_side, load_starting_weights
from dw2d3d.engine.memory import keep_freed_memory
from dw2d3d.engine.overlap import check_overlap
from dw2d3d.engine.processes import on_main
from dw2d3d.engine.scan_checks import check_scans
from dw2d3d.engine.solver import scale_as_saved, scale_to_processes
from dw2d3d.engine.testing import check_inputs, test
from dw2d3d.engine.trainer import Trainer
from dw2d3d.engine.weighting_check import check_switched_on
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import build_detector
from dw2d3d.modeling.lidar.deriving import (
    adopt_derived,
    derive_settings,
    training_classes,
)

logger = logging.getLogger(__name__)

_Datasets = dict[str, Dataset]


def set_up_training(
    cfg: CfgNode, last: Path | None, typed: Collection[str], *, staged: bool = False
) -> Trainer:
    """A trainer at the first step, or just after the checkpoint `last`.

    If `staged`, its starting weights are yet to be trained.
    """
    check_switched_on(cfg, typed)
    if staged:
        cfg.MODEL.WEIGHTS = ""
    source = str(last or cfg.MODEL.WEIGHTS)
    read = cache(lambda: read_last(last, cfg) if last else read_weights(source, cfg))
    if last:
        scale_as_saved(cfg, saved_config(read()), typed)
    else:
        scale_to_processes(cfg, comm.get_world_size())
    check_batches(cfg)
    if last and not cfg.INPUT.LIDAR.COLUMNS:  # needed before the data is read
        cfg.INPUT.LIDAR.COLUMNS = saved_config(read()).get("INPUT.LIDAR.COLUMNS", 0)
    domain = domain_of(cfg)
    training, testing = (
        load_datasets(domain, cfg.DATASETS.TRAIN),
        load_datasets(domain, cfg.DATASETS.TEST),
    )
    checkpoint = read() if source else {}
    saved = saved_config(checkpoint)
    if last and not saved:
        raise UserError(f"cannot resume from {source}, which dw2d3d did not write")
    if cfg.SEED < 0:
        cfg.SEED = saved["SEED"] if last else int(comm.shared_random_seed())
    classes = checkpoint["classes"] if last else training_classes(cfg, training)
    set_classes(cfg, classes, typed)
    check_training_sets(training, cfg.DATASETS.CLASSES)
    check_test_sets(testing, cfg.DATASETS.CLASSES)
    # A run that has begun may end on the data that it has.
    same_data = all(saved.get(f"DATASETS.{k}") == list(cfg.DATASETS[k]) for k in ("TRAIN", "TEST"))
    allowed = cfg.DATASETS.ALLOW_OVERLAP or bool(last and same_data)
    for remark in on_main(lambda: check_overlap(training, testing, allowed=allowed)):
        logger.warning("%s", remark)
    if saved and checkpoint["classes"] != list(cfg.DATASETS.CLASSES):
        logger.warning("%s was trained on other classes, or in another order", source)

    if last:
        adopt_derived(cfg, saved)
    else:
        derive_settings(cfg, training)
    allow_for_crowds(cfg, [*training.values(), *testing.values()], saved if last else None)
    check_scans(cfg, {**training, **testing})
    on_main(lambda: check_inputs(domain, testing))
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


def load_detector(
    cfg: CfgNode, *, typed: Collection[str] = (), read_tests: Callable[[], _Datasets] = dict
) -> nn.Module:
    """The trained model of MODEL.WEIGHTS or OUTPUT_DIR. `cfg` takes on its classes.

    `read_tests` gives the data whose crowds to allow for, once `cfg` says how to read it.
    """
    source = "" if cfg.MODEL.WEIGHTS.startswith(HUB_PREFIX) else cfg.MODEL.WEIGHTS
    last = files.last_checkpoint(Path(cfg.OUTPUT_DIR).expanduser())
    read = cache(lambda x: read_last(Path(x), cfg) if x == str(last) else read_weights(x, cfg))
    if last and source and "MODEL.WEIGHTS" not in typed:
        # A config file's weights may be just what the run started from.
        started_from = saved_config(read(str(last))).get("MODEL.WEIGHTS")
        source = "" if source == started_from else source
    if not source and not last:
        raise UserError(f"{cfg.OUTPUT_DIR} has no checkpoint: give one as MODEL.WEIGHTS")
    source = source or str(last)
    checkpoint = read(source)
    classes = checkpoint.get("classes") or cfg.DATASETS.CLASSES
    set_classes(
        cfg, classes or classes_of(load_datasets(domain_of(cfg), cfg.DATASETS.TEST[:1])), typed
    )
    saved = saved_config(checkpoint)
    adopt_derived(cfg, saved)
    adopt_quirks(cfg, saved, typed)
    adopt_image_side(cfg, checkpoint, typed)
    allow_for_crowds(cfg, read_tests().values(), saved)
    model = _build(cfg)
    Checkpointer(model, cfg).restore(checkpoint, source, whole=True)
    check_same_model(cfg, saved, source, typed)
    return model.eval()


def remark_on_overlap(cfg: CfgNode, testing: _Datasets) -> None:
    """For a model that is only scored, whose training data need not be at hand."""
    with suppress(UserError, OSError):
        training = load_datasets(domain_of(cfg), cfg.DATASETS.TRAIN)
        for remark in check_overlap(training, testing, allowed=True):
            logger.warning("%s", remark)


def _build(cfg: CfgNode) -> nn.Module:
    device = torch.device(cfg.MODEL.DEVICE)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    if device.type == "cpu":
        keep_freed_memory()
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    seed_all_rng(seed_for(max(cfg.SEED, 0), "weights"))  # the same on every process
    return build_detector(cfg)


def load_datasets(domain: Domain, names: Sequence[str]) -> _Datasets:
    return {str(name): domain.load(str(name)) for name in names}


def check_batches(cfg: CfgNode) -> None:
    if not cfg.DATASETS.TRAIN:
        raise UserError("DATASETS.TRAIN names no data set")
    solver, processes = cfg.SOLVER, comm.get_world_size()
    if solver.IMS_PER_BATCH % (solver.ACCUMULATE * processes):
        raise UserError(
            f"SOLVER.IMS_PER_BATCH ({solver.IMS_PER_BATCH}) must be a multiple of "
            f"SOLVER.ACCUMULATE ({solver.ACCUMULATE}) times the processes ({processes})"
        )
