"""Pictures of the detections in one frame of any kind."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from dw2d3d.data.io.images import read_image
from dw2d3d.data.io.scans import read_scan
from dw2d3d.data.transforms.origin import about, indoor_origin
from dw2d3d.structures import Found, Frame
from dw2d3d.viz import draw_bev, draw_boxes_2d, draw_boxes_3d

PICTURE_MARK = rb"(?s)\x89PNG.*tEXtSoftware\0dw2d3d"  # how a file of `save_picture` begins
_INDOOR_RANGE = (0.0, -4.0, -2.0, 7.0, 4.0, 2.0)  # once rotated to face along x
_QUARTER_ROTATION = np.array([[0, -1], [1, 0]])


def draw_frame(
    frame: Frame, found: Found, truth: np.ndarray, point_range: Sequence[float]
) -> dict[str, Image.Image]:
    """Draw the frame's "image" if it has one, and for 3D boxes its "bev", the bird's-eye view."""
    views = {}
    if frame.has_image:
        image = Image.fromarray(read_image(frame, "RGB"))
        if found.boxes.shape[1] == 4:
            return {"image": draw_boxes_2d(image, *found, truth)}
        if frame.calibration:
            views["image"] = draw_boxes_3d(image, frame.calibration, *found, truth)
    points = read_scan(frame)[:, :3]
    if frame.indoor:
        origin = indoor_origin(points)
        points, truth, boxes = (_facing_x(about(x, origin)) for x in (points, truth, found.boxes))
        found, point_range = found._replace(boxes=boxes), _INDOOR_RANGE
    x_range, y_range = (point_range[0], point_range[3]), (point_range[1], point_range[4])
    return {**views, "bev": draw_bev(points, *found, truth, x_range=x_range, y_range=y_range)}


def save_picture(picture: Image.Image, path: Path) -> None:
    mark = PngInfo()
    mark.add_text("Software", "dw2d3d")  # which tells it from a user's picture of that name
    # Run-length coding packs a photo as well as the default does, in half the time.
    picture.save(path, compress_type=zlib.Z_RLE, pnginfo=mark, icc_profile=None)


def _facing_x(rows: np.ndarray) -> np.ndarray:
    """Points or boxes of an indoor scene, whose camera looks along y, as if it looked along x."""
    return np.c_[rows[:, :2] @ _QUARTER_ROTATION, rows[:, 2:6], rows[:, 6:] - np.pi / 2]
