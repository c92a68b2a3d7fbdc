"""The config of the Faster R-CNN that a camera detector trains before itself."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from dw2d3d.checkpoint.image_side import image_keys
from dw2d3d.config import load_config
from dw2d3d.config.values import Source, flatten, set_key, typed_keys
from dw2d3d.engine.scaling import scale_to_processes
from dw2d3d.errors import UserError

logger = logging.getLogger(__name__)

_SHARED = re.compile(
    r"DATASETS\.(TRAIN|TEST|CLASSES|ALLOW_OVERLAP)$|DATALOADER\.|MODEL\.DEVICE|SEED"
    r"|SOLVER\.(AMP|COMPILE|ACCUMULATE|CHECKPOINT_PERIOD)"
)


def needs_first_stage(cfg: CfgNode) -> bool:
    """Whether to train one. MODEL.WEIGHTS takes its place, unless only the stage was typed."""
    typed = typed_keys(cfg)
    if not cfg.MODEL.FIRST_STAGE or "MODEL.WEIGHTS" in typed:
        return False
    if not image_keys(cfg):
        raise UserError(f"{cfg.MODEL.META_ARCHITECTURE} cannot start from a MODEL.FIRST_STAGE")
    return not cfg.MODEL.WEIGHTS or "MODEL.FIRST_STAGE" in typed


def first_stage_config(cfg: CfgNode) -> CfgNode:
    """MODEL.FIRST_STAGE with the run's data and image side, and at most its batch and steps."""
    stage = scale_to_processes(load_config(cfg.MODEL.FIRST_STAGE), comm.get_world_size())
    of_images = image_keys(cfg)
    for key, value in flatten(cfg):
        if key in of_images or _SHARED.match(key):
            set_key(stage, key, value, Source.SAVED)
    stage.OUTPUT_DIR = str(Path(cfg.OUTPUT_DIR) / "first_stage")
    solver, batch, steps = stage.SOLVER, cfg.SOLVER.IMS_PER_BATCH, cfg.SOLVER.MAX_ITER
    if (share := batch / solver.IMS_PER_BATCH) < 1:
        logger.warning("The first stage's batch is cut from %d to %d", solver.IMS_PER_BATCH, batch)
        solver.BASE_LR, solver.IMS_PER_BATCH = share * solver.BASE_LR, batch
    if (share := steps / solver.MAX_ITER) < 1:
        logger.warning("The first stage is cut from %d steps to %d", solver.MAX_ITER, steps)
        solver.STEPS = tuple(round(share * step) for step in solver.STEPS)
        solver.WARMUP_ITERS, solver.MAX_ITER = min(solver.WARMUP_ITERS, steps), steps
    solver.ACCUMULATE = math.gcd(solver.ACCUMULATE, solver.IMS_PER_BATCH // comm.get_world_size())
    return stage


@contextmanager
def blaming_first_stage(cfg: CfgNode) -> Iterator[None]:
    """Say that an error is the first stage's, whose keys the run's overrides do not reach."""
    try:
        yield
    except UserError as error:
        raise UserError(
            f"in the first stage: {error}\nTo change that stage, train it on its own with "
            f"--config-file {cfg.MODEL.FIRST_STAGE}, and give its model_final.pth as "
            "MODEL.WEIGHTS. --overwrite starts it afresh."
        ) from None
