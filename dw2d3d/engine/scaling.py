"""The batch size, learning rate and schedule on several GPUs."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer
from detectron2.utils import comm

from dw2d3d.config.values import typed_keys
from dw2d3d.errors import UserError

logger = logging.getLogger(__name__)


def scale_to_processes(cfg: CfgNode, processes: int) -> CfgNode:
    """Grow the batch in place, from SOLVER.REFERENCE_WORLD_SIZE and up to MAX_IMS_PER_BATCH."""
    solver = cfg.SOLVER
    if solver.REFERENCE_WORLD_SIZE not in (0, processes):
        batch = max(solver.IMS_PER_BATCH * processes // solver.REFERENCE_WORLD_SIZE, 1)
        most = max(solver.MAX_IMS_PER_BATCH or batch, solver.IMS_PER_BATCH)
        least = processes * solver.ACCUMULATE
        _scale_to_batch(cfg, batch if batch <= most else max(most - most % least, least), processes)
    return cfg


def scale_as_saved(cfg: CfgNode, saved: Mapping[str, Any]) -> None:
    """Give a resumed run the batch size that it began with, however many processes it has now."""
    solver, processes = cfg.SOLVER, saved.get("SOLVER.REFERENCE_WORLD_SIZE", 0)
    if "SOLVER.MAX_IMS_PER_BATCH" not in typed_keys(cfg):
        solver.MAX_IMS_PER_BATCH = saved.get("SOLVER.MAX_IMS_PER_BATCH", 0)
    if not processes:
        solver.REFERENCE_WORLD_SIZE = 0
    elif "SOLVER.IMS_PER_BATCH" in typed_keys(cfg):
        scale_to_processes(cfg, processes)
    elif solver.REFERENCE_WORLD_SIZE not in (0, processes):
        _scale_to_batch(cfg, saved["SOLVER.IMS_PER_BATCH"], processes)


def _scale_to_batch(cfg: CfgNode, batch: int, processes: int) -> None:
    """Scale the learning rate and schedule linearly; AdamW's learning rate, by the square root."""
    solver = cfg.SOLVER
    growth, base_lr = batch / solver.IMS_PER_BATCH, solver.BASE_LR
    solver.REFERENCE_WORLD_SIZE = solver.IMS_PER_BATCH  # as if each frame had a GPU
    scaled = DefaultTrainer.auto_scale_workers(cfg, batch)
    solver.update(scaled.SOLVER, REFERENCE_WORLD_SIZE=processes)
    cfg.TEST.EVAL_PERIOD = scaled.TEST.EVAL_PERIOD
    if growth != 1 and solver.OPTIMIZER == "AdamW":
        solver.BASE_LR = base_lr * math.sqrt(growth)
        logger.info("With AdamW, SOLVER.BASE_LR becomes %g instead", solver.BASE_LR)
    for key in ("MAX_ITER", "CHECKPOINT_PERIOD"):  # which may have been rounded to 0
        solver[key] = max(solver[key], 1)


def check_batches(cfg: CfgNode) -> None:
    if not cfg.DATASETS.TRAIN:
        raise UserError("DATASETS.TRAIN names no data set")
    solver, processes = cfg.SOLVER, comm.get_world_size()
    if solver.IMS_PER_BATCH % (solver.ACCUMULATE * processes):
        raise UserError(
            f"SOLVER.IMS_PER_BATCH ({solver.IMS_PER_BATCH}) must be a multiple of "
            f"SOLVER.ACCUMULATE ({solver.ACCUMULATE}) times the processes ({processes})"
        )
