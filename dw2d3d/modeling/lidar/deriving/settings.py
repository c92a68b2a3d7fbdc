"""Deriving a new run's settings from its scans, and taking them back from its checkpoints."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from detectron2.config import CfgNode

from dw2d3d.config.choices import Choices, entry
from dw2d3d.config.keys import DERIVED_KEYS, PER_CLASS_KEYS
from dw2d3d.config.values import Source, get_key, keep
from dw2d3d.data.dataset import Dataset, Datasets, frames_of, spread_sample
from dw2d3d.data.io.scans import read_scan
from dw2d3d.data.transforms import intensity
from dw2d3d.data.transforms.origin import about, in_range, objects_in_range_frame, origin_of
from dw2d3d.errors import UserError
from dw2d3d.modeling.lidar.deriving.grid import (
    Grid,
    derive_cap,
    derive_grid,
    derive_moves,
    derive_origin,
)
from dw2d3d.modeling.lidar.scan_checks import check_scans, notes_on
from dw2d3d.modeling.spec import Derivation
from dw2d3d.ops import pairwise_iou_bev
from dw2d3d.structures import Frame, kitti_objects

logger = logging.getLogger(__name__)

_SAMPLED_SCANS, _LARGEST_SCANS, _SAMPLED_FRAMES = 32, 4, 200
_KITTI_RANGE = (0, -40, -3, 70.4, 40, 1)
_KITTI_OVERFLOW = 2  # KITTI's fullest scans exceed the recipes' voxel caps, as in the references
_UNSEEN_CROWD = 250  # how many objects to allow for in the scans that a model is given later
_GROWN = (1, 1, 1, 1.2, 1.2, 1, 1)  # scales a box, since a detection strays beyond its object
_LOOSEST_NMS = 0.5
CAR_SIZE = (3.9, 1.6, 1.56)
_PASTE = "INPUT.LIDAR.PASTE_COUNT"
_KITTI_FOOTPRINTS = {"Car": CAR_SIZE[:2], "Pedestrian": (0.8, 0.6), "Cyclist": (1.76, 0.6)}
_SAMPLED_SHARE = 0.05  # the most of the range's area that ground-truth sampling may cover


class ScanDerivation(Derivation):
    """The range, cells, augmentation and limits of a bird's-eye detector.

    Args:
        head: the group of keys that has its TOPK_CANDIDATES_TEST and NMS_THRESH_TEST.
    """

    usual_crowd = 25  # more objects than any frame of KITTI has

    def __init__(self, grid: Callable[[CfgNode], Grid], head: str) -> None:
        self.grid, self.head = grid, head
        # Many candidates answer to one object, and a large one must not crowd out the faint ones.
        self.per_object = {"TEST.DETECTIONS_PER_IMAGE": 2, f"{head}.TOPK_CANDIDATES_TEST": 16}

    def replaces_classes(self, cfg: CfgNode, training: Datasets) -> bool:
        replacing = _replaces_recipe(cfg, training)
        return replacing and Choices(cfg, replacing=True).is_open("DATASETS.CLASSES")

    def derive(self, cfg: CfgNode, training: Datasets) -> None:
        frames, classes = frames_of(training), cfg.DATASETS.CLASSES
        replacing = _replaces_recipe(cfg, training)
        # Data with KITTI's classes and range keeps the recipe, but may be from another sensor.
        choices, of_sensor = Choices(cfg, replacing=replacing), Choices(cfg, replacing=True)
        scans = [] if cfg.DATASETS.DERIVED else _sample_scans(frames)
        if replacing:
            derive_origin(choices, scans)
        if len(cfg.MODEL.POINT_RANGE) != 6:
            return  # building the model says what is wrong
        scans = [about(scan, origin_of(scan, cfg) - cfg.INPUT.LIDAR.ORIGIN) for scan in scans]
        settings = [get_key(cfg, key) for key in DERIVED_KEYS if key in PER_CLASS_KEYS]
        if replacing or any(entry(each, name) is None for each in settings for name in classes):
            self._derive_from_boxes(choices, frames, scans)
            cfg.DATASETS.DERIVED = True
        if scans:
            derive_cap(of_sensor, self.grid(cfg), scans, 1 if replacing else _KITTI_OVERFLOW)
            _derive_intensity(of_sensor, scans)
        if settled := choices.settled + of_sensor.settled:
            cfg.DATASETS.DERIVED = True
            lines = [f"  {key} {_as_typed(get_key(cfg, key))}" for key in settled]
            logger.info("\n".join([f"Derived from the data, for {', '.join(classes)}:", *lines]))

    def derive_head(self, choices: Choices, boxes: Mapping[str, np.ndarray]) -> None:
        """Set any keys of the head's own, from each class's (N, 7) training boxes."""

    def adopt(self, cfg: CfgNode, saved: Mapping[str, Any]) -> None:
        key = intensity.KEY
        if key in saved.get("DATASETS.KEEP", ()) and get_key(cfg, key) == saved[key]:
            keep(cfg, key)  # so the scans are read as they were
        if not saved.get("DATASETS.DERIVED") or cfg.DATASETS.DERIVED:
            return
        choices = Choices(cfg, replacing=True)
        for key in (saved.keys() & DERIVED_KEYS) - {"DATASETS.CLASSES"}:
            choices.settle(key, saved[key], Source.SAVED)
        cfg.DATASETS.DERIVED = True

    def check(self, cfg: CfgNode, datasets: Datasets) -> None:
        for name, dataset in datasets.items() if len(cfg.MODEL.POINT_RANGE) == 6 else ():
            check_scans(cfg, name, spread_sample(dataset.frames, _SAMPLED_SCANS))

    def notes_on(self, cfg: CfgNode, frame: Frame) -> dict[str, str]:
        return notes_on(cfg, [read_scan(frame)], str(frame.scan or "the points"))

    def settings(self, cfg: CfgNode) -> dict[str, Any]:
        grid, bounds = self.grid(cfg), list(cfg.MODEL.POINT_RANGE)
        return {"MODEL.POINT_RANGE": bounds, grid.size_key: grid.cell(cfg).tolist()}

    def _derive_from_boxes(
        self, choices: Choices, frames: list[Frame], scans: list[np.ndarray]
    ) -> None:
        cfg, classes = choices.cfg, choices.cfg.DATASETS.CLASSES
        objects = objects_in_range_frame(cfg, frames).of_classes(classes)
        by_class = {name: objects.boxes[objects.names == name] for name in classes}
        if not len(objects.boxes):
            raise UserError(f"the training data has no object of {', '.join(classes)}")
        for key in choices.unused_entries():
            logger.warning("%s is ignored: the classes are %s", key, ", ".join(classes))
        if choices.replacing:
            sizes = np.array([usual_size(own) for own in by_class.values() if len(own)])
            if scans:
                derive_grid(choices, self.grid(cfg), objects.boxes, sizes, scans)
                derive_moves(choices)
            for key, factor in self.per_object.items():
                if factor * _UNSEEN_CROWD > get_key(cfg, key):
                    choices.settle(key, factor * _UNSEEN_CROWD)
            _derive_nms(choices, f"{self.head}.NMS_THRESH_TEST", frames)
            shifts = np.array(cfg.INPUT.LIDAR.OBJECT_SHIFT_STD)
            if (share := sizes[:, :2].max() / CAR_SIZE[0]) < 1 and shifts.any():
                choices.settle("INPUT.LIDAR.OBJECT_SHIFT_STD", np.round(share * shifts, 3).tolist())
        self.derive_head(choices, by_class)
        derive_by_class(choices, by_class)


def _derive_nms(choices: Choices, key: str, frames: list[Frame]) -> None:
    """Raise the NMS threshold for packed objects. KITTI's merges any two boxes that touch."""
    labels, threshold = [frame.labels for frame in spread_sample(frames, _SAMPLED_FRAMES)], 0.0
    for name in choices.cfg.DATASETS.CLASSES:
        groups = (torch.tensor(each.boxes[each.names == name] * _GROWN) for each in labels)
        ious = [pairwise_iou_bev(x, x).fill_diagonal_(0).amax(1) for x in groups if len(x)]
        if ious:
            threshold = max(threshold, torch.cat(ious).quantile(0.9).item())
    if (threshold := round(min(threshold, _LOOSEST_NMS), 2)) > get_key(choices.cfg, key):
        choices.settle(key, threshold)


