"""The keys that we add to Detectron2's. docs/configuration.md describes them."""

from __future__ import annotations

import math
from copy import deepcopy
from importlib import import_module

import torch
from detectron2.config import CfgNode, get_cfg

from dw2d3d.config.keys import GROUPS, Keys, register_keys
from dw2d3d.config.unapplied import expect_weighting

# Our detectors register their keys as a user's do: by being imported.
_DETECTORS = "dw2d3d.modeling.build"

_DW = {
    "ENABLED": False,
    "WEIGHTING": "dw",
    "IOU_THRESHOLD": 0.5,
    "ALPHA": 1.0,
    "BETA": 1.0,
    "NORMALIZE": True,
    "IOU_BACKEND": "exact",
    "PARTA2_ROIS": False,
}
_DETECTED_SCORE = {
    "ENABLED": False,
    "LEARN": True,
    "IOU_THRESHOLD": 0.0,  # for MODEL.DW's
    "RAMP": 0.6,
    "LOSS_WEIGHT": 1.0,
    "POWER_TEST": 0.5,
    "VOTE_IOU_TEST": 0.6,
}
_LIDAR = {
    "COLUMNS": 0,
    "ALL_ROUND": False,
    "PASTE_ON_PLANE": False,
    "OBJECT_MAX_TURN": 0.0,
    "SHIFT_STD": 0.0,
}
_LIDAR_FROM_DATA = {
    "ORIGIN": (0.0, 0.0, 0.0),
    "SCAN_CENTRE": (),
    "ALIGN_SCANS": False,
    "INTENSITY_MAX": 1.0,
    "PASTE_COUNT": 0,
    "PASTE_MIN_POINTS": 5,
    "OBJECT_SHIFT_STD": (0.0, 0.0, 0.0),
    "FLIP_PROBABILITY": 0.5,
    "MAX_TURN": math.pi / 4,
    "MAX_SCALING": 0.05,
}
register_keys(Keys("MODEL.DETECTED_SCORE", _DETECTED_SCORE))
register_keys(Keys("MODEL.DW", _DW, by_class=["IOU_THRESHOLD"], derived=["IOU_THRESHOLD"]))
register_keys(
    Keys(
        "INPUT.LIDAR",
        {**_LIDAR, **_LIDAR_FROM_DATA},
        by_class=["PASTE_COUNT", "PASTE_MIN_POINTS"],
        derived=_LIDAR_FROM_DATA,
    )
)

# Stored configs and studies name these. They mean nothing now.
RETIRED_KEYS = (
    "SOLVER.COMPILE_NETWORKS",
    "MODEL.PILLARS.MAX_PILLARS_TEST",
    "MODEL.VOXELS.MAX_VOXELS_TEST",
)


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_dw_config(cfg)
    return cfg


def add_dw_config(cfg: CfgNode) -> None:
    """Add our keys to a Detectron2 config, and register our detectors."""
    import_module(_DETECTORS)
    for keys in GROUPS.values():
        root, name = keys.group.split(".")
        cfg[root].setdefault(name, CfgNode()).update(deepcopy(keys.defaults))

    cfg.MODEL.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    cfg.MODEL.POINT_RANGE = (0.0, -39.68, -3.0, 69.12, 39.68, 1.0)
    cfg.MODEL.FIRST_STAGE = ""
    cfg.MODEL.MMDET3D_QUIRKS = False
    cfg.INPUT.MAX_SIZE_TRAIN_FROM = 0

    cfg.DATASETS.CLASSES = ()
    cfg.DATASETS.KEEP = ()
    cfg.DATASETS.DERIVED = False
    cfg.DATASETS.ALLOW_OVERLAP = False  # of the training and test frames

    cfg.TEST.IOU_THRESHOLDS = (0.25, 0.5, 0.7)

    cfg.SOLVER.OPTIMIZER = "SGD"
    cfg.SOLVER.BETAS = (0.9, 0.999)
    cfg.SOLVER.BASE_LR_END = 0.0  # as in Detectron2 after 0.6
    cfg.SOLVER.BACKBONE_LR_FACTOR = 1.0
    cfg.SOLVER.ACCUMULATE = 1
    cfg.SOLVER.MAX_IMS_PER_BATCH = 0  # what more GPUs may grow the batch to; 0 for no limit
    cfg.SOLVER.COMPILE = True
    for key in RETIRED_KEYS:
        if not cfg.key_is_deprecated(key):
            cfg.register_deprecated_key(key)
    expect_weighting()
