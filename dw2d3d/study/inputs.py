"""Digests of what a config only names, so that a change to it makes another run.

Stored plans hold them: a digest that is worked out in another way needs a new format.
"""

from __future__ import annotations

import ast
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode

from dw2d3d.config.values import flatten
from dw2d3d.core import definitions_of
from dw2d3d.core.registry import factors_of
from dw2d3d.data.dataset import Dataset
from dw2d3d.data.io.digests import file_digests
from dw2d3d.modeling.build import spec_of
from dw2d3d.structures import Frame, Sensors
from dw2d3d.study.code import ANY_WEIGHTING, ImportedCode, weighting_code


class Digests(NamedTuple):
    inputs: dict[str, Any]  # as plan.json holds them
    edited: float  # when the files behind "files" and "imports" were last written


class _Data(NamedTuple):
    dataset: Dataset
    labels: str
    files: str
    edited: float


class Inputs:
    """Works out the digests of a study's runs, reading each data set only once."""

    def __init__(self, imports: Sequence[str]) -> None:
        self._datasets: dict[tuple[Any, ...], _Data] = {}
        self._code = ImportedCode(imports)

    def dataset(self, cfg: CfgNode, name: str) -> Dataset:
        return self._read(cfg, name).dataset

    def data_digests(self, cfg: CfgNode) -> Digests:
        data = [self._read(cfg, name) for name in (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST)]
        inputs = {"data": [x.labels for x in data], "files": [x.files for x in data]}
        return Digests(inputs, max((x.edited for x in data), default=0))

    def digests(self, cfg: CfgNode) -> Digests:
        inputs, edited = self.data_digests(cfg)
        for digest in file_digests([str(Path(cfg.MODEL.WEIGHTS).expanduser())]).values():
            inputs["weights"] = digest
        name = cfg.MODEL.DW.WEIGHTING
        if own := [weighting_code(each, name) for each in definitions_of(name)]:
            inputs["code"] = _digest(own)
        texts = {
            statement: ast.unparse(statement) for statement in self._code.behind(_names_in(cfg))
        }
        others = {s: text for s, text in texts.items() if not any(text in each for each in own)}
        if others:
            inputs["imports"] = _digest(others.values())
        modules = {self._code.files[s] for s in others if not hasattr(s, "names")}  # not imports
        return Digests(inputs, max([edited, *(module.stat().st_mtime for module in modules)]))

    def _read(self, cfg: CfgNode, name: str) -> _Data:
        pipeline = spec_of(cfg).pipeline
        key = (name, pipeline.sensors, cfg.INPUT.LIDAR.COLUMNS)
        if key not in self._datasets:
            dataset = pipeline(cfg).load(name)
            names = [str(file) for frame in dataset.frames for file in _files(frame)]
            files = file_digests(names)
            self._datasets[key] = _Data(
                dataset,
                labels=_digest(_labels(dataset, pipeline.sensors)),
                files=_digest(files.get(name, name * ("://" in name)) for name in names),
                edited=max((Path(file).stat().st_mtime for file in files), default=0),
            )
        return self._datasets[key]


def _files(frame: Frame) -> list[str | Path]:
    return [file for file in (frame.image, frame.scan, frame.plane) if file]


def _labels(dataset: Dataset, sensors: Sensors) -> Iterator[Any]:
    """Yield the classes, then each frame's labels and file sizes, under format 1's names."""
    yield list(dataset.classes)
    for frame in dataset.frames:
        labels, camera = frame.labels, frame.calibration
        parts: dict[str, Any] = {"image_id": frame.name, "ignored_boxes": labels.ignored_boxes}
        parts.update(zip(("height", "width"), frame.size if any(frame.size) else ()))
        if not sensors.is_3d:
            parts["annotations"] = labels.as_annotations()
        elif camera and labels.kitti is not None:
            parts.update(objects=labels.kitti, boxes=labels.kitti.lidar_boxes(camera))
            parts["calibration"] = camera
        else:
            parts.update(names=labels.names, boxes=labels.boxes)
            parts["projection"] = camera and camera.lidar_to_image
        parts = {key: value for key, value in parts.items() if value is not None}
        yield json.dumps(parts, default=_plain, sort_keys=True)
        yield [file.stat().st_size for file in map(Path, _files(frame)) if file.exists()]


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    array = np.asarray(value)
    if array.dtype.kind == "f":  # on a coarse grid, so that machines' last bits do not count
        return np.floor(array.astype(np.float64) * 997 + 0.5).tolist()
    return array.tolist() if array.dtype.kind in "biu" else array.astype(str).tolist()


def _names_in(cfg: CfgNode) -> set[str]:
    """List the names by which a config may ask for a user's model or weighting."""
    values = [v if isinstance(v, (list, tuple)) else [v] for _, v in flatten(cfg)]
    names = {name for value in values for name in value if isinstance(name, str)}
    if definitions_of(cfg.MODEL.DW.WEIGHTING):
        names |= {ANY_WEIGHTING, *factors_of(cfg.MODEL.DW.WEIGHTING)}
    return names


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(repr(part).encode())
    return digest.hexdigest()
