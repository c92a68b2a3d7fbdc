"""A data set, and the `Format` that reads it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator

from dw2d3d.errors import UserError
from dw2d3d.evaluation.coco import CocoEvaluator
from dw2d3d.evaluation.indoor import IndoorEvaluator
from dw2d3d.structures import Found, Frame, Sensors
from dw2d3d.structures.text import plain_name


class Request(NamedTuple):
    """What FORMAT:PATH[:SPLIT] asks a reader for."""

    path: Path
    split: str | None = None
    sensors: Sensors = Sensors.IMAGE  # those that the detector reads
    columns: int = 0  # INPUT.LIDAR.COLUMNS


def plain_evaluator(kind: type, dataset: Dataset, cfg: CfgNode, folder: Path) -> DatasetEvaluator:
    """Build a `FrameEvaluator` that has no settings. With its `kind` bound, it suits a `Format`."""
    return kind(dataset.frames, cfg.DATASETS.CLASSES, folder)


def coco_evaluator(dataset: Dataset, cfg: CfgNode, folder: Path) -> DatasetEvaluator:
    classes, sigmas = cfg.DATASETS.CLASSES, cfg.TEST.KEYPOINT_OKS_SIGMAS
    return CocoEvaluator(dataset.frames, classes, dataset.class_ids, folder, sigmas)


def all_point_evaluator(dataset: Dataset, cfg: CfgNode, folder: Path) -> DatasetEvaluator:
    classes, thresholds = cfg.DATASETS.CLASSES, cfg.TEST.IOU_THRESHOLDS
    return IndoorEvaluator(dataset.frames, classes, folder, thresholds, saves_all=True)


class Dataset(NamedTuple):
    frames: list[Frame]
    classes: Sequence[str]  # those to detect, unless DATASETS.CLASSES says otherwise
    class_ids: Mapping[str, int]  # every class that it may hold, and its id in result files
    labelled: bool = True
    evaluator: Evaluator = coco_evaluator  # which `load_dataset` takes from the format

    @classmethod
    def of(cls, frames: list[Frame], *, labelled: bool = True, first_id: int = 0) -> Dataset:
        """Make a data set whose classes are those that the labels name, sorted."""
        sources: dict[str, object] = {}
        for frame in frames:
            for name in frame.labels.names.tolist():
                sources.setdefault(name, frame.labels.file or frame.file)
        classes = sorted(distinct_classes(sources))
        return cls(frames, classes, {name: n for n, name in enumerate(classes, first_id)}, labelled)

    def labelled_classes(self) -> set[str]:
        return {name for frame in self.frames for name in frame.labels.names.tolist()}


Datasets = Mapping[str, Dataset]  # by their names in the config
Evaluator = Callable[[Dataset, CfgNode, Path], DatasetEvaluator]  # which writes into that folder


class Writer(NamedTuple):
    """How `predict` saves one frame's detections in a format."""

    suffix: str
    write: Callable[[Frame, Found, Path], None]
    beginning: bytes  # a pattern for the start of its files. `--overwrite` replaces no others


@dataclass(frozen=True)
class Format:
    """A way to store a data set, which FORMAT:PATH[:SPLIT] names once it is registered.

    Attributes:
        sensors: all that it offers.
        layout: its folders and files, to show to a user when one is missing.
        splits: those that have catalog names, NAME_SPLIT, under $DETECTRON2_DATASETS.
    """

    name: str
    sensors: Sensors
    read: Callable[[Request], Dataset]
    layout: str = ""
    evaluator_2d: Evaluator = coco_evaluator
    evaluator_3d: Evaluator = all_point_evaluator
    writer: Writer | None = None
    splits: Sequence[str] = ()


FORMATS: dict[str, Format] = {}


def register_format(new: Format) -> None:
    if FORMATS.setdefault(new.name, new) is not new:
        raise UserError(f"there is a format {new.name!r} already")


def frames_of(datasets: Datasets) -> list[Frame]:
    return [frame for dataset in datasets.values() for frame in dataset.frames]


def spread_sample(frames: Sequence[Frame], most: int) -> list[Frame]:
    """Choose up to `most` frames, evenly spaced through the data set."""
    return [frames[i] for i in np.linspace(0, len(frames) - 1, min(most, len(frames)), dtype=int)]


def distinct_classes(sources: Mapping[str, object]) -> list[str]:
    """Given a file that names each class, list the classes. Two spellings of one are an error."""
    spellings: dict[str, str] = {}
    for name, source in sources.items():
        if (other := spellings.setdefault(plain_name(name), name)) != name:
            raise UserError(
                f"{source} has a class {name!r}, which {sources[other]} spells {other!r}. "
                "Use one spelling."
            )
    return list(sources)
