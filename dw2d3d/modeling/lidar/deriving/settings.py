"""Deriving a new run's settings, and taking them back from its checkpoints."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from detectron2.config import CfgNode

from dw2d3d.config.choices import Choices, entry
from dw2d3d.config.defaults import DERIVED_KEYS, PER_CLASS_KEYS
from dw2d3d.config.values import get_key, keep
from dw2d3d.data.dataset import Dataset, Record, named_boxes, spread_sample
from dw2d3d.data.formats.kitti import read_scan
from dw2d3d.data.transforms import intensity
from dw2d3d.data.transforms.origin import about, in_range, local_records, origin_of
from dw2d3d.engine.classes import classes_of
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import detector_class
from dw2d3d.modeling.lidar.deriving.by_class import derive_by_class, usual_size
from dw2d3d.modeling.lidar.deriving.grid import derive_cap, derive_grid, derive_moves
from dw2d3d.modeling.lidar.deriving.limits import (
    allow_for_crowded_scans,
    derive_limits,
    derive_suppression,
)
from dw2d3d.modeling.lidar.deriving.origin import derive_origin
from dw2d3d.modeling.lidar.detector import AnchorDetector
from dw2d3d.structures import kitti_levels

logger = logging.getLogger(__name__)

_SAMPLED_SCANS, _LARGEST_SCANS = 32, 4
_CAR_LENGTH = 3.9
_KITTI_RANGE = (0, -40, -3, 70.4, 40, 1)
_KITTI_OVERFLOW = 2  # its own fullest scans pass the recipes' caps a little, as in the references


def training_classes(cfg: CfgNode, training: Mapping[str, Dataset]) -> Sequence[str]:
    """DATASETS.CLASSES, unless that is empty, or is a KITTI recipe's and the data is not KITTI."""
    if _replaces_recipe(cfg, training) and Choices(cfg, replacing=True).is_open("DATASETS.CLASSES"):
        return classes_of(training)
    return cfg.DATASETS.CLASSES or classes_of(training)


def derive_settings(cfg: CfgNode, training: Mapping[str, Dataset]) -> None:
    """Fit what the user left open to the data. The classes must be settled."""
    if not _has_anchors(cfg):
        return
    records = [record for dataset in training.values() for record in dataset.records]
    replacing, classes = _replaces_recipe(cfg, training), cfg.DATASETS.CLASSES
    # Data with KITTI's classes and range keeps the recipe, but may be from another sensor.
    choices, of_sensor = Choices(cfg, replacing=replacing), Choices(cfg, replacing=True)
    scans = [] if cfg.DATASETS.DERIVED else _sample_scans(records)
    if replacing:
        cfg.INPUT.LIDAR.ALL_ROUND = "calibration" not in records[0]
        derive_origin(choices, scans)
    if len(cfg.MODEL.POINT_RANGE) != 6:
        return  # building the model says what is wrong
    scans = [about(scan, origin_of(scan, cfg) - cfg.INPUT.LIDAR.ORIGIN) for scan in scans]
    settings = [get_key(cfg, key) for key in DERIVED_KEYS if key in PER_CLASS_KEYS]
    if replacing or any(entry(setting, name) is None for setting in settings for name in classes):
        _derive_from_boxes(choices, records, scans)
        cfg.DATASETS.DERIVED = True
    if scans:
        derive_cap(of_sensor, scans, 1 if replacing else _KITTI_OVERFLOW)
        _derive_intensity(of_sensor, scans)
    if settled := choices.settled + of_sensor.settled:
        cfg.DATASETS.DERIVED = True
        lines = [f"  {key} {_as_typed(get_key(cfg, key))}" for key in settled]
        logger.info("\n".join([f"Derived from the data, for {', '.join(classes)}:", *lines]))
    allow_for_crowded_scans(cfg, training.values())


def boxes_in_range_frame(cfg: CfgNode, records: list[Record]) -> tuple[np.ndarray, np.ndarray]:
    """All (N,) names and (N, 7) boxes, where training puts them in MODEL.POINT_RANGE's frame."""
    names, boxes = map(np.concatenate, zip(*map(named_boxes, local_records(cfg, records))))
    return names, about(boxes, -np.array(cfg.INPUT.LIDAR.ORIGIN))


