"""Refusing, before any work is done, the values that would fail later or be ignored."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from detectron2.config import CfgNode

from dw2d3d.config.values import flatten
from dw2d3d.errors import UserError
from dw2d3d.modeling.weighting import check_dw
from dw2d3d.ops import check_iou_backend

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
_POSITIVE = (
    "SOLVER.MAX_ITER",
    "SOLVER.IMS_PER_BATCH",
    "SOLVER.ACCUMULATE",
    "SOLVER.CHECKPOINT_PERIOD",
    "MODEL.PILLARS.SIZE",
    "MODEL.PILLARS.MAX_POINTS",
    "MODEL.PILLARS.MAX_PILLARS_TRAIN",
    "MODEL.PILLARS.MAX_PILLARS_TEST",
)
_NOT_NEGATIVE = ("SOLVER.BASE_LR", "DATALOADER.NUM_WORKERS", "INPUT.LIDAR.PASTE_COUNT")


def check_config(cfg: CfgNode) -> None:
    values = dict(flatten(cfg))
    for key, choices in _CHOICES.items():
        if values[key] not in choices:
            raise UserError(f"{key} must be {' or '.join(map(str, choices))}, not {values[key]!r}")
    for key in _POSITIVE:
        if values[key] <= 0:
            raise UserError(f"{key} must be above 0, not {values[key]}")
    for key in _NOT_NEGATIVE:
        numbers = values[key].values() if isinstance(values[key], Mapping) else [values[key]]
        if any(number < 0 for number in numbers):
            raise UserError(f"{key} must not be negative")
    if len(cfg.SOLVER.BETAS) != 2 or not all(0 <= beta < 1 for beta in cfg.SOLVER.BETAS):
        raise UserError(f"SOLVER.BETAS must be two numbers from 0 to below 1: {cfg.SOLVER.BETAS}")
    detector = cfg.MODEL.META_ARCHITECTURE
    if detector in ("PanopticFPN", "SemanticSegmentor"):
        raise UserError(f"{detector} is not supported: semantic labels are neither read nor scored")
    if detector == "ProposalNetwork" and cfg.DATASETS.TEST:
        raise UserError('proposals are not scored: set DATASETS.TEST ""')
    if len(set(cfg.DATASETS.CLASSES)) < len(cfg.DATASETS.CLASSES):
        raise UserError(f"DATASETS.CLASSES names a class twice: {cfg.DATASETS.CLASSES}")
    if cfg.MODEL.DEVICE.partition(":")[0] not in ("cpu", "cuda"):
        raise UserError(f"MODEL.DEVICE must be cpu or cuda, not {cfg.MODEL.DEVICE!r}")
    if cfg.MODEL.DEVICE != "cpu" and not torch.cuda.is_available():
        raise UserError(f"MODEL.DEVICE is {cfg.MODEL.DEVICE}, but PyTorch finds no GPU")
    check_dw(cfg)
    try:
        check_iou_backend(cfg.MODEL.DW.IOU_BACKEND)
    except (ImportError, ValueError) as error:
        raise UserError(f"MODEL.DW.IOU_BACKEND: {error}") from None
