"""A trained model's detections on the first frames of its test set."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import BoxMode
from PIL import Image

from dw2d3d.data.dataset import Record
from dw2d3d.data.kitti import read_scan
from dw2d3d.engine.domains import PointClouds, domain_of
from dw2d3d.engine.set_up import load_detector
from dw2d3d.viz import draw_bev, draw_boxes_2d, draw_boxes_3d

LEAST_SCORE = 0.4


@torch.no_grad()
def draw_detections(cfg: CfgNode, frames: int) -> list[list[Image.Image]]:
    """For each frame, its views: the image if there is one, and for LiDAR the scan from above."""
    model, domain = load_detector(cfg), domain_of(cfg)
    records = domain.load(cfg.DATASETS.TEST[0]).records[:frames]
    inputs, classes = domain.test_inputs(records), cfg.DATASETS.CLASSES
    pictures = []
    for index, record in enumerate(records):
        found = model([inputs[index]])[0]["instances"].to("cpu")
        found = found[found.scores >= LEAST_SCORE]
        names = [classes[label] for label in found.pred_classes]
        detections = (found.pred_boxes.tensor.numpy(), names, found.scores.numpy())
        if isinstance(domain, PointClouds):
            pictures.append(_lidar_views(record, detections, classes, cfg.MODEL.POINT_RANGE))
        else:
            pictures.append([_image_view(record, detections, classes)])
    return pictures


_Detections = tuple[np.ndarray, list[str], np.ndarray]  # boxes, names and scores


def _image_view(record: Record, detections: _Detections, classes: Sequence[str]) -> Image.Image:
    truth = [
        BoxMode.convert(annotation["bbox"], annotation["bbox_mode"], BoxMode.XYXY_ABS)
        for annotation in record["annotations"]
        if annotation["category"] in classes
    ]
    with Image.open(record["file_name"]) as image:
        return draw_boxes_2d(image, *detections, np.reshape(truth, (-1, 4)))


def _lidar_views(
    record: Record, detections: _Detections, classes: Sequence[str], bounds: Sequence[float]
) -> list[Image.Image]:
    truth = record["boxes"][np.isin(record["objects"].names, classes)]
    x_range, y_range = (bounds[0], bounds[3]), (bounds[1], bounds[4])
    above = draw_bev(read_scan(record), *detections, truth, x_range=x_range, y_range=y_range)
    if "file_name" not in record:
        return [above]
    with Image.open(record["file_name"]) as image:
        return [draw_boxes_3d(image, record["calibration"], *detections, truth), above]
