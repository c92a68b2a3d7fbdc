"""SUN RGB-D's protocol: all-point AP of rotated 3D boxes, by default at IoU 0.25 and 0.5."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tabulate import tabulate

from dw2d3d.evaluation.frame_evaluator import FrameEvaluator
from dw2d3d.evaluation.ranking import DetectionArrays, average_precision, hits_of, write_detections
from dw2d3d.ops import paired_iou_3d
from dw2d3d.structures import Frame, Labels

logger = logging.getLogger(__name__)

IOU_THRESHOLDS = (0.25, 0.5)
SAVED_PER_FRAME = 100  # all of VoteNet's 2,560, a box for every class, would take a gigabyte
_SAVED_PER_OBJECT = 4  # of the fullest frame


class _Matches(NamedTuple):
    """All that AP needs of a frame's detections."""

    scores: np.ndarray  # (N,)
    labels: np.ndarray  # (N,)
    hits: np.ndarray  # (N, thresholds) bool: the true positives


def evaluate_indoor(
    records: Sequence[Any], detections: Sequence[DetectionArrays], classes: Sequence[str]
) -> dict[str, float]:
    """Return `mAP@0.25`, `mAP@0.5`, `bed/AP@0.25`, … in percent, over the labelled classes.

    Args:
        records: each a `Frame`, or a dict of ground truth: (M, 7) "boxes" and (M,) "names".
        detections: for each frame. Of equal scores, the earlier frame and position ranks first.
        classes: the names that the detections' labels index. Other objects play no part.
    """
    if len(records) != len(detections):
        raise ValueError(f"{len(records)} frames, but detections of {len(detections)}")
    frames, ranked = list(map(Frame.of, records)), [found.ranked() for found in detections]
    matches = [_match(x.labels, found, classes, IOU_THRESHOLDS) for x, found in zip(frames, ranked)]
    return _metrics(matches, _count_boxes(frames), classes, IOU_THRESHOLDS)


class IndoorEvaluator(FrameEvaluator[tuple[_Matches, DetectionArrays]]):
    """Scores all detections as `evaluate_indoor` does, and writes them to detections.json.

    Args:
        records: as `evaluate_indoor` takes them. Unlabelled frames give no figures.
        classes: the names that `pred_classes` index.
        output_dir: where the file goes.
        thresholds: the IoUs to score at.
        saves_all: whether to write all of a frame's detections, and not just its best.
    """

    def __init__(
        self,
        records: Sequence[Any],
        classes: Sequence[str],
        output_dir: str | Path,
        thresholds: Sequence[float] = IOU_THRESHOLDS,
        saves_all: bool = False,
    ) -> None:
        super().__init__(records, classes, output_dir)
        crowd = max((len(frame.labels.names) for frame in self._frames.values()), default=0)
        self._thresholds = thresholds
        self._most_saved = None if saves_all else max(SAVED_PER_FRAME, _SAVED_PER_OBJECT * crowd)

    def _result_of(self, instances: Any, frame: Frame) -> tuple[_Matches, DetectionArrays]:
        # Matching at once shares the work among the processes, and frees most of the boxes.
        found = DetectionArrays.of(instances).ranked()
        best = DetectionArrays(*(field[: self._most_saved].copy() for field in found))
        return _match(frame.labels, found, self._classes, self._thresholds), best

    def _score(self, results: dict[Any, tuple[_Matches, DetectionArrays]]) -> dict[str, float]:
        saved = {name: best for name, (_, best) in results.items()}
        write_detections(self._output_dir, saved, self._classes)
        counts, matches = _count_boxes(self._frames.values()), [x for x, _ in results.values()]
        metrics = _metrics(matches, counts, self._classes, self._thresholds)
        logger.info("3D AP:\n%s", self._table(metrics, counts))
        return metrics

    def _table(self, metrics: Mapping[str, float], counts: Counter[str]) -> str:
        if not metrics:
            return "There is no ground truth to score."
        columns = [f"AP@{threshold}" for threshold in self._thresholds]
        rows = [[c, counts[c], *(metrics.get(f"{c}/{x}") for x in columns)] for c in self._classes]
        rows.append(["mean", None, *(metrics[f"m{x}"] for x in columns)])
        return tabulate(rows, ["", "Ground truth", *columns], floatfmt=".2f", missingval="-")


def _match(
    truth: Labels, ranked: DetectionArrays, classes: Sequence[str], thresholds: Sequence[float]
) -> _Matches:
    hits = np.zeros((len(ranked.scores), len(thresholds)), bool)
    rows, columns = (ranked.labels[:, None] == truth.class_numbers(classes)).nonzero()
    if len(rows):
        boxes = torch.from_numpy(ranked.boxes[rows]).double()
        gt_boxes = torch.from_numpy(truth.boxes[columns]).double()
        ious = np.zeros((len(hits), len(truth.names)))
        ious[rows, columns] = paired_iou_3d(boxes, gt_boxes).numpy()
        hits = hits_of(ious, thresholds)
    return _Matches(ranked.scores, ranked.labels, hits)


def _count_boxes(frames: Iterable[Frame]) -> Counter[str]:
    return Counter(name for frame in frames for name in frame.labels.names.tolist())


def _metrics(
    matches: Sequence[_Matches],
    counts: Counter[str],
    classes: Sequence[str],
    thresholds: Sequence[float],
) -> dict[str, float]:
    scored = {label: name for label, name in enumerate(classes) if counts[name]}
    if not scored:
        return {}
    scores, labels, hits = map(np.concatenate, zip(*matches))
    rows, order = {}, np.argsort(-scores, kind="stable")
    for label, name in scored.items():
        ranked = hits[order[labels[order] == label]]
        rows[f"{name}/AP"] = [average_precision(column, counts[name]) for column in ranked.T]
    rows = {"mAP": np.mean(list(rows.values()), 0).tolist(), **rows}
    return {f"{key}@{t}": x for key, row in rows.items() for t, x in zip(thresholds, row)}
