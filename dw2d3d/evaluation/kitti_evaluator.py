"""KITTI's benchmark as a Detectron2 evaluator of LiDAR-frame detections."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from dw2d3d.evaluation.frame_evaluator import FrameEvaluator
from dw2d3d.structures import Found, Frame, KittiObjects

logger = logging.getLogger(__name__)


class KittiEvaluator(FrameEvaluator[KittiObjects]):
    """Writes a KITTI result file for each frame, and scores the frames if they have labels.

    Args:
        records: each a `Frame`, or a dict of `image_id`, `calibration`, the image's `height` and
            `width`, and, unless the split is unlabelled, `objects`.
        classes: the names that `pred_classes` index.
        output_dir: where the result files go.
    """

    def process(self, inputs: Sequence[dict[str, Any]], outputs: Sequence[dict[str, Any]]) -> None:
        for frame, output in zip(inputs, outputs):
            name, found = frame["image_id"], Found.of(output["instances"], self._classes)
            self._results[name] = kitti_results(found, self._frames[name])

    def evaluate(self) -> dict[str, float]:
        """What `evaluate_kitti` returns; nothing without labels or outside the main process."""
        from dw2d3d.evaluation.kitti import evaluate_kitti, format_kitti  # Numba is slow to import

        results = self._gather()
        if results is None:
            return {}

        self._output_dir.mkdir(parents=True, exist_ok=True)
        for name, objects in results.items():
            objects.write(self._output_dir / f"{name}.txt")
        labels = [x.labels.kitti for x in self._frames.values() if x.labels.kitti is not None]
        if not labels:
            return {}
        metrics = evaluate_kitti(labels, [results[name] for name in self._frames], self._classes)
        logger.info("KITTI results:\n%s", format_kitti(metrics))
        return metrics


def kitti_results(found: Found, frame: Frame) -> KittiObjects:
    """Those of the LiDAR-frame detections that the frame's camera sees."""
    assert frame.calibration
    # A diverging model's NaNs would make the result files unreadable.
    finite = np.isfinite(found.boxes).all(1) & np.isfinite(found.scores)
    boxes, scores = (values[finite].astype(float) for values in (found.boxes, found.scores))
    names = np.array(found.names, str)[finite].tolist()
    objects = KittiObjects.from_lidar_boxes(boxes, names, frame.calibration, frame.size, scores)
    return objects[(objects.boxes_2d[:, 2:] > objects.boxes_2d[:, :2]).all(1)]
