"""Raising a detector's limits on detections and candidates, for crowded frames."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from typing import Any

from detectron2.config import CfgNode

from dw2d3d.config.values import get_key, set_key
from dw2d3d.data.dataset import Dataset
from dw2d3d.evaluation.coco import COCO_DETECTIONS, detection_limit
from dw2d3d.modeling.lidar.deriving.limits import allow_for_crowded_scans

logger = logging.getLogger(__name__)

# What each must allow for one detection. FCOS's candidates follow the first by themselves.
_PER_DETECTION = {
    "TEST.DETECTIONS_PER_IMAGE": 1,
    "MODEL.RETINANET.TOPK_CANDIDATES_TEST": 10,
    "MODEL.RPN.PRE_NMS_TOPK_TEST": 10,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 3,
}


def allow_for_crowds(
    cfg: CfgNode, datasets: Collection[Dataset], saved: Mapping[str, Any] | None = None
) -> None:
    """Raise the limits that the user left open. The classes must be settled.

    Args:
        saved: the config of a checkpoint that is resumed or scored, whose raised limits stay.
    """
    records = [r for dataset in datasets for r in dataset.records if "annotations" in r]
    if not records:  # a 3D detector's
        allow_for_crowded_scans(cfg, datasets)
        return
    detections = detection_limit(records, cfg.DATASETS.CLASSES)
    for key, factor in _PER_DETECTION.items():
        wanted = factor * detections if detections > COCO_DETECTIONS else 0
        if saved and key not in saved.get("DATASETS.KEEP", ()):
            wanted = max(wanted, saved.get(key, 0))
        if key not in cfg.DATASETS.KEEP and wanted > get_key(cfg, key):
            logger.info("For crowded images: %s %d", key, wanted)
            set_key(cfg, key, wanted)
