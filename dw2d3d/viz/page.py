"""A web page that shows points and boxes in 3D, and needs no other file and no network."""

from __future__ import annotations

import base64
import html
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dw2d3d.ops import box_corners
from dw2d3d.structures.kitti_objects import BOX_EDGES
from dw2d3d.viz.outlines import class_colour
from dw2d3d.viz.views import viewpoint

Scene = dict[str, Any]

_MOST_POINTS = 40_000
_STEPS = 2**16 - 1  # of a coordinate
_LINES = [*BOX_EDGES.tolist(), [1, 6], [2, 5]]  # a cross marks the front
_MARGIN = 2.0  # metres


def scene_of(
    name: str,
    points: np.ndarray,
    boxes: np.ndarray,
    names: Sequence[str],
    scores: np.ndarray,
    truth: np.ndarray,
    forward: tuple[float, float] = (1, 0),
    bounds: Sequence[float] | None = None,
) -> Scene:
    """(P, 3) points, (N, 7) detections, best first, and (M, 7) ground truth, for `scenes_page`.

    Args:
        forward: the x and y of the direction in which the view first looks.
        bounds: the least x, y and z, then the most. Points well outside them are left out.
    """
    if bounds is not None:
        reach = np.array(bounds)
        points = points[((points > reach[:3] - _MARGIN) & (points < reach[3:] + _MARGIN)).all(1)]
    points = points[np.random.default_rng(0).permutation(len(points))[:_MOST_POINTS]]
    corners, gt_corners = (box_corners(torch.tensor(x)).double().numpy() for x in (boxes, truth))
    if len(points):  # WebGL draws in float32
        sensor = viewpoint(points.min(0), points.max(0))
        points, corners, gt_corners = (x - sensor for x in (points, corners, gt_corners))
    shown = np.concatenate([points, *corners, *gt_corners, np.zeros((1, 3))])
    low, high = shown.min(0) - 0.1, shown.max(0) + 0.1
    steps = ((points - low) / (high - low) * _STEPS).round().astype("<u2")
    return {
        "name": name,
        "low": low.tolist(),
        "high": high.tolist(),
        "forward": forward,
        "points": base64.b64encode(steps.T.tobytes()).decode(),
        "truth": gt_corners.round(3).tolist(),
        "boxes": list(map(_box, names, corners, scores)),
    }


def scenes_page(scenes: Sequence[Scene]) -> str:
    """The HTML, which shows one scene at a time."""
    import jinja2  # these are slow to import, and most runs draw no page
    from plotly.offline import get_plotlyjs

    templates = jinja2.Environment(loader=jinja2.PackageLoader("dw2d3d.viz"), autoescape=True)
    content = {"scenes": scenes, "lines": _LINES, "steps": _STEPS}
    return templates.get_template("scenes.html").render(content=content, plotly=get_plotlyjs())


def _box(name: str, corners: np.ndarray, score: float) -> dict[str, Any]:
    label = html.escape(name, quote=False)  # Plotly reads tags and entities in its labels
    look = {"name": label, "colour": class_colour(name)}
    return {**look, "corners": corners.round(3).tolist(), "score": f"{score:.2f}"}
