"""A toy data format and a toy LiDAR detector, for `--import`."""

import json

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss as focal_loss

from dw2d3d import DetectorSpec, Format, register_detector, register_format
from dw2d3d.config.keys import Keys
from dw2d3d.core import Positives, Term
from dw2d3d.data.dataset import Dataset, Request
from dw2d3d.data.pipelines import LidarPipeline
from dw2d3d.modeling.detections import Detections
from dw2d3d.modeling.weighting import build_weighting
from dw2d3d.ops import paired_iou_3d, points_in_boxes, rotated_nms
from dw2d3d.structures import Frame, Labels, Scenes, Sensors


def read_toy(request: Request) -> Dataset:
    """SPLIT.json maps each scan's file to its objects' "names" and "boxes"."""
    index, frames = request.path / f"{request.split}.json", []
    for file, objects in json.loads(index.read_bytes()).items():
        labels = Labels(np.array(objects["names"], str), np.reshape(objects["boxes"], (-1, 7)))
        frames.append(Frame(file, scan=request.path / file, labels=labels))
    return Dataset.of(frames)


class Toy(nn.Module):
    """Each point, all by itself, tells which object it is in, and that object's box."""

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.classes, width = len(cfg.DATASETS.CLASSES), cfg.MODEL.TOY.WIDTH
        self.net = nn.Sequential(nn.Linear(2, width), nn.ReLU(), nn.Linear(width, self.classes + 7))
        self.weighting = build_weighting(cfg)

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """(N, 4) points → (N, C) logits and (N, 7) boxes, from height and intensity."""
        logits, shift, size, yaw = self.net(points[:, 2:]).float().split([self.classes, 3, 3, 1], 1)
        return logits, torch.cat([points[:, :3] + shift, size.exp(), yaw], 1)

    def losses(self, scenes: Scenes) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        inside = points_in_boxes(scenes.points, scenes.boxes) & (scenes.labels >= 0)[..., None]
        frame, point = scenes.point_mask.nonzero().unbind(1)
        positive, owner = inside[frame, :, point].max(1)
        truth, labels = scenes.boxes[frame, owner], scenes.labels[frame, owner].clamp(min=0)
        logits, boxes = self(scenes.points[frame, point])
        wanted = nn.functional.one_hot(labels, self.classes) * positive[:, None]
        focal, count = focal_loss(logits, wanted.float()).sum(1), positive.sum().clamp(min=1)
        terms = {
            "loss_cls": Term("class", focal, count, rest=focal[~positive].sum()),
            "loss_box": Term("box", (boxes - truth).abs().sum(1), count),
        }
        ious, objects = paired_iou_3d(boxes.detach(), truth), frame * inside.shape[1] + owner
        return self.weighting(Positives(logits.sigmoid(), labels, ious, objects, positive), terms)

    def detect(self, scenes: Scenes) -> list[Detections]:
        found = []
        for points, real in zip(scenes.points, scenes.point_mask):
            logits, boxes = self(points[real])
            scores, labels = logits.sigmoid().max(1)
            keep = rotated_nms(boxes, scores, 0.01, labels)[:50]
            found.append(Detections(boxes[keep], scores[keep], labels[keep]))
        return found


register_format(Format("toy", Sensors.LIDAR, read_toy, layout="FOLDER/SPLIT.json, and its scans"))
register_detector(DetectorSpec(Toy, LidarPipeline, keys=[Keys("MODEL.TOY", {"WIDTH": 32})]))
