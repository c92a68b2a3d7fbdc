"""Our COCO figures against pycocotools', on random scenes with every kind of object."""

import copy

import numpy as np
import pytest
from detectron2.structures import BoxMode
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from dw2d3d.evaluation.coco import evaluate_coco
from dw2d3d.structures import Frame, Labels

CLASSES = ["a", "b", "never detected", "never there"]
HEIGHT, WIDTH = 240, 320
FIELDS = {"bbox": "bbox", "segm": "segmentation", "keypoints": "keypoints"}
BOX_FIGURES = "AP AP50 AP75 APs APm APl AR1 AR10 AR100 ARs ARm ARl"
KEYPOINT_FIGURES = "AP AP50 AP75 APm APl AR AR50 AR75 ARm ARl"


def outline(box):
    x, y, w, h = box
    return [[x, y, x + w, y + h / 4, x + w, y + h, x + w / 3, y + h]]


def runs(box):
    return mask.frPyObjects(outline(box), HEIGHT, WIDTH)[0]


def scenes(seed, joints=17):
    """Objects and detections as COCO's files hold them. Whole pixels and few scores make ties."""
    rng = np.random.default_rng(seed)
    objects, detections = [], []
    for image in range(1, 13):
        for _ in range(rng.integers(6) if image > 1 else 4):
            box = np.r_[rng.integers(150, size=2), rng.choice([0, 8, 20, 32, 50, 96, 140], 2)]
            label, is_crowd = int(rng.integers(3)), int(rng.random() < 0.15)
            points = box[:2] + rng.integers(box[2:] + 1, size=(joints, 2))
            seen = rng.integers(3, size=joints) * (rng.random() < 0.8)
            objects.append(
                {
                    "image_id": image,
                    "category_id": label,
                    "bbox": box.tolist(),
                    "area": float(box[2] * box[3] * rng.choice([0.7, 1])),
                    "iscrowd": is_crowd,
                    "segmentation": (runs if is_crowd else outline)(box.tolist()),
                    "keypoints": (np.c_[points, seen] * (seen[:, None] > 0)).ravel().tolist(),
                    "num_keypoints": int((seen > 0).sum()),
                }
            )
            for _ in range(rng.integers(5) if image > 1 else 70):  # more than a class may have
                guess = (box + rng.integers(-4, 5, 4) * rng.choice([0, 1, 1, 9])).clip(0).tolist()
                marks = np.c_[points + rng.normal(0, 2, points.shape), rng.random(joints)]
                encoded = runs(guess)
                detections.append(
                    {
                        "image_id": image if rng.random() < 0.9 else int(rng.integers(1, 15)),
                        "category_id": label % 2 if rng.random() < 0.9 else 3,
                        "score": rng.integers(20) / 20,
                        "bbox": guess,
                        "segmentation": {**encoded, "counts": encoded["counts"].decode()},
                        "keypoints": marks.ravel().tolist(),
                    }
                )
    return objects, detections


def to_frames(objects, **more):
    images = {image: [] for image in range(1, 15)}
    for entry in objects:
        centred = (np.reshape(entry["keypoints"], (-1, 3)) + np.r_[0.5, 0.5, 0]).ravel().tolist()
        annotation = {**entry, "category": CLASSES[entry["category_id"]], "keypoints": centred}
        annotation["bbox_mode"] = BoxMode.XYWH_ABS
        images[entry["image_id"]].append(annotation)
    return [
        Frame(image, size=(HEIGHT, WIDTH), labels=Labels.of_annotations(own, **more))
        for image, own in images.items()
    ]


def by_pycocotools(task, objects, detections, sigmas=()):
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image, "height": HEIGHT, "width": WIDTH} for image in range(1, 15)],
        "categories": [{"id": label} for label in range(len(CLASSES))],
        "annotations": [{**x, "id": n} for n, x in enumerate(copy.deepcopy(objects), 1)],
    }
    truth.createIndex()
    keys = ("image_id", "category_id", "score", FIELDS[task])
    found = (
        truth.loadRes([{key: d[key] for key in keys} for d in detections]) if detections else COCO()
    )
    scorer = COCOeval(truth, found, task)
    if sigmas:
        scorer.params.kpt_oks_sigmas = np.array(sigmas)
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    names = KEYPOINT_FIGURES if task == "keypoints" else BOX_FIGURES
    figures = dict(zip(names.split(), scorer.stats))
    for label, name in enumerate(CLASSES):
        by_iou = scorer.eval["precision"][:, :, label, 0, -1].mean(1)
        figures |= {
            f"{name}/AP": by_iou.mean(),
            f"{name}/AP50": by_iou[0],
            f"{name}/AP75": by_iou[5],
        }
    return {f"{task}/{key}": 100 * value for key, value in figures.items() if value >= 0}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("sigmas", [(), (0.05, 0.1, 0.2)])
@pytest.mark.parametrize("seed", range(4))
def test_boxes_masks_and_keypoints(seed, sigmas):
    objects, detections = scenes(seed, len(sigmas) or 17)
    expected = {}
    for task in FIELDS:
        expected |= by_pycocotools(task, objects, detections, sigmas)
        assert 0 < expected[f"{task}/AP"] < 100
    found = evaluate_coco(to_frames(objects), detections, CLASSES, sigmas)
    assert found == pytest.approx(expected, abs=1e-9)


def test_an_ignored_region_is_a_crowd_of_every_class():
    objects, detections = scenes(0)
    detections = [
        {key: d[key] for key in ("image_id", "category_id", "score", "bbox")} for d in detections
    ]
    frames = to_frames(objects, ignored_boxes=[[20, 30, 200, 180]])
    crowd = {"bbox": [20, 30, 180, 150], "area": 180 * 150, "iscrowd": 1}
    crowds = [{**crowd, "image_id": i, "category_id": k} for i in range(1, 15) for k in range(4)]
    expected = by_pycocotools("bbox", objects + crowds, detections)
    assert expected != by_pycocotools("bbox", objects, detections)
    assert evaluate_coco(frames, detections, CLASSES) == pytest.approx(expected, abs=1e-9)


def test_no_detections():
    objects, _ = scenes(0)
    assert evaluate_coco(to_frames(objects), [], CLASSES) == by_pycocotools("bbox", objects, [])
