"""KITTI's benchmark as a Detectron2 evaluator of LiDAR-frame detections."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from dw2d3d.evaluation.frame_evaluator import FrameEvaluator
from dw2d3d.structures import Found, Frame, KittiObjects

logger = logging.getLogger(__name__)


class KittiEvaluator(FrameEvaluator[KittiObjects]):
    """Writes a KITTI result file for each frame, and scores any labels with `evaluate_kitti`.

    Args:
        records: each a `Frame`, or a dict of `image_id`, `calibration`, the image's `height` and
            `width`, and, unless the split is unlabelled, `objects`.
        classes: the names that `pred_classes` index.
        output_dir: where the result files go.
    """

    def _result_of(self, instances: Any, frame: Frame) -> KittiObjects:
        return kitti_results(Found.of(instances, self._classes), frame)

    def _score(self, results: dict[Any, KittiObjects]) -> dict[str, float]:
        from dw2d3d.evaluation.kitti import evaluate_kitti, format_kitti  # Numba is slow to import

        for name, objects in results.items():
            objects.write(self._output_dir / f"{name}.txt")
        labels = [x.labels.kitti for x in self._frames.values() if x.labels.kitti is not None]
        if not labels:
            return {}
        metrics = evaluate_kitti(labels, list(results.values()), self._classes)
        logger.info("KITTI results:\n%s", format_kitti(metrics))
        return metrics


def kitti_results(found: Found, frame: Frame) -> KittiObjects:
    """Convert LiDAR-frame detections to KITTI's, and keep those that the frame's camera sees."""
    assert frame.calibration
    # A diverging model's NaNs would make the result files unreadable.
    finite = np.isfinite(found.boxes).all(1) & np.isfinite(found.scores)
    boxes, scores = (values[finite].astype(float) for values in (found.boxes, found.scores))
    names = np.array(found.names, str)[finite].tolist()
    objects = KittiObjects.from_lidar_boxes(boxes, names, frame.calibration, frame.size, scores)
    return objects[(objects.boxes_2d[:, 2:] > objects.boxes_2d[:, :2]).all(1)]
