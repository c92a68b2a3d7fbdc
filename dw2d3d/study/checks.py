"""Finding, before any run starts, the mistakes that a run would find only when its turn came."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances

from dw2d3d.config.values import Source, sources_of
from dw2d3d.data.dataset import Dataset
from dw2d3d.engine.overlap import check_overlap
from dw2d3d.engine.resolve import Purpose, resolve
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import build_detector, spec_of
from dw2d3d.structures import Boxes3D
from dw2d3d.study.definition import BASELINE
from dw2d3d.study.plan import Plan, blaming
from dw2d3d.study.runs import Run


def check_plan(plan: Plan) -> None:
    """That the classes, the settings by class, the model and the metric suit the data."""
    for detector, arms in plan.runs.items():
        metric = plan.study.detectors[detector].metric
        for arm, runs in arms.items():
            is_scored, is_done = arm == BASELINE and metric, all(run.finished for run in runs)
            if arm != BASELINE and is_done:
                continue
            cfg = runs[0].cfg()
            cfg.MODEL.DEVICE = "cpu"
            # A misspelt class in a study's settings is as much a fault as in an override.
            sources_of(cfg).update(dict.fromkeys(cfg.DATASETS.KEEP, Source.OVERRIDE))
            with blaming(detector, arm):
                cfg, _, _, testing = resolve(cfg, Purpose.TRAIN, load=plan.inputs.dataset)
                for name, dataset in testing.items():
                    _check_labels(name, dataset, cfg.DATASETS.CLASSES)
                if arm == BASELINE:  # all arms have its data
                    is_old = all(run.finished for each in arms.values() for run in each)
                    overlaps(plan, runs[0], allowed=is_old or cfg.DATASETS.ALLOW_OVERLAP)
                if not is_done:
                    build_detector(cfg)
                for name, dataset in testing.items() if is_scored else ():
                    _check_metric(str(metric), _metrics_of(cfg, dataset), name)


def overlaps(plan: Plan, run: Run, *, allowed: bool) -> list[str]:
    """As `check_overlap`, with the frames of the run that it starts from."""

    def datasets(owner: Run, key: str) -> dict[str, Dataset]:
        return {name: plan.inputs.dataset(owner.cfg(), name) for name in owner.config[key]}

    testing, owners = datasets(run, "DATASETS.TEST"), filter(None, (run, run.start_from))
    return [
        remark
        for owner in owners
        for remark in check_overlap(datasets(owner, "DATASETS.TRAIN"), testing, allowed=allowed)
    ]


def _check_labels(name: str, dataset: Dataset, classes: Sequence[str]) -> None:
    if not dataset.labelled or dataset.labelled_classes().isdisjoint(classes):
        raise UserError(
            f"the test set {name} has no labels of {', '.join(classes)}, so it gives no scores to "
            "compare"
        )


def _check_metric(metric: str, known: list[str], dataset: str) -> None:
    if re.sub("^(segm|keypoints)/", "bbox/", metric) not in known:  # no detection has a mask
        nearest = ", ".join(get_close_matches(metric, known, n=5, cutoff=0))
        raise UserError(f"{dataset} gives no metric {metric}. The nearest are {nearest}.")


def _metrics_of(cfg: CfgNode, dataset: Dataset) -> list[str]:
    """The keys of its evaluator, which is asked to score no detections at all."""
    boxes = (
        Boxes3D(torch.zeros(0, 7))
        if spec_of(cfg).pipeline.sensors.is_3d
        else Boxes(torch.zeros(0, 4))
    )
    fields = {"pred_boxes": boxes, "scores": torch.zeros(0), "pred_classes": torch.zeros(0).long()}
    with tempfile.TemporaryDirectory() as folder:
        evaluator = dataset.evaluator(dataset, cfg, Path(folder))
        evaluator.reset()
        nothing = {"instances": Instances((0, 0), **fields)}
        evaluator.process(
            [{"image_id": x.name} for x in dataset.frames], [nothing] * len(dataset.frames)
        )
        return list(evaluator.evaluate())
