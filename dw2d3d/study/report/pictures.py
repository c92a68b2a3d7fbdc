"""Two arms' detections side by side, on frames where they differ."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image

from dw2d3d.data.transforms.origin import range_in
from dw2d3d.engine.run import load_detector
from dw2d3d.modeling.build import spec_of
from dw2d3d.ops import paired_iou_2d, pairwise_iou_3d
from dw2d3d.structures import Found, Frame, Labels, Sensors
from dw2d3d.study.runs import Run
from dw2d3d.viz.frames import draw_frame

FRAMES, LEAST_IOU = 32, 0.5
_EACH_WAY = 2


class Pair(NamedTuple):
    frame: str
    objects: int
    found: list[int]  # by the baseline, and by the arm
    views: list[list[Image.Image]]  # likewise


class Gallery(NamedTuple):
    frames: int
    better: int  # frames in which the arm finds more objects
    worse: int
    pairs: list[Pair]


@torch.no_grad()
def sample_detections(cfg: CfgNode, folder: Path) -> list[dict[str, Any]]:
    """Detect in a sample of the first test set, keeping as many boxes as a frame has objects.

    A threshold on the score would favour whichever arm is the more confident.
    """
    (cfg, _, _, testing), model = load_detector(cfg, str(folder / "model_final.pth"))
    spec, frames, samples = spec_of(cfg), testing[cfg.DATASETS.TEST[0]].frames, []
    pipeline = spec.pipeline(cfg)
    for index in np.linspace(0, len(frames) - 1, min(FRAMES, len(frames)), dtype=int).tolist():
        instances = spec.detect(model, [pipeline.test_input(frames[index])])[0]["instances"]
        count = len(frames[index].labels.of_classes(cfg.DATASETS.CLASSES).names)
        best = instances.scores.argsort(descending=True, stable=True)[:count]
        found = Found.of(instances[best], cfg.DATASETS.CLASSES)
        boxes, scores = (x.astype(float).round(3).tolist() for x in (found.boxes, found.scores))
        samples.append({"index": index, "boxes": boxes, "names": found.names, "scores": scores})
        if Sensors.LIDAR in spec.pipeline.sensors:  # so that its picture shows where the scan is
            samples[-1]["point_range"] = range_in(frames[index], cfg)
    return samples


def gallery(baseline: Run, arm: Run, test_frames: Sequence[Frame]) -> Gallery:
    """Draw the frames that favour the arm most and, so as not to flatter it, the baseline most."""
    outcome, frames = baseline.outcome(), []
    for samples in zip(outcome["detections"], arm.outcome()["detections"]):
        frame = test_frames[samples[0]["index"]]
        truth = frame.labels.of_classes(outcome["classes"])
        both = [_found(sample, truth.boxes.shape[1]) for sample in samples]
        place = samples[0].get("point_range", outcome["point_range"])
        frames.append((frame, place, truth.boxes, both, [_count_found(x, truth) for x in both]))
    leads = np.array([counts[1] - counts[0] for *_, counts in frames])
    order = np.argsort(-leads, kind="stable")
    better, worse = order[leads[order] > 0], order[leads[order] < 0][::-1]
    pairs = []
    for index in [*better[:_EACH_WAY], *worse[:_EACH_WAY]] or order[:1]:
        frame, place, truth, both, counts = frames[index]
        views = [[*draw_frame(frame, f, truth, place).values()] for f in both]
        pairs.append(Pair(str(frame.name), len(truth), counts, views))
    return Gallery(len(frames), len(better), len(worse), pairs)


def _found(sample: dict[str, Any], columns: int) -> Found:
    boxes = np.reshape(sample["boxes"], (-1, columns))
    return Found(boxes, sample["names"], np.array(sample["scores"]))


def _count_found(found: Found, truth: Labels) -> int:
    """Count the ground-truth objects that a detection of their class overlaps by LEAST_IOU."""
    a, b = (torch.tensor(each, dtype=torch.float64) for each in (found.boxes, truth.boxes))
    ious = paired_iou_2d(a[:, None], b) if b.shape[1] == 4 else pairwise_iou_3d(a, b)
    same_class = np.array(found.names, dtype=str)[:, None] == truth.names
    return int(((ious.numpy() >= LEAST_IOU) & same_class).any(0).sum())
