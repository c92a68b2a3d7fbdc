"""Jobs of a chosen size on generated input. Each function makes the input, and returns the job."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.boxes import detections, objects, predictions
from dw2d3d import ops
from dw2d3d.evaluation.kitti import evaluate_kitti
from dw2d3d.structures import Frame, KittiObjects, Labels
from dw2d3d.structures.kitti_objects import CLASSES

Job = Callable[[], object]
Entry = dict[str, Any]

_OBJECTS = 7  # in a frame: about the mean of KITTI and of COCO
_COCO_CLASSES = [str(label) for label in range(80)]
_INDOOR_CLASSES = [str(label) for label in range(10)]


def paired_iou(pairs: int) -> Job:
    return partial(ops.paired_iou_3d, *detections(pairs))


def pairwise_iou(rows: int, columns: int) -> Job:
    return partial(ops.pairwise_iou_3d, objects(rows), objects(columns))


def nms(boxes: int, per_object: int) -> Job:
    """The scene grows with its objects, 250 to KITTI's range."""
    found = detections(boxes, per_object, area=boxes / per_object / 250)[0]
    return partial(ops.rotated_nms, found, torch.rand(boxes), 0.7)


def kitti(frames: int, per_frame: int) -> Job:
    labels, results = [], []
    for _ in range(frames):
        truth, found, own = _frame(per_frame)
        names = np.array(CLASSES)[torch.randint(len(CLASSES), (_OBJECTS,)).numpy()]
        labels.append(_kitti_objects(truth, names, None))
        results.append(_kitti_objects(found, names[own], torch.rand(per_frame).double().numpy()))
    return partial(evaluate_kitti, labels, results)


def indoor(frames: int, per_frame: int) -> Job:
    from dw2d3d.evaluation.indoor import evaluate_indoor
    from dw2d3d.evaluation.ranking import DetectionArrays

    scenes, results = [], []
    for number in range(frames):
        truth, found, _ = _frame(per_frame)
        labels = torch.randint(len(_INDOOR_CLASSES), (_OBJECTS + per_frame,)).numpy()
        names = np.array(_INDOOR_CLASSES)[labels[:_OBJECTS]]
        scenes.append(Frame(number, labels=Labels(names, truth)))
        results.append(DetectionArrays(found, torch.rand(per_frame).numpy(), labels[_OBJECTS:]))
    return partial(evaluate_indoor, scenes, results, _INDOOR_CLASSES)


def coco(images: int, per_image: int) -> Job:
    from detectron2.structures import BoxMode

    from dw2d3d.evaluation.coco import evaluate_coco

    listed, truth, found = _coco_entries(images, per_image)
    dicts = [{**image, "image_id": image["id"], "annotations": []} for image in listed]
    for entry in truth:
        more = {"category": _COCO_CLASSES[entry["category_id"]], "bbox_mode": BoxMode.XYWH_ABS}
        dicts[entry["image_id"]]["annotations"].append(entry | more)
    return partial(evaluate_coco, list(map(Frame.of, dicts)), found, _COCO_CLASSES)


def coco_by_pycocotools(images: int, per_image: int) -> Job:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    listed, truth, found = _coco_entries(images, per_image)
    categories = [{"id": label} for label in range(len(_COCO_CLASSES))]

    def job() -> object:
        dataset = COCO()
        dataset.dataset = {
            "info": {},
            "images": listed,
            "annotations": truth,
            "categories": categories,
        }
        dataset.createIndex()
        scorer = COCOeval(dataset, dataset.loadRes(found), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
        return scorer.stats

    return job


def _frame(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(M, 7) objects, (count, 7) predictions, and (count,) the object of each."""
    truth, own = objects(_OBJECTS), torch.randint(_OBJECTS, (count,))
    return truth.numpy(), predictions(truth[own], 0.05).numpy(), own.numpy()


def _kitti_objects(boxes: np.ndarray, names: np.ndarray, scores: np.ndarray | None) -> KittiObjects:
    """The 2D boxes are only a magnified view from above, which serves for timing."""
    boxes, zeros = boxes.astype(float), np.zeros(len(boxes))
    boxes_2d = 30 * np.c_[boxes[:, :2], boxes[:, :2] + boxes[:, 3:5]]
    sizes, locations, yaws = boxes[:, [5, 4, 3]], boxes[:, [1, 2, 0]], boxes[:, 6]
    return KittiObjects(names, zeros, zeros, yaws, boxes_2d, sizes, locations, yaws, scores)


def _coco_entries(images: int, per_image: int) -> tuple[list[Entry], list[Entry], list[Entry]]:
    """Images, objects and detections. Each detection is near an object; half have its class."""
    rng = np.random.default_rng(0)
    truth: list[Entry] = []
    found: list[Entry] = []
    for image in range(images):
        boxes = np.c_[rng.uniform(0, 300, (_OBJECTS, 2)), 10 * 30 ** rng.random((_OBJECTS, 2))]
        labels = rng.integers(len(_COCO_CLASSES), size=_OBJECTS)
        for box, label in zip(boxes.tolist(), labels.tolist()):
            entry = {"image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3]}
            truth.append({**entry, "id": len(truth) + 1, "iscrowd": int(rng.random() < 0.01)})
        own = rng.integers(_OBJECTS, size=per_image)
        guesses = boxes[own] + np.tile(boxes[own, 2:], 2) * rng.normal(0, 0.1, (per_image, 4))
        others = rng.integers(len(_COCO_CLASSES), size=per_image)
        classes = np.where(rng.random(per_image) < 0.5, labels[own], others)
        found += [
            {"image_id": image, "category_id": label, "bbox": box, "score": rng.random()}
            for box, label in zip(guesses.tolist(), classes.tolist())
        ]
    return [{"id": image, "height": 600, "width": 600} for image in range(images)], truth, found
