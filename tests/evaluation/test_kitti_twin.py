"""The evaluator against a slow twin that redoes the matching at every threshold."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from shapely import Polygon, box

from dw2d3d.evaluation.kitti import evaluate_kitti
from dw2d3d.evaluation.kitti import overlaps as kitti_overlaps
from dw2d3d.structures import KittiObjects

LEVELS = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}
CLASSES = {"Car": (0.7, "Van"), "Pedestrian": (0.5, "Person_sitting"), "Cyclist": (0.5, None)}
NAMES = [*CLASSES, *CLASSES, "Van", "Person_sitting", "Truck", "DontCare"]


class Item(NamedTuple):
    name: str
    truncation: float
    occlusion: int
    alpha: float
    box_2d: tuple
    size: tuple
    location: tuple
    rotation_y: float
    score: float


def footprint(item):
    (_, w, length), (x, _, z) = item.size, item.location
    along = np.array([math.cos(item.rotation_y), -math.sin(item.rotation_y)]) * length / 2
    across = np.array([math.sin(item.rotation_y), math.cos(item.rotation_y)]) * w / 2
    corners = [along + across, along - across, -along - across, across - along]
    return Polygon(np.array([x, z]) + corners)


@cache
def overlap(metric, a, b):
    p, q = (box(*x.box_2d) if metric in ("2d", "cover") else footprint(x) for x in (a, b))
    shared, size_a, size_b = p.intersection(q).area, p.area, q.area
    if metric == "cover":
        return shared / size_a
    if metric == "3d":
        top = max(a.location[1] - a.size[0], b.location[1] - b.size[0])
        shared *= max(min(a.location[1], b.location[1]) - top, 0)
        size_a, size_b = size_a * a.size[0], size_b * b.size[0]
    return shared / (size_a + size_b - shared)


def twin(labels, results, name, level, metric):
    min_height, max_occlusion, max_truncation = LEVELS[level]
    limit, neighbour = CLASSES[name]

    def is_short(item):
        return item.box_2d[3] - item.box_2d[1] < min_height

    def is_valid(truth):
        return (
            truth.name == name
            and truth.box_2d[3] - truth.box_2d[1] > min_height
            and truth.occlusion <= max_occlusion
            and truth.truncation <= max_truncation
        )

    def play(preference, threshold=-math.inf):
        """The true positives as (truth, detection), and the number of false ones."""
        hits, false = [], 0
        for truths, found in zip(labels, results):
            free = [d for d in found if (d.name == name or is_short(d)) and d.score >= threshold]
            for truth in truths:
                if truth.name not in (name, neighbour):
                    continue
                if near := [d for d in free if overlap(metric, d, truth) > limit]:
                    ranks = [preference(d, truth) for d in near]
                    taken = near[ranks.index(max(ranks))]
                    free.remove(taken)
                    if is_valid(truth) and not is_short(taken):
                        hits.append((truth, taken))
            regions = [t for t in truths if t.name == "DontCare" and metric == "2d"]
            for d in free:
                false += not is_short(d) and all(overlap("cover", d, r) <= limit for r in regions)
        return hits, false

    @cache
    def point(threshold):
        hits, false = play(lambda d, t: 0 if is_short(d) else overlap(metric, d, t), threshold)
        similarity = sum((1 + math.cos(t.alpha - d.alpha)) / 2 for t, d in hits)
        total = max(len(hits) + false, 1)
        return {"hits": len(hits), metric: len(hits) / total, "aos": similarity / total}

    n = sum(is_valid(truth) for truths in labels for truth in truths)
    scores = sorted((d.score for _, d in play(lambda d, _: d.score)[0]), reverse=True)
    sampled, r = [], 0
    for i, score in enumerate(scores, 1):
        if i == len(scores) or (i + 1) / n - r >= r - i / n:
            sampled.append(point(score))
            r += 1 / 40
    steps, gains = [], []
    for score in sorted({d.score for found in results for d in found}, reverse=True):
        if gain := point(score)["hits"] - sum(gains):
            steps.append(point(score))
            gains.append(gain)

    figures = {f"{name}/{level}/objects": n}
    for key in ("2d", "aos") if metric == "2d" else (metric,):
        p = [max((x[key] for x in sampled[k:]), default=0) for k in range(41)]
        area = sum(gain * max(x[key] for x in steps[k:]) for k, gain in enumerate(gains))
        figures[f"{name}/{key}/{level}/AP11"] = 100 * sum(p[::4]) / 11
        figures[f"{name}/{key}/{level}/AP40"] = 100 * sum(p[1:]) / 40
        figures[f"{name}/{key}/{level}/APall"] = 100 * area / n
    return figures


def random_frame(rng):
    """Crowds, in which boxes compete. Scores tie, and so do 2D IoUs, on their whole pixels."""
    truths, detections = [], []
    for _ in range(rng.integers(4)):
        left, height = rng.integers(200), rng.choice([26, 41, 60, 60])
        x, z, heading = rng.uniform(-6, 6), rng.uniform(10, 20), rng.uniform(-3, 3)
        usual = rng.choice(NAMES[:3])
        for items, count in (truths, rng.integers(6)), (detections, rng.integers(7)):
            for _ in range(count):
                edges = np.array([left, 0, left + 30, height]) + rng.integers(-2, 3, 4)
                names = NAMES if items is truths else NAMES[:-1]
                item = Item(
                    name=usual if rng.random() < 0.65 else rng.choice(names),
                    truncation=rng.choice([0, 0, 0, 0, 0, 0.15, 0.3, 0.5, 0.6]),
                    occlusion=rng.choice([0, 0, 0, 0, 0, 1, 2, 3]),
                    alpha=rng.uniform(-3, 3),
                    box_2d=tuple(edges.astype(float)),
                    size=tuple(rng.normal((1.5, 1.6, 4), 0.1)),
                    location=tuple(rng.normal((x, 1.5, z), 0.12)),
                    rotation_y=rng.normal(heading, 0.08),
                    score=rng.integers(-10, 20) / 4,
                )
                items.append(item)
    return truths, detections


def to_objects(items):
    shapes = [(), (), (), (), (4,), (3,), (3,), (), ()]
    return KittiObjects(
        *(
            np.array([item[i] for item in items], dtype=float if i else str).reshape(-1, *shape)
            for i, shape in enumerate(shapes)
        )
    )


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_the_twin(seed, monkeypatch):
    monkeypatch.setattr(kitti_overlaps, "_PAIRS_AT_ONCE", 101)  # chunks end inside frames
    rng = np.random.default_rng(seed)
    labels, results = zip(*(random_frame(rng) for _ in range(80)))
    expected = {}
    for name in CLASSES:
        for level in LEVELS:
            for metric in ("2d", "bev", "3d"):
                expected |= twin(labels, results, name, level, metric)
    figures = evaluate_kitti([*map(to_objects, labels)], [*map(to_objects, results)])
    assert {key: x for key, x in figures.items() if "mean" not in key} == pytest.approx(expected)

    # The frames are neither trivial nor too few for thresholds to be skipped.
    assert all(0 < x < 100 for key, x in expected.items() if "APall" in key)
    assert expected["Car/hard/objects"] > 41
