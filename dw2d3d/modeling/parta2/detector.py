from __future__ import annotations

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from dw2d3d.core import Weighting
from dw2d3d.errors import UserError
from dw2d3d.modeling.detections import Detections
from dw2d3d.modeling.detector_3d import Scalars
from dw2d3d.modeling.lidar.second import SECOND
from dw2d3d.modeling.lidar.sparse_encoder import Level
from dw2d3d.modeling.parta2.decoder import SparseDecoder
from dw2d3d.modeling.parta2.part_head import PartHead, part_features, part_losses
from dw2d3d.modeling.parta2.proposals import Rois, Targets, propose, sample
from dw2d3d.modeling.parta2.roi_losses import decode_in_roi, roi_losses
from dw2d3d.modeling.parta2.roi_network import RoiNetwork, roi_aware_pool
from dw2d3d.modeling.weighting import build_weighting
from dw2d3d.structures import Scenes


@META_ARCH_REGISTRY.register()
class PartA2(SECOND):
    """SECOND's boxes, scored and refined from the parts in them (Shi et al., TPAMI 2020).

    Args:
        proposals_train: how many anchors go into the proposals' NMS, and how many it may keep.
        proposals_test: likewise.
        rois_per_frame: how many proposals are drawn to train on.
    """

    @configurable
    def __init__(
        self,
        *,
        roi_network: RoiNetwork,
        roi_weighting: Weighting,
        proposals_train: tuple[int, int],
        proposals_test: tuple[int, int],
        rois_per_frame: int,
        **first_stage: Any,
    ) -> None:
        super().__init__(**first_stage)
        self.decoder = SparseDecoder(self.encoder.widths)
        self.part_head = PartHead(self.encoder.widths[0])
        self.roi_network, self.roi_weighting = roi_network, roi_weighting
        self.proposals_train, self.proposals_test = proposals_train, proposals_test
        self.rois_per_frame = rois_per_frame

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        own, width = cfg.MODEL.PARTA2, cfg.MODEL.VOXELS.WIDTHS[0]
        if own.POOL_SIZE % 2:
            raise UserError(f"MODEL.PARTA2.POOL_SIZE must be even, not {own.POOL_SIZE}")
        network = RoiNetwork(width, size=own.POOL_SIZE, width=own.WIDTH, fc_width=own.FC_WIDTH)
        return {
            **super().from_config(cfg),
            "roi_network": network,
            "roi_weighting": build_weighting(cfg, applies=cfg.MODEL.DW.PARTA2_ROIS),
            "proposals_train": (own.PRE_NMS_TOPK_TRAIN, own.POST_NMS_TOPK_TRAIN),
            "proposals_test": (own.PRE_NMS_TOPK_TEST, own.POST_NMS_TOPK_TEST),
            "rois_per_frame": own.ROIS_PER_FRAME_TRAIN,
        }

    def losses(self, scenes: Scenes) -> tuple[Scalars, Scalars]:
        predictions, counts, levels = self.predict_with_levels(scenes)
        all_labels = self.labels_in(scenes)
        first_losses, statistics = self.head.losses(predictions, scenes.boxes, all_labels)
        boxes = [own[labels >= 0] for own, labels in zip(scenes.boxes, all_labels)]
        drawn = [
            sample(self._propose(frame), own, labels[labels >= 0], self.rois_per_frame)
            for frame, own, labels in zip(predictions, boxes, all_labels)
        ]
        centres, parts, logits, residuals = self._refine(levels, [rois for rois, _ in drawn])
        second_losses, second_statistics = roi_losses(
            logits,
            residuals,
            Rois(*map(torch.cat, zip(*(rois for rois, _ in drawn)))),
            Targets(*map(torch.cat, zip(*(targets for _, targets in drawn)))),
            self.roi_weighting,
            self.head.iou_backend,
        )
        statistics.update({f"roi/{name}": value for name, value in second_statistics.items()})
        losses = {**first_losses, **part_losses(parts, centres, boxes), **second_losses}
        return losses, {**statistics, **counts}

    def detect(self, scenes: Scenes) -> list[Detections]:
        """The first stage's probability decides NMS, and the second stage's is the score."""
        predictions, _, levels = self.predict_with_levels(scenes)
        rois = [self._propose(frame) for frame in predictions]
        sizes = [len(boxes) for boxes, _ in rois]
        logits, residuals = (x.split(sizes) for x in self._refine(levels, rois)[2:])
        found = []
        for (regions, probs), own_logits, own_residuals in zip(rois, logits, residuals):
            boxes, (first, labels) = decode_in_roi(own_residuals, regions), probs.max(1)
            keep = self.head.survivors(Detections(boxes, first, labels))
            keep = keep[own_logits[keep].argsort(descending=True)]
            found.append(Detections(boxes[keep], own_logits[keep].sigmoid(), labels[keep]))
        return found

    @torch.no_grad()
    def _propose(self, predictions: Tensor) -> Rois:
        before, after = self.proposals_train if self.training else self.proposals_test
        candidates = Rois(*self.head.best_boxes(predictions, before))
        return propose(candidates, after, training=self.training)

    def _refine(
        self, levels: list[Level], rois: list[Rois]
    ) -> tuple[list[Tensor], Tensor, Tensor, Tensor]:
        """Each frame's voxel centres, the voxels' part logits, and the RoI network's outputs."""
        frame, z, y, x = levels[0].sites.places
        sizes = frame.bincount(minlength=len(rois)).tolist()
        centres = list(self.grid.centres(x, y, z).split(sizes))
        features = self.decoder(levels)
        parts = self.part_head(features)
        regions, size = [boxes for boxes, _ in rois], self.roi_network.size
        pooled = roi_aware_pool(regions, centres, features, part_features(parts), size)
        return (centres, parts, *self.roi_network(pooled))
