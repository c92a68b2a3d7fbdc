"""Whole runs: from a config to the files in its OUTPUT_DIR."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from torch import nn

from dw2d3d.config.values import flatten
from dw2d3d.data.dataset import Dataset
from dw2d3d.data.order import seed_for
from dw2d3d.engine import files
from dw2d3d.engine.checkpoint import Checkpointer
from dw2d3d.engine.domains import Domain, domain_of
from dw2d3d.engine.logs import logging_to
from dw2d3d.engine.testing import test
from dw2d3d.engine.trainer import Results, Trainer
from dw2d3d.engine.weights import HUB_PREFIX, read_weights
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import build_detector

logger = logging.getLogger(__name__)


def train(cfg: CfgNode, *, resume: bool = False, overwrite: bool = False) -> Results:
    """Train, then return the metrics of each test set.

    A run already in OUTPUT_DIR is continued with `resume`, replaced with `overwrite`, and
    otherwise left alone.
    """
    cfg = DefaultTrainer.auto_scale_workers(cfg, comm.get_world_size()).clone()
    cfg.defrost()
    folder = Path(cfg.OUTPUT_DIR).expanduser()
    cfg.OUTPUT_DIR = str(folder)
    if not resume and not overwrite:
        files.refuse_to_overwrite(folder)
    _check_batch(cfg)
    last = files.last_checkpoint(folder) if resume else None
    domain = domain_of(cfg)
    training, testing = _load(domain, cfg.DATASETS.TRAIN), _load(domain, cfg.DATASETS.TEST)
    source = str(last or cfg.MODEL.WEIGHTS)
    checkpoint = read_weights(source, cfg) if source else {}
    if last:
        _continue_config(cfg, checkpoint, source)
    if cfg.SEED < 0:
        cfg.SEED = int(comm.shared_random_seed())
    _set_classes(cfg, cfg.DATASETS.CLASSES or _classes_of(training))
    _check_data(cfg, training, testing)

    model = _build(cfg)
    if checkpoint:
        Checkpointer(model, cfg).restore(checkpoint, source, whole=bool(last))
    records = [record for dataset in training.values() for record in dataset.records]
    trainer = Trainer(cfg, model, domain, records, partial(test, model, domain, testing, folder))
    if last:
        trainer.load_state_dict(checkpoint["trainer"])
    del checkpoint

    # Nothing is deleted or written until all of the above has worked, on every process.
    comm.synchronize()
    if comm.is_main_process():
        if overwrite:
            files.remove_run(folder)
        folder.mkdir(parents=True, exist_ok=True)
        files.write_text(folder / "config.yaml", cfg.dump())
    with logging_to(folder):
        return trainer.train()


def evaluate(cfg: CfgNode) -> Results:
    """Score MODEL.WEIGHTS, or else OUTPUT_DIR's last checkpoint, on each test set."""
    cfg = cfg.clone()
    cfg.defrost()
    folder = Path(cfg.OUTPUT_DIR).expanduser()
    if not cfg.DATASETS.TEST:
        raise UserError("DATASETS.TEST names no data set")
    domain = domain_of(cfg)
    testing = _load(domain, cfg.DATASETS.TEST)
    model = load_detector(cfg)
    _check_data(cfg, {}, testing)
    if any(comm.all_gather(files.holds_a_run(folder))):  # its own results stay
        folder /= "eval"
    folder.mkdir(parents=True, exist_ok=True)
    with logging_to(folder):
        results = test(model, domain, testing, folder)
        logger.info("The results are in %s", folder / "results.json")
    return results


