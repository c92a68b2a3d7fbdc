"""One frame of any kind of data: its true objects, and pictures of detections in it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from detectron2.config import CfgNode
from detectron2.structures import BoxMode, Instances
from PIL import Image

from dw2d3d.data.dataset import Record
from dw2d3d.data.formats.kitti import read_scan
from dw2d3d.data.formats.sunrgbd import read_cloud
from dw2d3d.data.pipelines.camera import read_pixels
from dw2d3d.data.transforms.origin import about, origin_of, range_about, room_origin
from dw2d3d.structures import Calibration
from dw2d3d.viz import draw_bev, draw_boxes_2d, draw_boxes_3d

_ROOM_RANGE = (0.0, -4.0, -2.0, 7.0, 4.0, 2.0)  # once turned to face along x
_QUARTER_TURN = np.array([[0, -1], [1, 0]])


class Found(NamedTuple):
    """N detections."""

    boxes: np.ndarray  # (N, 4) as left, top, right, bottom in pixels, or (N, 7)
    names: list[str]
    scores: np.ndarray  # (N,)

    @classmethod
    def of(cls, instances: Instances, classes: Sequence[str]) -> Found:
        instances = instances.to("cpu")
        names = [classes[label] for label in instances.pred_classes.tolist()]
        return cls(instances.pred_boxes.tensor.numpy(), names, instances.scores.numpy())

    def at_least(self, score: float) -> Found:
        """Those that reach the score, best first. A diverged model's NaNs are left out."""
        rows = np.flatnonzero((self.scores >= score) & np.isfinite(self.boxes).all(1))
        rows = rows[np.argsort(-self.scores[rows], kind="stable")]
        return Found(self.boxes[rows], [self.names[row] for row in rows], self.scores[rows])


def true_objects(record: Record) -> tuple[np.ndarray, np.ndarray]:
    """(M, 4) or (M, 7) boxes and their (M,) class names."""
    if "annotations" in record:
        objects = record["annotations"]
        boxes = [BoxMode.convert(o["bbox"], o["bbox_mode"], BoxMode.XYXY_ABS) for o in objects]
        return np.reshape(boxes, (-1, 4)), np.array([o["category"] for o in objects], dtype=str)
    names = record["objects"].names if "objects" in record else record.get("names", [])
    return record.get("boxes", np.zeros((0, 7))), np.array(names, dtype=str)


def draw_frame(
    record: Record, found: Found, truth: np.ndarray, point_range: Sequence[float]
) -> dict[str, Image.Image]:
    """Its "image" if it has one, and for 3D boxes the "bev", the bird's-eye view."""
    views = {}
    if "file_name" in record:
        image = Image.fromarray(read_pixels(record, "RGB"))
        if found.boxes.shape[1] == 4:
            return {"image": draw_boxes_2d(image, *found, truth)}
        camera = record.get("calibration") or Calibration(np.eye(3, 4), record["projection"])
        views["image"] = draw_boxes_3d(image, camera, *found, truth)
    points, point_range = points_of(record), record.get("point_range", point_range)
    if is_room(record):
        origin = room_origin(points)
        points, truth, boxes = (_turned(about(x, origin)) for x in (points, truth, found.boxes))
        found, point_range = found._replace(boxes=boxes), _ROOM_RANGE
    x_range, y_range = (point_range[0], point_range[3]), (point_range[1], point_range[4])
    return {**views, "bev": draw_bev(points, *found, truth, x_range=x_range, y_range=y_range)}


def points_of(record: Record) -> np.ndarray:
    """(P, 3) points of any 3D record, as far as a detector sees them."""
    if is_room(record):
        return read_cloud(record)
    return read_scan(record)[:, :3] if "scan_file" in record else np.zeros((0, 3))


def with_points(record: Record, cfg: CfgNode) -> Record:
    """A record that holds its scan, so that detecting and drawing read the file once.

    A LiDAR's also gets "point_range": the model's, in the scan's own coordinates.
    """
    if "scan_file" not in record:
        return record
    if is_room(record):
        return {**record, "cloud": read_cloud(record)}
    points = read_scan(record)
    return {**record, "points": points, "point_range": range_about(origin_of(points, cfg), cfg)}


def is_room(record: Record) -> bool:
    """Whether its sensor looks along y, and not along x."""
    return "cloud" in record or record.get("scan_file", "").lower().endswith((".mat", ".npz"))


def _turned(rows: np.ndarray) -> np.ndarray:
    """Points or boxes of a room, whose camera looks along y, as if it looked along x."""
    return np.c_[rows[:, :2] @ _QUARTER_TURN, rows[:, 2:6], rows[:, 6:] - np.pi / 2]
