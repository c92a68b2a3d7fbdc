from __future__ import annotations

from functools import partial

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from dw2d3d.config.keys import Keys
from dw2d3d.data.pipelines import LidarPipeline
from dw2d3d.errors import UserError
from dw2d3d.modeling.backbones.sparse_network import Level, SparseDecoder
from dw2d3d.modeling.backbones.voxel_points import Occupied
from dw2d3d.modeling.detections import Detections
from dw2d3d.modeling.detectors.second import SECOND, voxel_grid
from dw2d3d.modeling.heads.part_head import VoxelCentres, part_features, part_losses
from dw2d3d.modeling.heads.roi_head import RoiNetwork, decode_in_roi, roi_aware_pool, roi_losses
from dw2d3d.modeling.heads.roi_proposals import Rois, propose, sample
from dw2d3d.modeling.lidar.deriving import AnchorDerivation
from dw2d3d.modeling.lidar.parts import ANCHOR_KEYS, BEV_KEYS, VOXEL_KEYS, build_anchor_head
from dw2d3d.modeling.losses import Scalars
from dw2d3d.modeling.spec import DetectorSpec, register_detector
from dw2d3d.modeling.voting import vote
from dw2d3d.modeling.weighting import build_detected_score, build_weighting
from dw2d3d.structures import Scenes


class PartA2(SECOND):
    """SECOND's boxes, scored and refined from the parts in them (Shi et al., TPAMI 2020).

    Attributes:
        proposals_train: how many anchors go into the proposals' NMS, and how many it may keep.
        proposals_test: the same two numbers, for inference.
        rois_per_frame: how many proposals are drawn to train on.
    """

    # Its second stage's score is learned from the IoU already, and serves as the detected score.
    build_head = staticmethod(partial(build_anchor_head, learns_score=False))

    def __init__(self, cfg: CfgNode) -> None:
        own, widths = cfg.MODEL.PARTA2, cfg.MODEL.VOXELS.WIDTHS
        if own.POOL_SIZE % 2:
            raise UserError(f"MODEL.PARTA2.POOL_SIZE must be even, not {own.POOL_SIZE}")
        # The order in which the layers are made decides which weights a seed gives them.
        network = RoiNetwork(widths[0], size=own.POOL_SIZE, width=own.WIDTH, fc_width=own.FC_WIDTH)
        super().__init__(cfg)
        weighting = build_weighting(cfg, applies=cfg.MODEL.DW.PARTA2_ROIS)
        self.decoder, self.part_head = SparseDecoder(widths), nn.Linear(widths[0], 4)
        self.roi_network, self.roi_weighting = network, weighting
        self.proposals_train = own.PRE_NMS_TOPK_TRAIN, own.POST_NMS_TOPK_TRAIN
        self.proposals_test = own.PRE_NMS_TOPK_TEST, own.POST_NMS_TOPK_TEST
        self.rois_per_frame = own.ROIS_PER_FRAME_TRAIN
        self.detected_score = build_detected_score(cfg)

    def losses(self, scenes: Scenes) -> tuple[Scalars, Scalars]:
        occupied = self.occupy(scenes)
        predictions, counts, levels = self.predict_from(scenes, occupied)
        boxes, labels = scenes.boxes, self.labels_in(scenes)
        first_losses, statistics = self.head.losses(predictions, boxes, labels)
        rois, targets = sample(self._propose(predictions), boxes, labels, self.rois_per_frame)
        voxels = self._centres(occupied)
        parts, logits, residuals = self._refine(levels, voxels, rois)
        second_losses, second_statistics = roi_losses(
            logits, residuals, rois, targets, self.roi_weighting, self.head.iou_backend
        )
        statistics.update({f"roi/{name}": value for name, value in second_statistics.items()})
        losses = {**first_losses, **part_losses(parts, voxels, boxes, labels), **second_losses}
        return losses, {**statistics, **counts}

    def detect(self, scenes: Scenes) -> list[Detections]:
        """The first stage's probability decides NMS, and the second stage's is the score.

        With the detected score, their geometric mean does both.
        """
        occupied = self.occupy(scenes)
        predictions, _, levels = self.predict_from(scenes, occupied)
        rois = self._propose(predictions)
        _, logits, residuals = self._refine(levels, self._centres(occupied), rois)
        refined = decode_in_roi(residuals, rois.boxes.flatten(0, 1)).view_as(rois.boxes)
        found = []
        for valid, *frame in zip(
            rois.valid, refined, *rois.probs.max(2), logits.view_as(rois.valid)
        ):
            boxes, first, labels, second = (field[valid] for field in frame)
            rescored = self.detected_score.rescore(first[:, None], second[:, None])[:, 0]
            candidates = Detections(boxes, rescored, labels)
            keep = self.head.survivors(candidates)
            kept = candidates.at(keep)
            if not self.detected_score.outputs:
                keep = keep[second[keep].argsort(descending=True)]
                kept = Detections(boxes[keep], second[keep].sigmoid(), labels[keep])
            found.append(vote(self.detected_score, kept, candidates))
        return found

    def _propose(self, predictions: Tensor) -> Rois:
        before, after = self.proposals_train if self.training else self.proposals_test
        boxes, logits, _ = self.head.decode_best(predictions, before)
        return propose(boxes, logits.sigmoid(), after, training=self.training)

    def _centres(self, occupied: Occupied) -> VoxelCentres:
        cells = occupied.voxels.cells
        centres = self.grid.centres(*self.grid.place(cells))
        return VoxelCentres(centres.where(cells[..., None] >= 0, torch.nan), occupied.voxel_sites)

    def _refine(
        self, levels: list[Level], voxels: VoxelCentres, rois: Rois
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The voxels' part logits, and the RoI network's outputs."""
        features = self.decoder(levels)
        parts = self.part_head(features)
        pooled = roi_aware_pool(rois, voxels, features, part_features(parts), self.roi_network.size)
        return (parts, *self.roi_network(pooled, rois.valid.flatten()))


_LIMITS = {"PRE_NMS_TOPK_TEST": 16, "POST_NMS_TOPK_TEST": 2}  # for each object of a crowd
_KEYS = Keys(
    "MODEL.PARTA2",
    {
        "PRE_NMS_TOPK_TRAIN": 9000,
        "POST_NMS_TOPK_TRAIN": 512,
        "PRE_NMS_TOPK_TEST": 1024,
        "POST_NMS_TOPK_TEST": 100,
        "ROIS_PER_FRAME_TRAIN": 128,
        "POOL_SIZE": 14,
        "WIDTH": 64,
        "FC_WIDTH": 512,
    },
    derived=_LIMITS,
    positive=True,
)
SPEC = DetectorSpec(
    PartA2,
    LidarPipeline,
    [VOXEL_KEYS, BEV_KEYS, ANCHOR_KEYS, _KEYS],
    AnchorDerivation(voxel_grid, {f"MODEL.PARTA2.{name}": x for name, x in _LIMITS.items()}),
    demo="parta2.yaml",
)
register_detector(SPEC)
