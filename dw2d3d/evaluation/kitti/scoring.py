"""KITTI's object benchmark: 2D, bird's-eye view (BEV), 3D and orientation (AOS)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from dw2d3d.evaluation.kitti.overlaps import Pool, overlapping_pairs
from dw2d3d.evaluation.kitti.precision import PrecisionCurve, State
from dw2d3d.structures.kitti_objects import CLASSES, DONT_CARE, LEVELS, KittiObjects, Level

# What KITTI's files hold in place of an unknown value.
_NO_ANGLE, _NO_LOCATION = -10, -1000

METRICS = ("2d", "bev", "3d", "aos")

_NEIGHBOURS = {"car": "van", "pedestrian": "person_sitting"}


def evaluate_kitti(
    labels: Sequence[KittiObjects],
    results: Sequence[KittiObjects],
    classes: Sequence[str] = CLASSES,
) -> dict[str, float]:
    """Score `results` against the `labels` of the same frames. Absent scores count as 1.

    Returns:
        Percentages such as `Car/3d/moderate/AP40` and `mean/aos/easy/APall`, and counts of valid
        objects such as `Car/moderate/objects`. A class has no AP at a level where it has no valid
        object, and is then no part of the mean. `bev` and `3d` are left out when there are only
        2D boxes, and `aos` when an angle is unknown.
    """
    if not labels or len(labels) != len(results):
        raise ValueError(
            "expected labels and results of the same frames, at least one; "
            f"found {len(labels)} and {len(results)}"
        )
    truths, detections = Pool.of(labels), Pool.of(results)
    regions = truths[truths.objects.names == DONT_CARE.lower()]
    detections = detections[detections.objects.names != DONT_CARE.lower()]
    metrics = _supported_metrics(truths.objects, classes)
    metrics &= _supported_metrics(detections.objects, classes)

    figures: dict[str, float] = {}
    by_class: dict[str, list[float]] = {}
    for name in dict.fromkeys(classes):
        for key, value in _score_class(truths, detections, regions, name.lower(), metrics):
            figures[f"{name}/{key}"] = value
            if not key.endswith("/objects"):
                by_class.setdefault(key, []).append(value)
    return figures | {f"mean/{key}": fmean(values) for key, values in by_class.items()}


def _supported_metrics(objects: KittiObjects, classes: Sequence[str]) -> set[str]:
    """The metrics whose fields are filled in. With no objects, that is all of them."""
    objects = objects[np.isin(objects.names, [name.lower() for name in classes])]
    metrics = set(METRICS)
    if (objects.alpha == _NO_ANGLE).any():
        metrics -= {"aos"}
    has_3d = (objects.sizes > 0).all(1) & (objects.locations != _NO_LOCATION).all(1)
    if len(objects) and not has_3d.any():
        metrics -= {"bev", "3d"}
    return metrics


def _score_class(
    truths: Pool, detections: Pool, regions: Pool, name: str, metrics: set[str]
) -> Iterator[tuple[str, float]]:
    """One class's figures, under keys that lack the class."""
    # The easy level ignores the most, so a box that is absent from it is absent from all.
    easy = LEVELS["easy"]
    truths = truths[_truth_states(truths.objects, name, easy) != State.ABSENT]
    detections = detections[_detection_states(detections.objects, name, easy) != State.ABSENT]
    scores = detections.objects.scores
    assert scores is not None

    threshold = iou_threshold(name)
    candidates = {
        metric: overlapping_pairs(detections, truths, metric, threshold)
        for metric in ("2d", "bev", "3d")
        if metric in metrics
    }
    in_region = np.zeros(len(scores), dtype=bool)
    in_region[overlapping_pairs(detections, regions, "cover", threshold).detections] = True

    for level_name, level in LEVELS.items():
        truth_states = _truth_states(truths.objects, name, level)
        detection_states = _detection_states(detections.objects, name, level)
        objects = int((truth_states == State.VALID).sum())
        yield f"{level_name}/objects", objects
        if not objects:
            continue
        for metric, pairs in candidates.items():
            excused = in_region & (metric == "2d")  # DontCare regions have no 3D box
            curve = PrecisionCurve(pairs, truth_states, detection_states, scores, excused)
            for kind, value in curve.averages().items():
                yield f"{metric}/{level_name}/{kind}", value
            if metric == "2d" and "aos" in metrics:
                rows, columns, _ = curve.matches.pairs
                errors = detections.objects.alpha[rows] - truths.objects.alpha[columns]
                for kind, value in curve.averages((1 + np.cos(errors)) / 2).items():
                    yield f"aos/{level_name}/{kind}", value


def iou_threshold(name: str) -> float:
    """The IoU that a match must exceed, in every metric."""
    return 0.7 if name.lower() == "car" else 0.5


def _truth_states(truths: KittiObjects, name: str, level: Level) -> np.ndarray:
    """(N,) the `State` of each ground-truth box. Names are in lower case."""
    own = truths.names == name
    related = own | (truths.names == _NEIGHBOURS.get(name, name))
    return np.select(
        [own & level.admits(truths), related], [State.VALID, State.IGNORED], State.ABSENT
    )


def _detection_states(detections: KittiObjects, name: str, level: Level) -> np.ndarray:
    """(N,) the `State` of each detection. Names are in lower case."""
    short = detections.heights_2d < level.min_height  # of any class, as in the devkit
    return np.select([short, detections.names == name], [State.IGNORED, State.VALID], State.ABSENT)
