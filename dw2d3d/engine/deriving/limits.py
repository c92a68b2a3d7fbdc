"""The limits on a frame's candidates and detections, which KITTI's recipes keep low."""

from __future__ import annotations

import logging
from collections.abc import Iterable

import numpy as np
from detectron2.config import CfgNode

from dw2d3d.config.values import get_key, set_key
from dw2d3d.data.dataset import Dataset, named_boxes
from dw2d3d.engine.deriving.choices import Choices
from dw2d3d.modeling.build import detector_class
from dw2d3d.modeling.lidar.detector import AnchorDetector
from dw2d3d.modeling.parta2.detector import PartA2

logger = logging.getLogger(__name__)

_KITTI_CROWD = 25  # more objects than any of its frames has
_UNSEEN_CROWD = 250  # for the scans that a model is given later
# Many anchors answer to one object, and a large one must not crowd out the faint ones.
_PER_OBJECT = {
    "TEST.DETECTIONS_PER_IMAGE": 2,
    "MODEL.ANCHOR_HEAD.TOPK_CANDIDATES_TEST": 16,
    "MODEL.PARTA2.PRE_NMS_TOPK_TEST": 16,
    "MODEL.PARTA2.POST_NMS_TOPK_TEST": 2,
}


def derive_limits(choices: Choices) -> None:
    """For data that is not KITTI's, even if its labelled frames are sparse."""
    for key, factor in _PER_OBJECT.items():
        if _has(choices.cfg, key) and factor * _UNSEEN_CROWD > get_key(choices.cfg, key):
            choices.settle(key, factor * _UNSEEN_CROWD)


def allow_for_crowded_scans(cfg: CfgNode, datasets: Iterable[Dataset]) -> None:
    """Raise what the user left open to suit the fullest frame. The classes must be settled."""
    if not issubclass(detector_class(cfg), AnchorDetector):
        return
    frames = (named_boxes(r)[0] for x in datasets for r in x.records if "boxes" in r)
    crowd = max((int(np.isin(own, cfg.DATASETS.CLASSES).sum()) for own in frames), default=0)
    for key, factor in _PER_OBJECT.items() if crowd > _KITTI_CROWD else ():
        if _has(cfg, key) and key not in cfg.DATASETS.KEEP and factor * crowd > get_key(cfg, key):
            logger.info("For %d objects in a frame: %s %d", crowd, key, factor * crowd)
            set_key(cfg, key, factor * crowd)


def _has(cfg: CfgNode, key: str) -> bool:
    return "PARTA2" not in key or issubclass(detector_class(cfg), PartA2)
