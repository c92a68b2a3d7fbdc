"""The parts that MVX-Net and ImVoteNet take from a Faster R-CNN, and the keys that define them."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection
from typing import Any

from detectron2.config import CfgNode
from torch import nn

from dw2d3d.config.values import flatten, set_key
from dw2d3d.engine.checkpoint import Checkpointer
from dw2d3d.engine.saved_config import changed_keys, saved_config
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import detector_class

logger = logging.getLogger(__name__)

_KEYS = {
    "backbone": r"MODEL\.(BACKBONE\.NAME|RESNETS|FPN|PIXEL_)|INPUT\.FORMAT",
    "proposal_generator": r"MODEL\.(ANCHOR_GENERATOR|RPN|PROPOSAL_GENERATOR)",
    "roi_heads": r"MODEL\.(ROI_|MASK_ON|KEYPOINT_ON)|INPUT\.M.._SIZE_TEST",
}


def image_keys(cfg: CfgNode) -> set[str]:
    """Empty for the other detectors."""
    return {key for part in _parts(cfg) for key, _ in flatten(cfg) if re.match(_KEYS[part], key)}


def adopt_image_side(cfg: CfgNode, checkpoint: dict[str, Any], typed: Collection[str]) -> None:
    """Give the image side the settings that its weights were trained with."""
    weights = checkpoint.get("model", ())
    if not _parts(cfg) or not any(name.startswith("backbone.") for name in weights):
        return
    saved = saved_config(checkpoint)
    for key in sorted(image_keys(cfg).intersection(saved, changed_keys(cfg, saved)) - set(typed)):
        logger.info("Taking %s %s from the weights", key, saved[key])
        set_key(cfg, key, saved[key])


def load_starting_weights(
    model: nn.Module, cfg: CfgNode, checkpoint: dict[str, Any], source: str
) -> None:
    """Of a Faster R-CNN, a camera detector takes its image parts. Otherwise, whatever fits."""
    origin = saved_config(checkpoint).get("MODEL.META_ARCHITECTURE")
    from_rcnn = bool(_parts(cfg)) and origin == "GeneralizedRCNN"
    frozen = "roi_heads" in _parts(cfg)  # with no 2D loss, training could not mend them
    if frozen and origin not in ("GeneralizedRCNN", cfg.MODEL.META_ARCHITECTURE):
        raise UserError(
            f"{cfg.MODEL.META_ARCHITECTURE} needs a Faster R-CNN that dw2d3d trained. Give one as "
            "MODEL.WEIGHTS, or leave that key out to train MODEL.FIRST_STAGE."
        )
    if frozen and checkpoint["classes"] != list(cfg.DATASETS.CLASSES):
        raise UserError(
            "the frozen 2D stage needs the same classes in the same order, but those of "
            f"{source} are {', '.join(checkpoint['classes'])}"
        )
    if from_rcnn or frozen:
        parts = nn.ModuleDict({name: model.get_submodule(name) for name in _parts(cfg)})
        weights = {k: v for k, v in checkpoint["model"].items() if k.partition(".")[0] in parts}
        Checkpointer(parts, cfg).restore({"model": weights}, source, whole=True)
    if checkpoint and not from_rcnn:
        Checkpointer(model, cfg).restore(checkpoint, source, whole=False)


def _parts(cfg: CfgNode) -> tuple[str, ...]:
    return getattr(detector_class(cfg), "image_parts", ())
