"""From a config to a trainer or a trained model, with every check, and with nothing written."""

from __future__ import annotations

import logging
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils.env import seed_all_rng
from torch import nn

from dw2d3d.checkpoint.checkpointer import Checkpointer, read_last
from dw2d3d.checkpoint.image_side import load_starting_weights
from dw2d3d.checkpoint.saved_config import check_same_model, check_same_run, saved_config
from dw2d3d.checkpoint.weights import FORMAT_KEY, HUB_PREFIX, read_weights
from dw2d3d.config.values import typed_keys
from dw2d3d.data.dataset import frames_of
from dw2d3d.data.order import seed_for
from dw2d3d.engine.data_checks import check_readable
from dw2d3d.engine.folder import files
from dw2d3d.engine.memory import keep_freed_memory
from dw2d3d.engine.overlap import check_overlap
from dw2d3d.engine.processes import on_main
from dw2d3d.engine.resolve import Purpose, Resolved, resolve
from dw2d3d.engine.testing import test
from dw2d3d.engine.trainer import Trainer
from dw2d3d.engine.weighting_check import check_switched_on
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import build_detector

logger = logging.getLogger(__name__)


def set_up_training(cfg: CfgNode, last: Path | None = None, *, staged: bool = False) -> Trainer:
    """A trainer at the first step, or just after the checkpoint `last`.

    If `staged`, its starting weights are yet to be trained.
    """
    check_switched_on(cfg)
    source = "" if staged else str(last or cfg.MODEL.WEIGHTS)

    def read() -> dict[str, Any]:
        if not last:
            return read_weights(source, cfg) if source else {}
        if FORMAT_KEY not in (checkpoint := read_last(last, cfg)):
            raise UserError(f"cannot resume from {source}, which dw2d3d did not write")
        return checkpoint

    cfg, checkpoint, training, testing = resolve(
        cfg, Purpose.RESUME if last else Purpose.TRAIN, read
    )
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
