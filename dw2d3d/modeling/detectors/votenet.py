from __future__ import annotations

from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor

from dw2d3d.config.keys import Keys
from dw2d3d.data.pipelines import DepthPipeline
from dw2d3d.errors import UserError
from dw2d3d.modeling.backbones.pointnet import PointNet2
from dw2d3d.modeling.detections import Detections
from dw2d3d.modeling.detectors.base import Detector3D
from dw2d3d.modeling.heads.vote_head import VoteHead
from dw2d3d.modeling.losses import Scalars
from dw2d3d.modeling.spec import DetectorSpec, register_detector
from dw2d3d.modeling.weighting import build_detected_score, build_weighting
from dw2d3d.ops.point_sampling import sample_points
from dw2d3d.structures import Scenes
from dw2d3d.structures.classes import per_class


class VoteNet(Detector3D):
    """PointNet++ and a vote head (Qi et al., ICCV 2019).

    Attributes:
        points: how many of a cloud's points are sampled.
    """

    def __init__(self, cfg: CfgNode, **for_other_base: Any) -> None:
        super().__init__(**for_other_base)
        own = cfg.MODEL.POINTNET
        self.points = own.POINTS
        self.pointnet = PointNet2(own.CENTRES, own.RADII, own.NEIGHBOURS, own.WIDTHS, own.UP_WIDTHS)
        self.head = build_vote_head(cfg, self.pointnet.out_channels, self.pointnet.out_channels)

    def seeds(self, scenes: Scenes) -> tuple[Tensor, Tensor]:
        """The head's (B, S, 3) seeds and (B, S, C) features."""
        return self.pointnet(scenes.points)

    def losses(self, scenes: Scenes) -> tuple[Scalars, Scalars]:
        return self.head.losses(*self.seeds(scenes), scenes.boxes, scenes.labels)

    def detect(self, scenes: Scenes) -> list[Detections]:
        # The same draw every time, so that scores repeat.
        clouds = (points[real].cpu() for points, real in zip(scenes.points, scenes.point_mask))
        points = torch.stack([sample_points(cloud, self.points, seed=0) for cloud in clouds])
        scenes = scenes._replace(points=points.to(scenes.points.device))
        _, proposals = self.head(*self.seeds(scenes))
        return self.head.detect(proposals, scenes.points)


def build_vote_head(cfg: CfgNode, in_channels: int, width: int) -> VoteHead:
    head, key = cfg.MODEL.VOTE_HEAD, "MODEL.VOTE_HEAD.MEAN_SIZE"
    mean_sizes = per_class(head.MEAN_SIZE, cfg.DATASETS.CLASSES, key)
    if any(len(size) != 3 for size in mean_sizes):
        raise UserError(f"{key} must be l, w, h for each class")
    return VoteHead(
        in_channels,
        build_weighting(cfg),
        vote_widths=(in_channels, width),
        width=head.WIDTH,
        proposals=head.PROPOSALS,
        mean_sizes=mean_sizes,
        detected_score=build_detected_score(cfg),
        iou_backend=cfg.MODEL.DW.IOU_BACKEND,
        score_threshold=head.SCORE_THRESH_TEST,
        nms_threshold=head.NMS_THRESH_TEST,
    )


def _check_pointnet(cfg: CfgNode) -> None:
    pointnet = cfg.MODEL.POINTNET
    levels = {len(pointnet[key]) for key in ("CENTRES", "RADII", "NEIGHBOURS", "WIDTHS")}
    if len(levels) > 1 or len(pointnet.UP_WIDTHS) >= len(pointnet.WIDTHS):
        raise UserError(
            "MODEL.POINTNET.CENTRES, RADII, NEIGHBOURS and WIDTHS need one entry for every level, "
            "and UP_WIDTHS fewer"
        )
    counts = [pointnet.POINTS, *pointnet.CENTRES]
    if counts != sorted(counts, reverse=True) or counts[-1] < 3:
        raise UserError("MODEL.POINTNET.POINTS and CENTRES must not grow, nor end below 3")


_POINTNET = {
    "POINTS": 20000,
    "CENTRES": (2048, 1024, 512, 256),
    "RADII": (0.2, 0.4, 0.8, 1.2),
    "NEIGHBOURS": (64, 32, 16, 16),
    "WIDTHS": [[64, 64, 128], [128, 128, 256], [128, 128, 256], [128, 128, 256]],
    "UP_WIDTHS": [[256, 256], [256, 256]],
}
_VOTE_HEAD = {
    "MEAN_SIZE": (1.0, 1.0, 1.0),
    "WIDTH": 128,
    "PROPOSALS": 256,
    "SCORE_THRESH_TEST": 0.05,
    "NMS_THRESH_TEST": 0.25,
}
KEYS = [
    Keys("MODEL.POINTNET", _POINTNET, positive=True, check=_check_pointnet),
    Keys("MODEL.VOTE_HEAD", _VOTE_HEAD, by_class=["MEAN_SIZE"], positive=True),
]
register_detector(DetectorSpec(VoteNet, DepthPipeline, KEYS, demo="votenet.yaml"))
