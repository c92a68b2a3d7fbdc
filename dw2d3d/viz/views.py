"""Boxes on a camera's image, and points and boxes in the bird's-eye view."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from dw2d3d.ops import box_corners
from dw2d3d.structures import Calibration
from dw2d3d.structures.kitti_objects import BOX_EDGES, project_edges
from dw2d3d.viz.outlines import draw_outlines

_SIDES = np.array([[(0, 1), (2, 1)], [(2, 1), (2, 3)], [(2, 3), (0, 3)], [(0, 3), (0, 1)]])
_FRONT_UPRIGHTS = [BOX_EDGES.tolist().index(edge) for edge in ([1, 5], [2, 6])]

_BACKGROUND, _RING, _RING_TEXT = "#10141c", "#2a3242", "#8691a6"
_LOW_POINT, _HIGH_POINT = np.array([62, 84, 122]), np.array([150, 215, 255])
_HEIGHT_SPAN = 1.2  # the metres above the ground over which points brighten
_RING_STEP = 10  # metres


def draw_boxes_2d(
    image: Image.Image,
    boxes: np.ndarray,
    names: Sequence[str],
    scores: np.ndarray,
    truth: np.ndarray | None = None,
) -> Image.Image:
    """A copy of the image with (N, 4) detections and (M, 4) ground truth, as x1, y1, x2, y2."""
    gt_outlines = [] if truth is None else [box[_SIDES] for box in truth]
    return draw_outlines(image, [box[_SIDES] for box in boxes], names, scores, gt_outlines)


def draw_boxes_3d(
    image: Image.Image,
    calibration: Calibration,
    boxes: np.ndarray,
    names: Sequence[str],
    scores: np.ndarray,
    truth: np.ndarray | None = None,
) -> Image.Image:
    """A copy of the image with (N, 7) detections and (M, 7) ground truth, in the LiDAR frame.

    A cross marks the front of each detection.
    """
    outlines = []
    for edges, visible in zip(*project_edges(boxes, calibration)):
        right, left = edges[_FRONT_UPRIGHTS]
        cross = [(right[0], left[1]), (left[0], right[1])] if visible[_FRONT_UPRIGHTS].all() else []
        outlines.append(np.array([*edges[visible], *cross]).reshape(-1, 2, 2))
    truth = np.zeros((0, 7)) if truth is None else truth
    gt_outlines = [edges[visible] for edges, visible in zip(*project_edges(truth, calibration))]
    return draw_outlines(image, outlines, names, scores, gt_outlines)


def draw_bev(
    points: np.ndarray,
    boxes: np.ndarray,
    names: Sequence[str],
    scores: np.ndarray,
    truth: np.ndarray | None = None,
    *,
    x_range: tuple[float, float],
    y_range: tuple[float, float],
    width: int = 640,
) -> Image.Image:
    """(P, 4) points, (N, 7) detections and (M, 7) ground truth from above, with forward up.

    A line runs from the centre of each box through its front. The picture's height follows from
    its width and the ranges, which are in metres.
    """
    (back, front), (right, left) = x_range, y_range
    if not (back < front and right < left):
        raise ValueError(f"the ranges must rise, but x is {x_range} and y is {y_range}")
    scale = width / (left - right)

    def to_pixels(xy: np.ndarray) -> np.ndarray:
        return ((left, front) - xy[..., ::-1]) * scale

    def outlines(boxes: np.ndarray) -> list[np.ndarray]:
        corners = box_corners(torch.tensor(boxes)).numpy()[:, :4, :2]
        ahead = np.c_[np.cos(boxes[:, 6]), np.sin(boxes[:, 6])]
        nose = boxes[:, :2] + ahead * (boxes[:, 3:4] / 2 + 5 / scale)
        ends = np.concatenate([corners, boxes[:, None, :2], nose[:, None]], 1)
        return list(to_pixels(ends[:, [(0, 1), (1, 2), (2, 3), (3, 0), (4, 5)]]))

    image = Image.new("RGB", (width, max(round((front - back) * scale), 1)), _BACKGROUND)
    corners = np.transpose([x_range, y_range])
    sensor = viewpoint(*corners)
    _draw_rings(image, to_pixels(sensor), scale, np.hypot(*np.abs(corners - sensor).max(0)))
    image = _with_points(image, to_pixels(points[:, :2]), points[:, 2])
    gt_outlines = [] if truth is None else outlines(truth)
    return draw_outlines(image, outlines(boxes), names, scores, gt_outlines)


def viewpoint(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The origin, where the sensor is; but of a view in map coordinates, its middle."""
    middle = (low + high) / 2
    return middle * (np.linalg.norm(middle) > 2 * np.linalg.norm(high - low))


def _draw_rings(image: Image.Image, sensor: np.ndarray, scale: float, farthest: float) -> None:
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(10)
    for metres in range(_RING_STEP, int(farthest) + 1, _RING_STEP):
        radius = metres * scale
        pen.ellipse([*(sensor - radius), *(sensor + radius)], outline=_RING)
        pen.text((sensor[0], sensor[1] - radius - 2), f"{metres} m", _RING_TEXT, font, anchor="mb")


def _with_points(image: Image.Image, pixels: np.ndarray, z: np.ndarray) -> Image.Image:
    inside = ((pixels >= 0) & (pixels < image.size)).all(1) & np.isfinite(z)
    if not inside.any():
        return image
    (u, v), z = pixels[inside].astype(int).T, z[inside]
    ground = np.percentile(z, 20)
    tops = np.full((image.height, image.width), -1.0)
    np.maximum.at(tops, (v, u), ((z - ground) / _HEIGHT_SPAN).clip(0, 1))
    canvas, filled = np.array(image), tops >= 0
    canvas[filled] = _LOW_POINT + tops[filled, None] * (_HIGH_POINT - _LOW_POINT)
    return Image.fromarray(canvas)
