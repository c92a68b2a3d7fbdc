"""KITTI's benchmark as a Detectron2 evaluator of LiDAR-frame detections."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.structures import Instances

from dw2d3d.evaluation.frame_evaluator import FrameEvaluator
from dw2d3d.evaluation.kitti import evaluate_kitti, format_kitti
from dw2d3d.structures import KittiObjects
from dw2d3d.structures.boxes3d import in_input_frame

logger = logging.getLogger(__name__)


class KittiEvaluator(FrameEvaluator[KittiObjects]):
    """Writes a KITTI result file for each frame, and scores the frames if they have labels.

    Args:
        records: for each frame, `image_id` (its name), `calibration`, the image's `height` and
            `width`, and, unless the split is unlabelled, `objects`.
        classes: the names that `pred_classes` index.
        output_dir: where the result files go.
    """

    def process(self, inputs: Sequence[dict[str, Any]], outputs: Sequence[dict[str, Any]]) -> None:
        for frame, output in zip(inputs, outputs):
            name = frame["image_id"]
            instances = in_input_frame(output["instances"], frame)
            self._results[name] = self._to_kitti(instances, self._records[name])

    def evaluate(self) -> dict[str, float]:
        """What `evaluate_kitti` returns; nothing without labels or outside the main process."""
        results = self._gather()
        if results is None:
            return {}

        self._output_dir.mkdir(parents=True, exist_ok=True)
        for name, objects in results.items():
            objects.write(self._output_dir / f"{name}.txt")
        if not any("objects" in record for record in self._records.values()):
            return {}
        labels = [record["objects"] for record in self._records.values()]
        metrics = evaluate_kitti(labels, [results[name] for name in self._records], self._classes)
        logger.info("KITTI results:\n%s", format_kitti(metrics))
        return metrics

    def _to_kitti(self, instances: Instances, record: dict[str, Any]) -> KittiObjects:
        boxes = instances.pred_boxes.tensor.detach().cpu().double().numpy()
        scores = instances.scores.detach().cpu().double().numpy()
        names = [self._classes[index] for index in instances.pred_classes.tolist()]
        return kitti_results(boxes, names, scores, record)


def kitti_results(
    boxes: np.ndarray, names: Sequence[str], scores: np.ndarray, record: dict[str, Any]
) -> KittiObjects:
    """Those of (N, 7) LiDAR-frame detections that the record's camera sees."""
    # A diverging model's NaNs would make the result files unreadable.
    finite = np.isfinite(boxes).all(1) & np.isfinite(scores)
    objects = KittiObjects.from_lidar_boxes(
        boxes[finite],
        np.array(names, str)[finite].tolist(),
        record["calibration"],
        (record["height"], record["width"]),
        scores[finite].astype(float),
    )
    return objects[(objects.boxes_2d[:, 2:] > objects.boxes_2d[:, :2]).all(1)]
