"""The input that weights from Detectron2's model zoo were trained on.

They fit our recipes' layers, which are set for torchvision's ResNet, and would see noise there.
"""

from __future__ import annotations

import re
from typing import Any

import torch
from detectron2.config import CfgNode

from dw2d3d.errors import UserError

_BGR = {"INPUT.FORMAT": "BGR", "MODEL.PIXEL_MEAN": [103.53, 116.28, 123.675]}
_MSRA = {**_BGR, "MODEL.PIXEL_STD": [1.0, 1.0, 1.0], "MODEL.RESNETS.STRIDE_IN_1X1": True}
_TORCHVISION = {
    "INPUT.FORMAT": "RGB",
    "MODEL.PIXEL_MEAN": [123.675, 116.28, 103.53],
    "MODEL.PIXEL_STD": [58.395, 57.12, 57.375],
    "MODEL.RESNETS.STRIDE_IN_1X1": False,
}
INPUT_KEYS = tuple(_MSRA)


def take_input_settings(checkpoint: dict[str, Any], source: str, cfg: CfgNode) -> dict[str, Any]:
    """The config keys that the file tells or implies. Its pixel statistics leave its weights.

    From April 2020 to February 2021 Detectron2 saved those, so the zoo's RetinaNets hold them.
    """
    weights = checkpoint["model"]
    settings: dict[str, Any] = {}
    for name in ("pixel_mean", "pixel_std"):
        if name in weights:
            values = torch.as_tensor(weights.pop(name)).flatten().tolist()
            settings[f"MODEL.{name.upper()}"] = [float(f"{value:.7g}") for value in values]
    for known in (_BGR, _TORCHVISION):
        if settings.get("MODEL.PIXEL_MEAN") == known["MODEL.PIXEL_MEAN"]:
            settings["INPUT.FORMAT"] = known["INPUT.FORMAT"]
    if checkpoint.get("__author__") == "torchvision":  # from Detectron2's converting tool
        return _TORCHVISION
    is_zoos = checkpoint.get("__author__") in ("Detectron2 Model Zoo", "Caffe2")
    if not is_zoos and not (_saw_unscaled_pixels(weights) and min(cfg.MODEL.PIXEL_STD) > 1):
        return settings
    block = _first_block(weights)
    if _is_msras(block):
        return _MSRA if all(_MSRA[key] == x for key, x in settings.items()) else settings
    if not settings and cfg.INPUT.FORMAT != "BGR" and block.keys() & {"conv3.weight", "2c_w"}:
        raise UserError(
            f"{source} needs INPUT.FORMAT BGR, and the MODEL.PIXEL_MEAN, PIXEL_STD and "
            "RESNETS.STRIDE_IN_1X1 of its config in Detectron2"
        )
    return settings


def _saw_unscaled_pixels(weights: dict[str, Any]) -> bool:
    """True of a model that Detectron2 trained by its default config, whose file names no author.

    The stem's batch norm has recorded the input's deviation: about 1 once scaled, or else 60.
    """
    stem = {k.partition("stem.conv1.")[2]: v for k, v in weights.items() if isinstance(k, str)}
    if not stem.keys() >= {"weight", "norm.running_var"}:
        return False
    kernel, variance = (torch.as_tensor(stem[k]).float() for k in ("weight", "norm.running_var"))
    return bool(variance.sum() > 15**2 * kernel.square().sum())


def _first_block(weights: dict[str, Any]) -> dict[str, Any]:
    """The weights of a ResNet's first block, by Detectron2's or Caffe2's names within it."""
    matches = (re.search(r"res2(?:\.0\.|_0_branch)(.*)", str(name)) for name in weights)
    return {match[1]: weights[match.string] for match in matches if match}


def _is_msras(block: dict[str, Any]) -> bool:
    """Whether it is an ungrouped bottleneck with frozen batch norm, as only R50 and R101 have."""
    middle = block.get("conv2.weight", block.get("2b_w"))
    has_batch_norm = bool(block.keys() & {"conv3.norm.running_mean", "2c_bn_s", "2c_bn_gamma"})
    is_frozen = has_batch_norm and "conv3.norm.num_batches_tracked" not in block
    return is_frozen and middle is not None and middle.shape[0] == middle.shape[1]
