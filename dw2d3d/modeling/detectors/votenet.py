from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from dw2d3d.errors import UserError
from dw2d3d.modeling.backbones.pointnet import PointNet2
from dw2d3d.modeling.detector_3d import Detector3D
from dw2d3d.modeling.heads.vote_head import VoteHead
from dw2d3d.modeling.losses import Scalars
from dw2d3d.modeling.weighting import build_weighting
from dw2d3d.ops.point_sampling import PyramidShape, sample_points
from dw2d3d.structures import Cameras
from dw2d3d.structures.batches import to_device
from dw2d3d.structures.classes import per_class
from dw2d3d.structures.detections import Detections
from dw2d3d.structures.rooms import Rooms


@META_ARCH_REGISTRY.register()
class VoteNet(Detector3D):
    """PointNet++ and a vote head (Qi et al., ICCV 2019).

    Args:
        points: how many of a cloud's points are sampled.
    """

    sensors: tuple[str, ...] = ("depth",)

    @configurable
    def __init__(self, *, pointnet: PointNet2, head: VoteHead, points: int, **more: Any) -> None:
        super().__init__(**more)
        self.pointnet, self.head, self.points = pointnet, head, points

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        own = cfg.MODEL.POINTNET
        shape = PyramidShape(own.CENTRES, own.RADII, own.NEIGHBOURS, len(own.UP_WIDTHS))
        pointnet = PointNet2(shape, own.WIDTHS, own.UP_WIDTHS)
        width = pointnet.out_channels
        head = build_vote_head(cfg, width, (width, width))
        return {"pointnet": pointnet, "head": head, "points": own.POINTS}

    def seeds(self, rooms: Rooms) -> tuple[Tensor, Tensor]:
        """The head's (B, S, 3) seeds and (B, S, C) features."""
        return self.pointnet(rooms.points)

    def losses(self, rooms: Rooms) -> tuple[Scalars, Scalars]:
        return self.head.losses(*self.seeds(rooms), rooms.boxes, rooms.labels)

    def detect(self, rooms: Rooms) -> list[Detections]:
        _, proposals = self.head(*self.seeds(rooms))
        return self.head.detect(proposals, rooms.points)

    def as_scenes(self, inputs: list[dict[str, Any]]) -> Rooms:
        # The same draw every time, so that scores repeat.
        clouds = [sample_points(frame["points"].cpu(), self.points, seed=0) for frame in inputs]
        points, boxes = torch.stack(clouds), torch.zeros(len(inputs), 0, 7)
        cameras = Cameras.stack(inputs) if "camera" in self.sensors else None
        rooms = Rooms(points, boxes, boxes[..., 0].long(), cameras)
        return to_device(rooms, self.head.mean_sizes.device)


def build_vote_head(cfg: CfgNode, in_channels: int, vote_widths: Sequence[int]) -> VoteHead:
    head, key = cfg.MODEL.VOTE_HEAD, "MODEL.VOTE_HEAD.MEAN_SIZE"
    mean_sizes = per_class(head.MEAN_SIZE, cfg.DATASETS.CLASSES, key)
    if any(len(size) != 3 for size in mean_sizes):
        raise UserError(f"{key} must be l, w, h for each class")
    return VoteHead(
        in_channels,
        build_weighting(cfg),
        vote_widths=vote_widths,
        width=head.WIDTH,
        proposals=head.PROPOSALS,
        mean_sizes=mean_sizes,
        iou_backend=cfg.MODEL.DW.IOU_BACKEND,
        score_threshold=head.SCORE_THRESH_TEST,
        nms_threshold=head.NMS_THRESH_TEST,
    )
