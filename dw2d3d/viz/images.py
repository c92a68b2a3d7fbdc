"""Boxes on a camera's image."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image

from dw2d3d.structures import Calibration
from dw2d3d.structures.kitti_objects import BOX_EDGES, project_edges
from dw2d3d.viz.outlines import draw_outlines

_SIDES = np.array([[(0, 1), (2, 1)], [(2, 1), (2, 3)], [(2, 3), (0, 3)], [(0, 3), (0, 1)]])
_FRONT_UPRIGHTS = [BOX_EDGES.tolist().index(edge) for edge in ([1, 5], [2, 6])]


def draw_boxes_2d(
    image: Image.Image,
    boxes: np.ndarray,
    names: Sequence[str],
    scores: np.ndarray,
    truth: np.ndarray | None = None,
) -> Image.Image:
    """A copy of the image with (N, 4) detections and (M, 4) true boxes, as x1, y1, x2, y2."""
    true_outlines = [] if truth is None else [box[_SIDES] for box in truth]
    return draw_outlines(image, [box[_SIDES] for box in boxes], names, scores, true_outlines)


def draw_boxes_3d(
    image: Image.Image,
    calibration: Calibration,
    boxes: np.ndarray,
    names: Sequence[str],
    scores: np.ndarray,
    truth: np.ndarray | None = None,
) -> Image.Image:
    """A copy of the image with (N, 7) detections and (M, 7) true boxes, in the LiDAR frame.

    A cross marks the front of each detection.
    """
    outlines = []
    for edges, visible in zip(*project_edges(boxes, calibration)):
        right, left = edges[_FRONT_UPRIGHTS]
        cross = [(right[0], left[1]), (left[0], right[1])] if visible[_FRONT_UPRIGHTS].all() else []
        outlines.append(np.array([*edges[visible], *cross]).reshape(-1, 2, 2))
    truth = np.zeros((0, 7)) if truth is None else truth
    true_outlines = [edges[visible] for edges, visible in zip(*project_edges(truth, calibration))]
    return draw_outlines(image, outlines, names, scores, true_outlines)