def adopt_derived(cfg: CfgNode, saved: dict[str, Any]) -> None:
    """Give what the user left open the values of a checkpoint whose settings were derived."""
    key = intensity.KEY
    if key in saved.get("DATASETS.KEEP", ()) and get_key(cfg, key) == saved[key]:
        keep(cfg, key)  # so the scans are read as they were
    if not saved.get("DATASETS.DERIVED") or cfg.DATASETS.DERIVED or not _has_anchors(cfg):
        return
    choices = Choices(cfg, replacing=True)
    for key in DERIVED_KEYS:
        if key in saved and key != "DATASETS.CLASSES":
            choices.settle(key, saved[key])
    cfg.INPUT.LIDAR.COLUMNS = cfg.INPUT.LIDAR.COLUMNS or saved["INPUT.LIDAR.COLUMNS"]
    cfg.INPUT.LIDAR.ALL_ROUND = saved["INPUT.LIDAR.ALL_ROUND"]
    cfg.DATASETS.DERIVED = True


def _derive_from_boxes(choices: Choices, records: list[Record], scans: list[np.ndarray]) -> None:
    cfg, classes = choices.cfg, choices.cfg.DATASETS.CLASSES
    names, boxes = boxes_in_range_frame(cfg, records)
    by_class = {name: boxes[names == name] for name in classes}
    boxes = boxes[np.isin(names, classes)]
    if not len(boxes):
        raise UserError(f"the training data has no object of {', '.join(classes)}")
    for key in choices.unused_entries():
        logger.warning("%s is ignored: the classes are %s", key, ", ".join(classes))
    if choices.replacing:
        sizes = np.array([usual_size(own) for own in by_class.values() if len(own)])
        if scans:
            derive_grid(choices, boxes, sizes, scans)
            derive_moves(choices)
        derive_limits(choices)
        derive_suppression(choices, records)
        shifts = np.array(cfg.INPUT.LIDAR.OBJECT_SHIFT_STD)
        if (share := sizes[:, :2].max() / _CAR_LENGTH) < 1 and shifts.any():
            choices.settle("INPUT.LIDAR.OBJECT_SHIFT_STD", np.round(share * shifts, 3).tolist())
    derive_by_class(choices, by_class)


def _sample_scans(records: list[Record]) -> list[np.ndarray]:
    """From all over the data, and from its largest files, which need the most voxels."""
    records = [record for record in records if "scan_file" in record]
    by_size = sorted(records, key=lambda record: Path(record["scan_file"]).stat().st_size)
    sample = spread_sample(records, _SAMPLED_SCANS) + by_size[-_LARGEST_SCANS:]
    return list(map(read_scan, {record["scan_file"]: record for record in sample}.values()))


def _derive_intensity(choices: Choices, scans: list[np.ndarray]) -> None:
    """Sensors give none, 0 to 1 or a byte, whose top a sample may not reach; or raw counts."""
    top = max(map(intensity.top_intensity, scans))
    if top <= intensity.ABOVE_UNIT:
        top = intensity.UNIT if top else 0
    elif 1 / 16 < top / intensity.BYTE <= 1.5 and any(map(intensity.is_in_bytes, scans)):
        top = intensity.BYTE
    else:
        top = float(f"{top:.2g}")
    if top != get_key(choices.cfg, intensity.KEY):
        choices.settle(intensity.KEY, top)


def _has_anchors(cfg: CfgNode) -> bool:
    return issubclass(detector_class(cfg), AnchorDetector)


def _replaces_recipe(cfg: CfgNode, training: Mapping[str, Dataset]) -> bool:
    if not _has_anchors(cfg) or cfg.DATASETS.DERIVED:
        return False
    return not all(map(_is_like_kitti, training.values()))


def _is_like_kitti(dataset: Dataset) -> bool:
    """Whether it has KITTI's layout and classes, with its objects where KITTI's rig has them."""
    if dataset.form or tuple(dataset.classes) != kitti_levels.CLASSES:
        return False
    labelled = [named_boxes(record)[1] for record in dataset.records if "boxes" in record]
    inside = in_range(np.concatenate([np.zeros((0, 7)), *labelled]), _KITTI_RANGE)
    return inside.sum() >= 0.75 * len(inside)


def _as_typed(value: Any) -> str:
    value = [dict(value) if isinstance(value, Mapping) else value]
    return yaml.safe_dump(value, default_flow_style=True, allow_unicode=True, width=1e9)[1:-2]
