"""Ranked detections and all-point AP, which the protocols of VOC and SUN RGB-D share."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from detectron2.structures import Instances


class DetectionArrays(NamedTuple):
    boxes: np.ndarray  # (N, 4) or (N, 7)
    scores: np.ndarray  # (N,)
    labels: np.ndarray  # (N,) positions in the list of classes

    @classmethod
    def of(cls, instances: Instances) -> DetectionArrays:
        boxes, scores = instances.pred_boxes.tensor, instances.scores.float()
        boxes = boxes if boxes.dtype == torch.float64 else boxes.float()  # for map coordinates
        fields = (boxes, scores, instances.pred_classes.short())
        return cls(*(field.numpy(force=True) for field in fields))

    def ranked(self) -> DetectionArrays:
        """Sort by falling score, and drop what is not finite, as a diverging model's can be."""
        finite = np.flatnonzero(np.isfinite(self.boxes).all(1) & np.isfinite(self.scores))
        order = finite[np.argsort(-self.scores[finite], kind="stable")]
        return DetectionArrays(*(field[order] for field in self))


def hits_of(ious: np.ndarray, thresholds: Sequence[float]) -> np.ndarray:
    """Find the (N, thresholds) true positives, from ranked detections' (N, M ≥ 1) IoUs.

    A ground-truth box goes to the first detection that overlaps it enough, and no other box more.
    """
    hits = np.zeros((len(ious), len(thresholds)), bool)
    best, best_ious = ious.argmax(1), ious.max(1)
    for column, threshold in enumerate(thresholds):
        enough = np.flatnonzero(best_ious > threshold)
        _, first = np.unique(best[enough], return_index=True)
        hits[enough[first], column] = True
    return hits


def average_precision(hits: np.ndarray, objects: int) -> float:
    """The area under the precision's envelope, in percent. Recall rises only at a hit."""
    ranks = np.flatnonzero(hits) + 1
    precisions = np.arange(1, len(ranks) + 1) / ranks
    return float(100 * np.maximum.accumulate(precisions[::-1]).sum() / objects)


def write_detections(
    folder: Path, frames: Mapping[str | int, DetectionArrays], classes: Sequence[str]
) -> None:
    """Write detections.json, with a line for each frame."""
    entries = (
        {
            "image_id": name,
            "names": [classes[label] for label in found.labels],
            "scores": found.scores.astype(float).round(5).tolist(),
            "boxes": found.boxes.astype(float).round(3).tolist(),
        }
        for name, found in frames.items()
    )
    lines = ",\n".join(json.dumps(entry, separators=(",", ":")) for entry in entries)
    (folder / "detections.json").write_text(f"[\n{lines}\n]\n")