def _sample_scans(frames: list[Frame]) -> list[np.ndarray]:
    """Read scans from all over the data, and its largest ones, which need the most voxels."""
    frames = [frame for frame in frames if frame.scan]
    by_size = sorted(frames, key=lambda frame: Path(frame.file).stat().st_size)
    sample = spread_sample(frames, _SAMPLED_SCANS) + by_size[-_LARGEST_SCANS:]
    return list(map(read_scan, dict.fromkeys(sample)))


def _replaces_recipe(cfg: CfgNode, training: Datasets) -> bool:
    return not cfg.DATASETS.DERIVED and not all(map(_is_like_kitti, training.values()))


def _is_like_kitti(dataset: Dataset) -> bool:
    """Whether it has KITTI's camera and classes, with its objects where KITTI's rig has them."""
    if dataset.frames[0].calibration is None or tuple(dataset.classes) != kitti_objects.CLASSES:
        return False
    inside = in_range(np.concatenate([x.labels.boxes for x in dataset.frames]), _KITTI_RANGE)
    return inside.sum() >= 0.75 * len(inside)


def _derive_intensity(choices: Choices, scans: list[np.ndarray]) -> None:
    """Set the top of the intensity scale: 0 (none), 1, 255, or the largest raw count seen."""
    top = max(map(intensity.top_intensity, scans))
    if top <= intensity.ABOVE_UNIT:
        top = intensity.UNIT if top else 0
    elif 1 / 16 < top / intensity.BYTE <= 1.5 and any(map(intensity.is_in_bytes, scans)):
        top = intensity.BYTE
    else:
        top = float(f"{top:.2g}")
    if top != get_key(choices.cfg, intensity.KEY):
        choices.settle(intensity.KEY, top)


