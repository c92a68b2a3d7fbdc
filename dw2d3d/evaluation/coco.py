"""COCO's metrics, for any frames with 2D boxes."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.evaluation.coco_evaluation import instances_to_coco_json
from detectron2.structures import BoxMode
from hotcoco import COCO, COCOeval
from tabulate import tabulate

from dw2d3d.evaluation.frame_evaluator import FrameEvaluator
from dw2d3d.structures import Frame, Labels

logger = logging.getLogger(__name__)

Entry = dict[str, Any]

COCO_DETECTIONS, _COCO_PEOPLE = 100, 20  # the most that its protocol scores: boxes, and skeletons

_FIELDS = {"bbox": "bbox", "segm": "segmentation", "keypoints": "keypoints"}
_COCO_KEYPOINTS = 17  # of a person, whose sigmas are the default


class CocoEvaluator(FrameEvaluator[list[Entry]]):
    """Scores a model on images, and writes its detections in COCO's result format.

    Args:
        classes: the model's. Objects count by name, and those of other classes not at all.
        class_ids: the data set's own id of each class, for the result file.
    """

    def __init__(
        self,
        frames: Sequence[Frame],
        classes: Sequence[str],
        class_ids: Mapping[str, int],
        output_dir: Path,
        keypoint_sigmas: Sequence[float] = (),
    ) -> None:
        super().__init__(frames, classes, output_dir)
        self._ids, self._sigmas = [class_ids.get(name) for name in classes], keypoint_sigmas

    def _result_of(self, instances: Any, frame: Frame) -> list[Entry]:
        return instances_to_coco_json(instances.to("cpu"), frame.name)

    def _score(self, results: dict[Any, list[Entry]]) -> dict[str, float]:
        detections = [detection for own in results.values() for detection in own]
        listed = [{**d, "category_id": self._ids[d["category_id"]]} for d in detections]
        text = json.dumps([d for d in listed if d["category_id"] is not None])
        (self._output_dir / "coco_instances_results.json").write_text(text)

        frames = list(self._frames.values())
        metrics = evaluate_coco(frames, detections, self._classes, self._sigmas)
        rows = [(key, value) for key, value in metrics.items() if key.count("/") == 1]
        if rows:
            logger.info("COCO metrics, in percent:\n%s", tabulate(rows, floatfmt=".2f"))
        return metrics


def evaluate_coco(
    frames: Sequence[Frame],
    detections: Sequence[Entry],
    classes: Sequence[str],
    keypoint_sigmas: Sequence[float] = (),
) -> dict[str, float]:
    """Percentages such as "bbox/AP50" and "bbox/CLASS/AP", less those that no object defines.

    `detections` are in COCO's result format, with positions in `classes` as category ids.
    """
    # Ties between scores are broken by image id, which must be a number.
    frames = sorted(frames, key=lambda frame: (isinstance(frame.name, str), frame.name))
    numbers = {frame.name: number for number, frame in enumerate(frames, 1)}
    labels = {name: label for label, name in enumerate(classes)}
    objects = [entry for x in frames for entry in _objects(x.labels, numbers[x.name], labels)]
    if not objects:
        return {}
    images = [{"id": numbers[x.name], "height": x.size[0], "width": x.size[1]} for x in frames]
    categories = [{"id": label, "name": name} for label, name in enumerate(classes)]
    annotations = [{**entry, "id": number} for number, entry in enumerate(objects, 1)]
    truth = COCO({"images": images, "categories": categories, "annotations": annotations})
    # A diverging model's NaN scores have no rank.
    detections = [d for d in detections if not math.isnan(d["score"])]
    detections = [{**d, "image_id": numbers[d["image_id"]]} for d in detections]
    metrics: dict[str, float] = {}
    most = max(frame.labels.count(classes) for frame in frames)
    for task, field in _FIELDS.items():
        if task != "bbox" and not (detections and field in detections[0]):
            continue
        if lacking := [entry["image_id"] for entry in objects if field not in entry]:
            image = frames[lacking[0] - 1].name
            logger.warning("No %s figures: an object of image %s has no %s", task, image, field)
            continue
        if task == "keypoints" and not _sigmas_fit(keypoint_sigmas, [*objects, *detections]):
            logger.warning("No keypoints figures: each needs a sigma in TEST.KEYPOINT_OKS_SIGMAS")
            continue
        # With this task's field alone, it is that field which gives a detection its area.
        keys = ("image_id", "category_id", "score", field)
        found = truth.load_res([{key: d[key] for key in keys} for d in detections])
        usual = _COCO_PEOPLE if task == "keypoints" else COCO_DETECTIONS
        # No image of COCO has more objects than its protocol scores.
        limit = usual if most <= usual else 2 * most
        figures = _figures(COCOeval(truth, found, task), classes, keypoint_sigmas, limit)
        metrics.update({f"{task}/{k}": 100 * float(v) for k, v in figures.items() if v >= 0})
    return metrics


def _sigmas_fit(sigmas: Sequence[float], entries: Sequence[Entry]) -> bool:
    """Whether there is one for each keypoint. hotcoco does not check."""
    return all(len(x["keypoints"]) == 3 * (len(sigmas) or _COCO_KEYPOINTS) for x in entries)


def _figures(
    scorer: COCOeval, classes: Sequence[str], keypoint_sigmas: Sequence[float], limit: int
) -> dict[str, float]:
    """One task's figures as fractions; −1 for those that no object defines."""
    of_boxes = scorer.params.iou_type != "keypoints"
    limits = sorted({1, 10, COCO_DETECTIONS, limit}) if of_boxes else [limit]
    scorer.params.max_dets = limits
    if keypoint_sigmas:
        scorer.params.kpt_oks_sigmas = list(keypoint_sigmas)
    scorer.evaluate()
    scorer.accumulate()
    tables = scorer.eval
    assert tables is not None
    # Each is (IoUs, classes, sizes, limits). The first size is "all", and IoU 0.75 is the sixth.
    precision, recall = tables["precision"].mean(1), tables["recall"]
    levels = {"": slice(None), "50": 0, "75": 5}
    sizes = list(enumerate("sml" if of_boxes else "ml", 1))
    parts = {f"AP{name}": precision[level, :, 0, -1] for name, level in levels.items()}
    parts.update({f"AP{name}": precision[..., size, -1] for size, name in sizes})
    if of_boxes:
        parts.update({f"AR{most}": recall[..., 0, i] for i, most in enumerate(limits)})
    else:
        parts.update({f"AR{name}": recall[level, :, 0, -1] for name, level in levels.items()})
    parts.update({f"AR{name}": recall[..., size, -1] for size, name in sizes})
    for label, kind in enumerate(classes):
        parts.update({f"{kind}/AP{x}": precision[i, label, 0, -1] for x, i in levels.items()})
    return {name: x[x >= 0].mean() if (x >= 0).any() else -1 for name, x in parts.items()}


def _objects(truth: Labels, image: int, labels: Mapping[str, int]) -> list[Entry]:
    annotations = [a for a in truth.as_annotations() if a["category"] in labels]
    annotations += [
        {"category": name, "bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "iscrowd": 1}
        for box in truth.ignored_boxes or []
        for name in labels
    ]
    entries = []
    for annotation in annotations:
        box = annotation["bbox"]
        box = list(BoxMode.convert(list(box), annotation["bbox_mode"], BoxMode.XYWH_ABS))
        entry: Entry = {"image_id": image, "category_id": labels[annotation["category"]]}
        entry.update(bbox=box, area=annotation.get("area", box[2] * box[3]))
        entry["iscrowd"] = annotation.get("iscrowd", 0)
        if annotation.get("segmentation"):
            entry["segmentation"] = annotation["segmentation"]
        if "keypoints" in annotation:
            keypoints = np.reshape(annotation["keypoints"], (-1, 3)) - (0.5, 0.5, 0)
            entry["keypoints"] = keypoints.ravel().tolist()
            entry["num_keypoints"] = int((keypoints[:, 2] > 0).sum())
        entries.append(entry)
    return entries
