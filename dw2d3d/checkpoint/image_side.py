"""The parts that MVX-Net and ImVoteNet take from a Faster R-CNN, and the keys that define them."""

from __future__ import annotations

import re
from typing import Any

from detectron2.config import CfgNode
from torch import nn

from dw2d3d.checkpoint.checkpointer import Checkpointer
from dw2d3d.checkpoint.saved_config import changed_keys, saved_config
from dw2d3d.checkpoint.weights import HUB_PREFIX
from dw2d3d.checkpoint.zoo import INPUT_KEYS
from dw2d3d.config.values import flatten
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import spec_of

_KEYS = {
    "backbone": r"MODEL\.(BACKBONE\.NAME|RESNETS|FPN|PIXEL_)|INPUT\.FORMAT",
    "proposal_generator": r"MODEL\.(ANCHOR_GENERATOR|RPN|PROPOSAL_GENERATOR)",
    "roi_heads": r"MODEL\.(ROI_|MASK_ON|KEYPOINT_ON)|INPUT\.M.._SIZE_TEST",
}


def image_keys(cfg: CfgNode) -> set[str]:
    """The keys that define a detector's image parts; none if it has no first stage."""
    parts = spec_of(cfg).image_parts
    return {key for part in parts for key, _ in flatten(cfg) if re.match(_KEYS[part], key)}


def settings_of_weights(cfg: CfgNode, checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The keys that the weights work only with: of their input, image side and quirks."""
    saved = saved_config(checkpoint)
    wanted = dict(checkpoint.get("input", {}))
    if saved.get("MODEL.WEIGHTS") and not saved["MODEL.WEIGHTS"].startswith(HUB_PREFIX):
        wanted = {key: saved[key] for key in INPUT_KEYS}  # which that file may have set
    of_images = image_keys(cfg)
    if of_images and any(name.startswith("backbone.") for name in checkpoint.get("model", ())):
        changed = of_images.intersection(saved, changed_keys(cfg, saved))
        wanted.update({key: saved[key] for key in changed})
    if "MODEL.MMDET3D_QUIRKS" in saved:
        wanted["MODEL.MMDET3D_QUIRKS"] = saved["MODEL.MMDET3D_QUIRKS"]
    return wanted


def load_starting_weights(
    model: nn.Module, cfg: CfgNode, checkpoint: dict[str, Any], source: str
) -> None:
    """Load whatever fits. Of a Faster R-CNN, a camera detector takes only its image parts."""
    origin = saved_config(checkpoint).get("MODEL.META_ARCHITECTURE")
    names = spec_of(cfg).image_parts
    from_rcnn = bool(names) and origin == "GeneralizedRCNN"
    frozen = "roi_heads" in names  # with no 2D loss, training could not mend them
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
        parts = nn.ModuleDict({name: model.get_submodule(name) for name in names})
        weights = {k: v for k, v in checkpoint["model"].items() if k.partition(".")[0] in parts}
        Checkpointer(parts, cfg).restore({"model": weights}, source, whole=True)
    if checkpoint and not from_rcnn:
        Checkpointer(model, cfg).restore(checkpoint, source, whole=False)
