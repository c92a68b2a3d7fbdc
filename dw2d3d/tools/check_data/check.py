"""From a data set's name and a config to a report."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from dw2d3d.data.catalog import format_of
from dw2d3d.data.dataset import frames_of, spread_sample
from dw2d3d.data.io.scans import with_points
from dw2d3d.data.transforms.origin import range_in
from dw2d3d.engine.folder.written import set_aside
from dw2d3d.engine.resolve import Purpose, resolve
from dw2d3d.modeling.build import spec_of
from dw2d3d.structures import Found, Frame, Sensors
from dw2d3d.tools.check_data.images import check_images
from dw2d3d.tools.check_data.report import Report
from dw2d3d.tools.check_data.scenes import check_scenes
from dw2d3d.viz.frames import PICTURE_MARK, draw_frame, save_picture

_RECIPES = {Sensors.LIDAR: "pointpillars", Sensors.DEPTH: "votenet", Sensors.IMAGE: "fcos"}
_PICTURED_FRAMES = 6
_WIDEST_PICTURED = 5000  # metres; a picture has a ring for every ten


def default_recipe(name: str) -> str:
    """Choose the shipped config to check against: a 3D one, if the format has 3D boxes."""
    offered = Sensors.IMAGE if ":" not in name and "_2d_" in name else format_of(name).sensors
    return next((recipe for sensor, recipe in _RECIPES.items() if sensor in offered), "imvoxelnet")


def check_data(cfg: CfgNode, pictures: Path) -> Report:
    """Check DATASETS.TRAIN, with the settings that training would derive from it."""
    cfg, _, training, _ = resolve(cfg, Purpose.INSPECT)
    frames = frames_of(training)
    report = Report(", ".join(training), len(frames))
    counts = Counter(name for frame in frames for name in frame.labels.names.tolist())
    report.boxes = sum(counts.values())
    report.empty_frames = sum(not len(frame.labels.names) for frame in frames)
    report.classes = {kind: {"boxes": count} for kind, count in counts.most_common()}
    if _check_classes(report, cfg, counts):
        (check_scenes if spec_of(cfg).pipeline.sensors.is_3d else check_images)(report, cfg, frames)
        most = cfg.TEST.DETECTIONS_PER_IMAGE
        if crowded := sum(frame.labels.count(cfg.DATASETS.CLASSES) > most for frame in frames):
            note = f"{crowded} frame(s) have more objects than TEST.DETECTIONS_PER_IMAGE, {most}."
            report.notes.append(note)
        _draw(report, cfg, frames, pictures)
    return report


def _check_classes(report: Report, cfg: CfgNode, counts: Counter[str]) -> bool:
    """Note the classes that config and data do not share. Return whether any is shared."""
    classes = cfg.DATASETS.CLASSES
    if not any(counts[name] for name in classes):
        of = f" of the config's classes ({', '.join(classes)})" * bool(counts)
        report.problems["no_objects"] = f"There is no labelled object{of}."
        return False
    if unused := [name for name in classes if not counts[name]]:
        report.notes.append(f"These classes have no box, and get no AP: {', '.join(unused)}.")
    if others := [name for name in counts if name not in classes]:
        report.notes.append(f"Not in DATASETS.CLASSES, and so background: {', '.join(others)}.")
    return True


def _draw(report: Report, cfg: CfgNode, frames: list[Frame], folder: Path) -> None:
    if np.ptp(np.reshape(cfg.MODEL.POINT_RANGE, (2, 3)), 0).max() > _WIDEST_PICTURED:
        return
    folder.mkdir(parents=True, exist_ok=True)
    for frame in spread_sample([x for x in frames if len(x.labels.names)], _PICTURED_FRAMES):
        frame, names, boxes = with_points(frame), frame.labels.names, frame.labels.boxes
        labels = Found(boxes, names.tolist(), np.ones(len(names)))
        for view, image in draw_frame(frame, labels, boxes[:0], range_in(frame, cfg)).items():
            path = folder / f"{Path(frame.file).stem[:80]}_{view}.png"
            if not (path.is_file() and re.match(PICTURE_MARK, path.read_bytes())):
                set_aside(path)
            save_picture(image, path)
            report.pictures.append(str(path))
