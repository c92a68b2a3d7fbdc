"""From a data set's name and a config to a report."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from dw2d3d.data.catalog import form_of
from dw2d3d.data.dataset import Dataset, Record, named_boxes, spread_sample
from dw2d3d.engine.classes import set_classes
from dw2d3d.engine.domains import domain_of
from dw2d3d.modeling.lidar.deriving import derive_settings, training_classes
from dw2d3d.tools.check_data.images import check_images
from dw2d3d.tools.check_data.report import Report
from dw2d3d.tools.check_data.scenes import check_scenes
from dw2d3d.viz.frames import Found, draw_frame, true_objects, with_points

_RECIPES = {"lidar": "pointpillars", "kitti": "pointpillars", "sunrgbd": "votenet"}
_PICTURED_FRAMES = 6
_WIDEST_PICTURED = 5000  # metres; a picture has a ring for every ten


def default_recipe(name: str) -> str:
    """The shipped config to check against: a 3D one, if the format has 3D boxes."""
    is_2d_view = ":" not in name and "_2d_" in name
    return "fcos" if is_2d_view else _RECIPES.get(form_of(name).removesuffix("_v1"), "fcos")


def check_data(cfg: CfgNode, name: str, pictures: Path) -> Report:
    """Check a data set as if it were to be trained on. `cfg` takes on the derived settings."""
    dataset = domain_of(cfg).load(name)
    report = Report(name, len(dataset.records))
    names = [_objects(record)[0] for record in dataset.records]
    counts = Counter(np.concatenate(names).tolist())
    report.boxes, report.empty_frames = sum(counts.values()), sum(not len(own) for own in names)
    report.classes = {kind: {"boxes": count} for kind, count in counts.most_common()}
    set_classes(cfg, training_classes(cfg, {name: dataset}), ())
    if _check_classes(report, cfg, counts):
        derive_settings(cfg, {name: dataset})
        is_2d = "annotations" in dataset.records[0]
        (check_images if is_2d else check_scenes)(report, cfg, dataset.records)
        _check_crowding(report, cfg, names)
        _draw(report, cfg, dataset, pictures)
    return report


def _objects(record: Record) -> tuple[np.ndarray, np.ndarray]:
    """(N,) names, and (N, 4) or (N, 7) boxes."""
    return named_boxes(record) if "boxes" in record else true_objects(record)[::-1]


def _check_classes(report: Report, cfg: CfgNode, counts: Counter[str]) -> bool:
    """Whether there is anything to learn."""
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


def _check_crowding(report: Report, cfg: CfgNode, names: list[np.ndarray]) -> None:
    most = cfg.TEST.DETECTIONS_PER_IMAGE
    if crowded := sum(np.isin(own, cfg.DATASETS.CLASSES).sum() > most for own in names):
        report.notes.append(
            f"{crowded} frame(s) have more objects than TEST.DETECTIONS_PER_IMAGE, {most}."
        )


def _draw(report: Report, cfg: CfgNode, dataset: Dataset, folder: Path) -> None:
    if np.ptp(np.reshape(cfg.MODEL.POINT_RANGE, (2, 3)), 0).max() > _WIDEST_PICTURED:
        return
    folder.mkdir(parents=True, exist_ok=True)
    records = [record for record in dataset.records if len(_objects(record)[0])]
    for record in spread_sample(records, _PICTURED_FRAMES):
        names, boxes = _objects(record)
        labels = Found(boxes, names.tolist(), np.ones(len(names)))
        views = draw_frame(with_points(record, cfg), labels, boxes[:0], cfg.MODEL.POINT_RANGE)
        for view, image in views.items():
            frame = Path(str(record.get("scan_file") or record["file_name"])).stem
            report.pictures.append(str(folder / f"{frame[:80]}_{view}.png"))
            image.save(report.pictures[-1])
