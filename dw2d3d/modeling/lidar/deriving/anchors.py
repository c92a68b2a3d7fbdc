"""Anchors that suit each class's boxes."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
from detectron2.config import CfgNode

from dw2d3d.config.choices import Choices, entry
from dw2d3d.modeling.lidar.deriving.grid import Grid
from dw2d3d.modeling.lidar.deriving.settings import ScanDerivation, borrowed, usual_size

_HEAD = "MODEL.ANCHOR_HEAD"
_LEAST_NEGATIVE_IOU = 0.15  # the anchors to compare with each box grow as its inverse square
_UNMATCHED_SHARE = 0.1


class AnchorDerivation(ScanDerivation):
    """Derives the anchors too. `per_object` adds limits beside those of the anchor head."""

    def __init__(self, grid: Callable[[CfgNode], Grid], per_object: Mapping[str, int] = {}) -> None:
        super().__init__(grid, _HEAD)
        self.per_object = {**self.per_object, **per_object}

    def derive_head(self, choices: Choices, boxes: Mapping[str, np.ndarray]) -> None:
        choices.settle(f"{_HEAD}.SIZE", {name: usual_size(x).tolist() for name, x in boxes.items()})
        heights = {name: np.median(own[:, 2]).round(3) for name, own in boxes.items() if len(own)}
        choices.settle(f"{_HEAD}.Z", {**borrowed(choices, f"{_HEAD}.Z", boxes), **heights})

        keys = f"{_HEAD}.NEGATIVE_IOU", f"{_HEAD}.POSITIVE_IOU"
        negative, positive = (borrowed(choices, key, boxes) for key in keys)
        for name, own in boxes.items():
            # A box whose best anchor is below the negative IoU is never learnt.
            ious = self.best_ious(choices.cfg, name, own) if len(own) else 1
            cut = max(
                negative[name] - max(np.quantile(ious, _UNMATCHED_SHARE), _LEAST_NEGATIVE_IOU), 0
            )
            # If the user set one of the two, the other stays on its own side of that.
            low, high = (choices.chosen(key, name) for key in keys)
            negative[name] = min(round(negative[name] - cut, 2), high or 1)
            positive[name] = max(round(positive[name] - cut, 2), low or 0)
        choices.settle(keys[0], negative)
        choices.settle(keys[1], positive)

    def matches_anchors(self, cfg: CfgNode, name: str, boxes: np.ndarray) -> np.ndarray:
        return self.best_ious(cfg, name, boxes) >= entry(cfg.MODEL.ANCHOR_HEAD.NEGATIVE_IOU, name)

    def best_ious(self, cfg: CfgNode, name: str, boxes: np.ndarray) -> np.ndarray:
        """(N,) IoUs, as anchors are assigned, of a class's (N, 7) boxes with their best anchors.

        Each box is put at a random place among the anchors, as augmentation does.
        """
        grid = self.grid(cfg)
        offsets = np.random.default_rng(0).uniform(0, 0.5, (len(boxes), 2))
        offsets *= grid.cell(cfg)[:2] * grid.head_stride
        own, anchor = np.sort(boxes[:, 3:5]), np.sort(entry(cfg.MODEL.ANCHOR_HEAD.SIZE, name)[:2])
        shared = ((own + anchor) / 2 - offsets).clip(0, np.minimum(own, anchor)).prod(1)
        return shared / (own.prod(1) + anchor.prod() - shared)
