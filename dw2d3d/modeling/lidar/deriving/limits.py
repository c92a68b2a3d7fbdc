"""The limits on a frame's candidates and detections, which KITTI's recipes keep low."""

from __future__ import annotations

import logging
from collections.abc import Iterable

import numpy as np
import torch
from detectron2.config import CfgNode

from dw2d3d.config.choices import Choices
from dw2d3d.config.values import get_key, set_key
from dw2d3d.data.dataset import Dataset, Record, named_boxes, spread_sample
from dw2d3d.modeling.build import detector_class
from dw2d3d.modeling.detectors.parta2 import PartA2
from dw2d3d.modeling.lidar.detector import AnchorDetector
from dw2d3d.ops import pairwise_iou_bev

logger = logging.getLogger(__name__)

_KITTI_CROWD = 25  # more objects than any of its frames has
_UNSEEN_CROWD = 250  # for the scans that a model is given later
# Many anchors answer to one object, and a large one must not crowd out the faint ones.
PER_OBJECT = {
    "TEST.DETECTIONS_PER_IMAGE": 2,
    "MODEL.ANCHOR_HEAD.TOPK_CANDIDATES_TEST": 16,
    "MODEL.PARTA2.PRE_NMS_TOPK_TEST": 16,
    "MODEL.PARTA2.POST_NMS_TOPK_TEST": 2,
}
_NMS = "MODEL.ANCHOR_HEAD.NMS_THRESH_TEST"
_GROWN = (1, 1, 1, 1.2, 1.2, 1, 1)  # a detection strays beyond its object
_SAMPLED_FRAMES, _LOOSEST_NMS = 200, 0.5


def derive_limits(choices: Choices) -> None:
    """For data that is not KITTI's, even if its labelled frames are sparse."""
    for key, factor in PER_OBJECT.items():
        if _has(choices.cfg, key) and factor * _UNSEEN_CROWD > get_key(choices.cfg, key):
            choices.settle(key, factor * _UNSEEN_CROWD)


def derive_suppression(choices: Choices, records: list[Record]) -> None:
    """KITTI's NMS takes any two boxes that touch for one object. Packed objects need a looser."""
    frames, threshold = list(map(named_boxes, spread_sample(records, _SAMPLED_FRAMES))), 0.0
    for name in choices.cfg.DATASETS.CLASSES:
        groups = (torch.tensor(boxes[names == name] * _GROWN) for names, boxes in frames)
        ious = [pairwise_iou_bev(x, x).fill_diagonal_(0).amax(1) for x in groups if len(x)]
        if ious:
            threshold = max(threshold, torch.cat(ious).quantile(0.9).item())
    if (threshold := round(min(threshold, _LOOSEST_NMS), 2)) > get_key(choices.cfg, _NMS):
        choices.settle(_NMS, threshold)


def allow_for_crowded_scans(cfg: CfgNode, datasets: Iterable[Dataset]) -> None:
    """Raise what the user left open to suit the fullest frame. The classes must be settled."""
    if not issubclass(detector_class(cfg), AnchorDetector):
        return
    frames = (named_boxes(r)[0] for x in datasets for r in x.records if "boxes" in r)
    crowd = max((int(np.isin(own, cfg.DATASETS.CLASSES).sum()) for own in frames), default=0)
    for key, factor in PER_OBJECT.items() if crowd > _KITTI_CROWD else ():
        if _has(cfg, key) and key not in cfg.DATASETS.KEEP and factor * crowd > get_key(cfg, key):
            logger.info("For %d objects in a frame: %s %d", crowd, key, factor * crowd)
            set_key(cfg, key, factor * crowd)
    if crowd > (most := cfg.TEST.DETECTIONS_PER_IMAGE):
        logger.warning("TEST.DETECTIONS_PER_IMAGE is %d, but a frame has %d objects", most, crowd)


def _has(cfg: CfgNode, key: str) -> bool:
    return "PARTA2" not in key or issubclass(detector_class(cfg), PartA2)