def load_detector(cfg: CfgNode) -> nn.Module:
    """The trained model of MODEL.WEIGHTS or OUTPUT_DIR. `cfg` takes on its classes."""
    source = cfg.MODEL.WEIGHTS
    last = files.last_checkpoint(Path(cfg.OUTPUT_DIR).expanduser())
    trained = read_weights(str(last), cfg) if last else {}
    # Where MODEL.WEIGHTS is only what the run started from, the user means the run.
    started_from = _saved_config(trained).get("MODEL.WEIGHTS")
    if last and (source in ("", started_from) or source.startswith(HUB_PREFIX)):
        source, checkpoint = str(last), trained
    elif not source or source.startswith(HUB_PREFIX):
        raise UserError(f"{cfg.OUTPUT_DIR} has no checkpoint: give one as MODEL.WEIGHTS")
    else:
        checkpoint = read_weights(source, cfg)
    classes = checkpoint.get("classes") or cfg.DATASETS.CLASSES
    _set_classes(cfg, classes or _classes_of(_load(domain_of(cfg), cfg.DATASETS.TEST[:1])))
    model = _build(cfg)
    Checkpointer(model, cfg).restore(checkpoint, source, whole=True)
    return model.eval()


def _build(cfg: CfgNode) -> nn.Module:
    device = torch.device(cfg.MODEL.DEVICE)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    seed_all_rng(seed_for(max(cfg.SEED, 0), "weights"))  # the same on every process
    return build_detector(cfg)


def _load(domain: Domain, names: Sequence[str]) -> dict[str, Dataset]:
    return {str(name): domain.load(str(name)) for name in names}


def _classes_of(datasets: Mapping[str, Dataset]) -> list[str]:
    if not datasets:
        raise UserError("DATASETS.TRAIN names no data set")
    return list(dict.fromkeys(name for dataset in datasets.values() for name in dataset.classes))


def _set_classes(cfg: CfgNode, classes: Sequence[Any]) -> None:
    cfg.DATASETS.CLASSES = tuple(map(str, classes))
    for head in (cfg.MODEL.ROI_HEADS, cfg.MODEL.RETINANET, cfg.MODEL.FCOS):
        head.NUM_CLASSES = len(classes)


def _check_batch(cfg: CfgNode) -> None:
    if not cfg.DATASETS.TRAIN:
        raise UserError("DATASETS.TRAIN names no data set")
    solver, processes = cfg.SOLVER, comm.get_world_size()
    if solver.IMS_PER_BATCH % (solver.ACCUMULATE * processes):
        raise UserError(
            f"SOLVER.IMS_PER_BATCH ({solver.IMS_PER_BATCH}) must be a multiple of "
            f"SOLVER.ACCUMULATE ({solver.ACCUMULATE}) times the processes ({processes})"
        )


def _check_data(
    cfg: CfgNode, training: Mapping[str, Dataset], testing: Mapping[str, Dataset]
) -> None:
    classes = cfg.DATASETS.CLASSES
    known = dict.fromkeys(name for dataset in training.values() for name in dataset.class_ids)
    if training and (unknown := [name for name in classes if name not in known]):
        raise UserError(
            f"DATASETS.CLASSES: the training data has no {', '.join(unknown)}; "
            f"its classes are {', '.join(known)}"
        )
    for name, dataset in training.items():
        if not dataset.labelled:
            raise UserError(f"{name} has no labels to train on")
    for name, dataset in testing.items():
        if dataset.class_ids.keys().isdisjoint(classes):
            raise UserError(f"{name} has none of the model's classes ({', '.join(classes)})")


def _continue_config(cfg: CfgNode, checkpoint: dict[str, Any], source: str) -> None:
    """Take on what the run has already settled, and say what else has changed."""
    saved = _saved_config(checkpoint)
    if not saved:
        raise UserError(f"cannot resume from {source}, which dw2d3d did not write")
    if saved["SOLVER.OPTIMIZER"] != cfg.SOLVER.OPTIMIZER:
        raise UserError(f"{source} needs SOLVER.OPTIMIZER {saved['SOLVER.OPTIMIZER']} to resume")
    _set_classes(cfg, checkpoint["classes"])
    if cfg.SEED < 0:
        cfg.SEED = saved["SEED"]
    for key, value in flatten(yaml.safe_load(cfg.dump())):
        if saved.get(key, value) != value:
            logger.warning("Resuming with %s = %s; the run had %s", key, value, saved[key])


def _saved_config(checkpoint: dict[str, Any]) -> dict[str, Any]:
    return dict(flatten(yaml.safe_load(checkpoint["config"]))) if "classes" in checkpoint else {}
