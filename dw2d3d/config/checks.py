"""Refusing, before any work is done, the values that would fail later or be ignored."""

from __future__ import annotations

import logging
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from detectron2.config import CfgNode

from dw2d3d.config.defaults import RETIRED_KEYS
from dw2d3d.config.keys import DERIVED_KEYS, GROUPS
from dw2d3d.config.values import flatten, split_class, typed_keys
from dw2d3d.core.registry import factors_of
from dw2d3d.core.weight import as_thresholds, check_factors
from dw2d3d.errors import UserError
from dw2d3d.ops import check_iou_backend

logger = logging.getLogger(__name__)

_CHOICES = {
    "SOLVER.OPTIMIZER": ("SGD", "AdamW"),
    "SOLVER.LR_SCHEDULER_NAME": ("WarmupMultiStepLR", "WarmupCosineLR", "Cyclic"),
    "SOLVER.WARMUP_METHOD": ("linear", "constant"),
    "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": ("full_model", "norm", "value"),
    "INPUT.RANDOM_FLIP": ("horizontal", "vertical", "none"),
    # Detectron2 has more, which our trainer does not do.
    "DATALOADER.SAMPLER_TRAIN": ("TrainingSampler",),
    "MODEL.LOAD_PROPOSALS": (False,),
    "TEST.AUG.ENABLED": (False,),
    "TEST.PRECISE_BN.ENABLED": (False,),
}
_POSITIVE = re.compile(r"SOLVER\.(MAX_ITER|IMS_PER_BATCH|ACCUMULATE|CHECKPOINT_PERIOD)$")
_NOT_NEGATIVE = re.compile(
    r"SOLVER\.(BASE_LR|BACKBONE_LR_FACTOR)|DATALOADER\.NUM_WORKERS"
    r"|INPUT\.(LIDAR\.(?!ORIGIN|SCAN_CENTRE)|MAX_SIZE_TRAIN_FROM)"
)
_TRIPLES = ("MODEL.VOXELS.SIZE", "INPUT.LIDAR.OBJECT_SHIFT_STD", "INPUT.LIDAR.ORIGIN")


def check_config(cfg: CfgNode) -> None:
    values = dict(flatten(cfg))
    for key, choices in _CHOICES.items():
        if values[key] not in choices:
            raise UserError(f"{key} must be {' or '.join(map(str, choices))}, not {values[key]!r}")
    for key, value in values.items():
        group = GROUPS.get(key.rpartition(".")[0])
        is_positive = group and group.positive and "THRESH" not in key and value is not False
        if (is_positive or _POSITIVE.match(key)) and min(_numbers(value)) <= 0:
            raise UserError(f"{key} must be above 0, not {value}")
        if _NOT_NEGATIVE.match(key) and min(_numbers(value)) < 0:
            raise UserError(f"{key} must not be negative")
        if key in _TRIPLES and len(value) != 3:
            raise UserError(f"{key} must be three numbers, for x, y and z, not {value}")
    if len(cfg.SOLVER.BETAS) != 2 or not all(0 <= beta < 1 for beta in cfg.SOLVER.BETAS):
        raise UserError(f"SOLVER.BETAS must be two numbers from 0 to below 1: {cfg.SOLVER.BETAS}")
    if cfg.INPUT.LIDAR.COLUMNS in (1, 2):
        raise UserError("INPUT.LIDAR.COLUMNS must be at least 3, for x, y and z")
    if not all(0 < threshold < 1 for threshold in _numbers(cfg.TEST.IOU_THRESHOLDS)):
        raise UserError(f"TEST.IOU_THRESHOLDS must be between 0 and 1: {cfg.TEST.IOU_THRESHOLDS}")
    known = (*DERIVED_KEYS, *RETIRED_KEYS)
    if unknown := [key for key in cfg.DATASETS.KEEP if split_class(key)[0] not in known]:
        raise UserError(f"DATASETS.KEEP: {unknown[0]} is none of {', '.join(DERIVED_KEYS)}")
    if len(set(cfg.DATASETS.CLASSES)) < len(cfg.DATASETS.CLASSES):
        raise UserError(f"DATASETS.CLASSES names a class twice: {cfg.DATASETS.CLASSES}")
    if cfg.MODEL.DEVICE.partition(":")[0] not in ("cpu", "cuda"):
        raise UserError(f"MODEL.DEVICE must be cpu or cuda, not {cfg.MODEL.DEVICE!r}")
    if cfg.MODEL.DEVICE != "cpu" and not torch.cuda.is_available():
        reason = _wrong_build() or "PyTorch finds no GPU"
        raise UserError(f"MODEL.DEVICE is {cfg.MODEL.DEVICE}, but {reason}")
    _check_scan_centre(cfg.INPUT.LIDAR)
    check_dw(cfg)
    _check_detected_score(cfg.MODEL.DETECTED_SCORE)
    for keys in GROUPS.values():
        if keys.check:
            keys.check(cfg)
    try:
        check_iou_backend(cfg.MODEL.DW.IOU_BACKEND)
    except (ImportError, ValueError) as error:
        raise UserError(f"MODEL.DW.IOU_BACKEND: {error}") from None


