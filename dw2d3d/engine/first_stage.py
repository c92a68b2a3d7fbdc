"""The 2D detector that MVX-Net's and ImVoteNet's image side starts from."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from dw2d3d.config import load_config
from dw2d3d.config.values import flatten, set_key
from dw2d3d.engine.saved_config import saved_config
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import detector_class

logger = logging.getLogger(__name__)

_OF_THE_BACKBONE = r"MODEL\.(BACKBONE\.NAME|RESNETS|FPN|PIXEL_)|INPUT\.FORMAT"
_OF_THE_DETECTOR = (
    r"MODEL\.(ANCHOR_GENERATOR|RPN|PROPOSAL_GENERATOR|ROI_|MASK_ON)|INPUT\.M.._SIZE_TEST"
)
_SHARED = r"DATASETS\.(TRAIN|TEST|CLASSES)$|MODEL\.DEVICE|SEED|SOLVER\.AMP"


def first_stage_config(cfg: CfgNode, typed: Collection[str]) -> CfgNode | None:
    """MODEL.FIRST_STAGE on this run's data, unless there is none or weights are given."""
    if not cfg.MODEL.FIRST_STAGE or cfg.MODEL.WEIGHTS or "MODEL.WEIGHTS" in typed:
        return None
    stage, inherited = load_config(cfg.MODEL.FIRST_STAGE), _inherited(cfg)
    for key, value in flatten(cfg):
        if re.match(_SHARED, key) or (key in typed and re.match(inherited, key)):
            set_key(stage, key, value)
    stage.OUTPUT_DIR = str(Path(cfg.OUTPUT_DIR) / "first_stage")
    stage.SOLVER.MAX_ITER = min(stage.SOLVER.MAX_ITER, cfg.SOLVER.MAX_ITER)  # a trial stays short
    return stage


def adopt_image_side(
    cfg: CfgNode, checkpoint: dict[str, Any], source: str, typed: Collection[str]
) -> None:
    """Describe a camera detector's image side as the checkpoint's was, which its weights need."""
    if "camera" not in getattr(detector_class(cfg), "sensors", ()):
        return
    saved, parts = saved_config(checkpoint), {k.split(".")[0] for k in checkpoint.get("model", ())}
    if _is_frozen(cfg):
        _check_frozen_stage(cfg, checkpoint, source, bool(saved) and "roi_heads" in parts)
    elif not cfg.MODEL.FIRST_STAGE or "backbone" not in parts:
        return
    for key, value in flatten(cfg):
        was = saved.get(key, value)
        if not re.match(_inherited(cfg), key) or _plain(was) == _plain(value):
            continue
        if key not in typed:
            set_key(cfg, key, was)
        elif not key.endswith("_TEST"):
            raise UserError(
                f"{source} was trained with {key} {was}, and does not work with {value}"
            )


def _check_frozen_stage(
    cfg: CfgNode, checkpoint: dict[str, Any], source: str, is_rcnn: bool
) -> None:
    detector = cfg.MODEL.META_ARCHITECTURE
    if not is_rcnn:
        raise UserError(
            f"{detector} needs a Faster R-CNN that dw2d3d trained, which {source or 'is not given'}"
            f"{' is not' * bool(source)}. Give one as MODEL.WEIGHTS, or leave that key out to "
            "train MODEL.FIRST_STAGE."
        )
    if checkpoint["classes"] != list(cfg.DATASETS.CLASSES):
        raise UserError(
            f"{detector}'s frozen 2D stage needs the same classes in the same order, but those of "
            f"{source} are {', '.join(checkpoint['classes'])}"
        )


def _is_frozen(cfg: CfgNode) -> bool:
    return hasattr(detector_class(cfg), "frozen_parts")


def _inherited(cfg: CfgNode) -> str:
    return f"{_OF_THE_BACKBONE}|{_OF_THE_DETECTOR}" if _is_frozen(cfg) else _OF_THE_BACKBONE


def _plain(value: Any) -> Any:
    return list(map(_plain, value)) if isinstance(value, (list, tuple)) else value
