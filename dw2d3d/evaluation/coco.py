"""COCO's metrics, for any image records."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.evaluation.coco_evaluation import instances_to_coco_json
from detectron2.structures import BoxMode
from detectron2.utils import comm
from hotcoco import COCO, COCOeval
from tabulate import tabulate

logger = logging.getLogger(__name__)

Entry = dict[str, Any]

COCO_DETECTIONS, _COCO_PEOPLE = 100, 20  # the most that its protocol scores: boxes, and skeletons

_FIELDS = {"bbox": "bbox", "segm": "segmentation", "keypoints": "keypoints"}
_COCO_KEYPOINTS = 17  # of a person, whose sigmas are the default


class CocoEvaluator(DatasetEvaluator):
    """Scores a model on image records, and writes its detections in COCO's result format.

    Args:
        classes: the model's. Objects count by name, and those of other classes not at all.
        class_ids: the data set's own id of each class, for the result file.
    """

    def __init__(
        self,
        records: Sequence[Entry],
        classes: Sequence[str],
        class_ids: Mapping[str, int],
        output_dir: Path,
        keypoint_sigmas: Sequence[float] = (),
    ) -> None:
        self.records, self.classes, self.class_ids = records, classes, class_ids
        self.output_dir, self.keypoint_sigmas = output_dir, keypoint_sigmas
        self.reset()

    def reset(self) -> None:
        self._detections: list[Entry] = []

    def process(self, inputs: list[Entry], outputs: list[Entry]) -> None:
        for image, output in zip(inputs, outputs):
            instances = output["instances"].to("cpu")
            self._detections += instances_to_coco_json(instances, image["image_id"])

    def evaluate(self) -> dict[str, float]:
        gathered = comm.gather(self._detections)
        if not comm.is_main_process():
            return {}
        detections = [detection for part in gathered for detection in part]
        ids = [self.class_ids.get(name) for name in self.classes]
        listed = [{**d, "category_id": ids[d["category_id"]]} for d in detections]
        self.output_dir.mkdir(parents=True, exist_ok=True)
        text = json.dumps([d for d in listed if d["category_id"] is not None])
        (self.output_dir / "coco_instances_results.json").write_text(text)

        metrics = evaluate_coco(self.records, detections, self.classes, self.keypoint_sigmas)
        rows = [(key, value) for key, value in metrics.items() if key.count("/") == 1]
        if rows:
            logger.info("COCO metrics, in percent:\n%s", tabulate(rows, floatfmt=".2f"))
        return metrics


def evaluate_coco(
    records: Sequence[Entry],
    detections: Sequence[Entry],
    classes: Sequence[str],
    keypoint_sigmas: Sequence[float] = (),
) -> dict[str, float]:
    """Percentages such as "bbox/AP50" and "bbox/CLASS/AP", less those that no object defines.

    `detections` are in COCO's result format, with positions in `classes` as category ids.
    """
    # Ties between scores are broken by image id, which must be a number.
    records = sorted(records, key=lambda r: (isinstance(r["image_id"], str), r["image_id"]))
    numbers = {record["image_id"]: number for number, record in enumerate(records, 1)}
    labels = {name: label for label, name in enumerate(classes)}
    objects = [entry for r in records for entry in _objects(r, numbers[r["image_id"]], labels)]
    if not objects:
        return {}
    images = [
        {"id": numbers[r["image_id"]], "height": r["height"], "width": r["width"]} for r in records
    ]
    truth = COCO(
        {
            "images": images,
            "categories": [{"id": label, "name": name} for label, name in enumerate(classes)],
            "annotations": [{**entry, "id": number} for number, entry in enumerate(objects, 1)],
        }
    )
    # A diverging model's NaN scores have no rank.
    detections = [d for d in detections if not math.isnan(d["score"])]
    metrics: dict[str, float] = {}
    for task, field in _FIELDS.items():
        if task != "bbox" and not (detections and field in detections[0]):
            continue
        if lacking := [entry["image_id"] for entry in objects if field not in entry]:
            image = records[lacking[0] - 1]["image_id"]
            logger.warning("No %s figures: an object of image %s has no %s", task, image, field)
            continue
        if task == "keypoints" and not _sigmas_fit(keypoint_sigmas, [*objects, *detections]):
            logger.warning("No keypoints figures: each needs a sigma in TEST.KEYPOINT_OKS_SIGMAS")
            continue
        # With this task's field alone, it is that field which gives a detection its area.
        found = truth.load_res(
            [
                {
                    "image_id": numbers[d["image_id"]],
                    "category_id": d["category_id"],
                    "score": d["score"],
                    field: d[field],
                }
                for d in detections
            ]
        )
        usual = _COCO_PEOPLE if task == "keypoints" else COCO_DETECTIONS
        limit = detection_limit(records, classes, usual)
        figures = _figures(COCOeval(truth, found, task), classes, keypoint_sigmas, limit)
        metrics.update({f"{task}/{k}": 100 * float(v) for k, v in figures.items() if v >= 0})
    return metrics


def detection_limit(
    records: Sequence[Entry], classes: Collection[str], usual: int = COCO_DETECTIONS
) -> int:
    """COCO's, unless an image has more objects than that, as none of COCO's has: then twice it."""
    known = set(classes)
    most = max(
        sum(a["category"] in known and not a.get("iscrowd") for a in record["annotations"])
        for record in records
    )
    return usual if most <= usual else 2 * most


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


def _objects(record: Entry, image: int, labels: Mapping[str, int]) -> list[Entry]:
    annotations = [a for a in record["annotations"] if a["category"] in labels]
    annotations += [
        {"category": name, "bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "iscrowd": 1}
        for box in record.get("ignored_boxes", [])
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