def check_dw(cfg: CfgNode) -> None:
    """Check as much of MODEL.DW as can be checked before the classes are known."""
    dw = cfg.MODEL.DW
    try:
        factors_of(dw.WEIGHTING)
    except UserError as error:
        raise UserError(f"MODEL.DW.WEIGHTING: {error}") from None
    threshold = dw.IOU_THRESHOLD
    try:
        as_thresholds(list(threshold.values()) if isinstance(threshold, Mapping) else threshold)
        check_factors(dw.ALPHA, dw.BETA)
    except ValueError as error:
        raise UserError(f"MODEL.DW: {error}") from None


def warn_of_unused_gpu(cfg: CfgNode) -> None:
    """Tell a user whose GPU is idle because PyTorch is a CPU build, unless they chose the CPU."""
    is_chosen = "MODEL.DEVICE" in typed_keys(cfg)
    if cfg.MODEL.DEVICE == "cpu" and not is_chosen and (reason := _wrong_build()):
        logger.warning("Training on the CPU, since %s", reason)


def _wrong_build() -> str | None:
    """What to tell a user who has an NVIDIA GPU and a PyTorch that can never use it."""
    if torch.version.cuda or torch.version.hip or not _has_nvidia_gpu():
        return None
    return (
        f"PyTorch {torch.__version__} is a CPU build, which cannot use this machine's NVIDIA GPU. "
        "Install a CUDA build: see docs/install.md."
    )


def _has_nvidia_gpu() -> bool:
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return any(line.startswith(b"GPU ") for line in listing.stdout.splitlines())


def _check_detected_score(keys: CfgNode) -> None:
    if not (
        0 <= keys.POWER_TEST <= 1 and 0 <= keys.VOTE_IOU_TEST <= 1 and 0 <= keys.IOU_THRESHOLD < 1
    ):
        raise UserError("MODEL.DETECTED_SCORE: POWER_TEST and the two IoUs must be from 0 to 1")
    if min(keys.RAMP, keys.LOSS_WEIGHT) <= 0:
        raise UserError("MODEL.DETECTED_SCORE: RAMP and LOSS_WEIGHT must be above 0")


def _check_scan_centre(lidar: CfgNode) -> None:
    """Check for three numbers or none. Its default is empty, so they may still be text."""
    with suppress(TypeError, ValueError):
        if len(list(map(float, lidar.SCAN_CENTRE))) in (0, 3):
            return
    raise UserError(f"INPUT.LIDAR.SCAN_CENTRE must be x, y and z, not {lidar.SCAN_CENTRE}")


def _numbers(value: Any) -> list[float]:
    """The numbers in a value, however nested. An empty list counts as 0."""
    items = list(value.values()) if isinstance(value, Mapping) else value
    if not isinstance(items, (list, tuple)):
        return [items]
    return [number for item in items for number in _numbers(item)] or [0]