def _as_typed(value: Any) -> str:
    value = [dict(value) if isinstance(value, Mapping) else value]
    return yaml.safe_dump(value, default_flow_style=True, allow_unicode=True, width=1e9)[1:-2]


def usual_size(boxes: np.ndarray) -> np.ndarray:
    """The (3,) median l, w and h of (N, 7) boxes."""
    return (
        np.median(boxes[:, 3:6], 0).round(3).clip(min=0.001) if len(boxes) else np.array(CAR_SIZE)
    )


def borrowed(choices: Choices, key: str, boxes: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """For each class, the recipe's value for the KITTI class that is nearest to it in size.

    This serves the settings that cannot be measured. `boxes` are each class's (N, 7) boxes.
    """
    setting, values = get_key(choices.recipe, key), {}
    for name, own in boxes.items():
        ratios = np.sort(usual_size(own)[:2]) / np.sort(list(_KITTI_FOOTPRINTS.values()))
        nearest = list(_KITTI_FOOTPRINTS)[np.abs(np.log(ratios)).sum(1).argmin()]
        values[name] = entry(setting, nearest)
    return values


def derive_by_class(choices: Choices, boxes: Mapping[str, np.ndarray]) -> None:
    """Set DW's thresholds, and as much ground-truth sampling as the range has space for."""
    for key in ("MODEL.DW.IOU_THRESHOLD", "INPUT.LIDAR.PASTE_MIN_POINTS"):
        choices.settle(key, borrowed(choices, key, boxes))
    counts, bounds = borrowed(choices, _PASTE, boxes), choices.cfg.MODEL.POINT_RANGE
    space = _SAMPLED_SHARE * (bounds[3] - bounds[0]) * (bounds[4] - bounds[1])
    covered = sum(count * usual_size(boxes[name])[:2].prod() for name, count in counts.items())
    share = min(1, len(_KITTI_FOOTPRINTS) / len(boxes), space / (covered or space))
    choices.settle(_PASTE, {name: round(count * share) for name, count in counts.items()})
