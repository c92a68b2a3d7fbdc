"""PASCAL VOC's protocol, in which a difficult object is neither missed nor found."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from tabulate import tabulate
from torchvision.ops import box_iou

from dw2d3d.evaluation.frame_evaluator import FrameEvaluator
from dw2d3d.evaluation.ranking import DetectionArrays, average_precision, hits_of, write_detections
from dw2d3d.structures import Frame, Labels

logger = logging.getLogger(__name__)

_THRESHOLDS = [percent / 100 for percent in range(50, 100, 5)]
_FIGURES = ("AP", "AP50", "AP50_11point", "AP75")
_FALSE, _TRUE, _IGNORED = range(3)


def evaluate_voc(
    frames: Sequence[Frame], detections: Sequence[DetectionArrays], classes: Sequence[str]
) -> dict[str, float]:
    """Return `bbox/AP`, `bbox/NAME/AP`, … in percent, over the classes with an object to find.

    Each frame's detections have (N, 4) boxes, as x1, y1, x2, y2 from the image's corner. The
    reader has moved the ground truth there too, so plain areas are VOC's counts of pixels.
    """
    objects = (each for frame in frames for each in frame.labels.as_annotations())
    counts = Counter(each["category"] for each in objects if not each["difficult"])
    ranked = [found.ranked() for found in detections]
    outcomes = np.concatenate([_match(x.labels, own, classes) for x, own in zip(frames, ranked)])
    _, scores, labels = map(np.concatenate, zip(*ranked))
    rows, order = {}, np.argsort(-scores, kind="stable")
    for label, name in enumerate(classes):
        if counts[name]:
            columns = outcomes[order[labels[order] == label]].T
            hits = [column[column != _IGNORED] == _TRUE for column in columns]
            aps = {t: average_precision(x, counts[name]) for t, x in zip(_THRESHOLDS, hits)}
            eleven_point = _eleven_point(hits[0], counts[name])
            rows[f"{name}/"] = [fmean(aps.values()), aps[0.5], eleven_point, aps[0.75]]
    if rows:
        rows = {"": np.mean(list(rows.values()), 0).tolist(), **rows}
    return {f"bbox/{key}{f}": float(x) for key, row in rows.items() for f, x in zip(_FIGURES, row)}


class VocEvaluator(FrameEvaluator[DetectionArrays]):
    """Scores a model on what `read_voc` gives, and writes its detections to detections.json."""

    def _result_of(self, instances: Any, frame: Frame) -> DetectionArrays:
        return DetectionArrays.of(instances).ranked()

    def _score(self, results: dict[Any, DetectionArrays]) -> dict[str, float]:
        write_detections(self._output_dir, results, self._classes)
        metrics = evaluate_voc(list(self._frames.values()), list(results.values()), self._classes)
        prefixes = [*((name, f"bbox/{name}/") for name in self._classes), ("mean", "bbox/")]
        rows = [[name, *(metrics.get(prefix + f) for f in _FIGURES)] for name, prefix in prefixes]
        table = tabulate(rows, ["", *_FIGURES], floatfmt=".2f", missingval="-")
        logger.info("VOC metrics, in percent:\n%s", table)
        return metrics


def _match(truth: Labels, ranked: DetectionArrays, classes: Sequence[str]) -> np.ndarray:
    """(N, thresholds) outcomes. The ground-truth box that a detection overlaps most decides."""
    outcomes = np.full((len(ranked.scores), len(_THRESHOLDS)), _FALSE, np.int8)
    if not truth.annotations:
        return outcomes
    ious = box_iou(torch.from_numpy(ranked.boxes).double(), torch.from_numpy(truth.boxes)).numpy()
    ious *= ranked.labels[:, None] == truth.class_numbers(classes)
    difficult = np.array([each["difficult"] for each in truth.annotations])[ious.argmax(1), None]
    outcomes[hits_of(ious, _THRESHOLDS)] = _TRUE
    outcomes[difficult & (ious.max(1, keepdims=True) > _THRESHOLDS)] = _IGNORED
    return outcomes


def _eleven_point(hits: np.ndarray, objects: int) -> float:
    """VOC 2007's AP: the mean of the best precision from recall 0, 0.1, … and 1 onwards."""
    found = hits.cumsum()
    precisions = found / np.arange(1, len(hits) + 1)
    reached = 10 * found >= np.arange(11)[:, None] * objects
    return float(100 * (precisions * reached).max(1, initial=0).mean())
