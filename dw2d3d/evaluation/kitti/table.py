"""KITTI's figures as a table."""

from __future__ import annotations

from collections.abc import Mapping

from tabulate import tabulate

from dw2d3d.evaluation.kitti.precision import RECALL_POINTS
from dw2d3d.evaluation.kitti.scoring import METRICS, iou_threshold
from dw2d3d.structures.kitti_objects import LEVELS

_KINDS = ("AP40", "AP11", "APall")
_LEFT_OUT = {
    "3d": "BEV and 3D are left out: the results or labels have no 3D boxes.",
    "aos": "AOS is left out: some results or labels have no angle (alpha is -10).",
}


def format_kitti(metrics: Mapping[str, float]) -> str:
    """The table of what `evaluate_kitti` returned, with notes on how to read it."""
    classes = [key.split("/")[0] for key in metrics if key.endswith("/easy/objects")]
    counts = {name: [metrics[f"{name}/{level}/objects"] for level in LEVELS] for name in classes}
    objects = [[name, iou_threshold(name), *row] for name, row in counts.items()]
    parts = [tabulate(objects, ["Valid objects", "IoU above", *LEVELS])]

    columns = [(kind, level) for kind in _KINDS for level in LEVELS]
    rows = [
        [name, metric.upper(), *(metrics.get(f"{name}/{metric}/{x}/{kind}") for kind, x in columns)]
        for name in (*classes, "mean")
        for metric in METRICS
        if f"{name}/{metric}/hard/AP40" in metrics  # the hard level includes the others
    ]
    if not rows:
        return f"{parts[0]}\n\nThere is no valid object to score."
    headers = ["", "", *(f"{kind}\n{level}" for kind, level in columns)]
    parts.append(tabulate(rows, headers, floatfmt=".2f", missingval="-"))

    parts += [note for x, note in _LEFT_OUT.items() if f"mean/{x}/hard/AP40" not in metrics]
    if few := [name for name, row in counts.items() if any(0 < n < RECALL_POINTS for n in row)]:
        parts.append(
            f"{', '.join(few)}: under {RECALL_POINTS} objects at a level, where AP40 and AP11 "
            "cannot reach 100.\nAPall, the all-point AP, has no such ceiling."
        )
    return "\n\n".join(parts)
