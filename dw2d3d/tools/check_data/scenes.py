"""Checks of 3D boxes, against their points and against a detector's range and anchors."""

from __future__ import annotations

import math

import numpy as np
from detectron2.config import CfgNode

from dw2d3d.data.dataset import spread_sample
from dw2d3d.data.io.scans import read_scan
from dw2d3d.data.transforms import intensity
from dw2d3d.data.transforms.origin import (
    about,
    in_range,
    indoor_origin,
    is_rounded,
    objects_in_range_frame,
    origin_of,
)
from dw2d3d.modeling.build import build_detector, spec_of
from dw2d3d.modeling.lidar.scan_checks import ROUNDED
from dw2d3d.structures import Frame, Labels
from dw2d3d.structures.kitti_levels import LEVELS
from dw2d3d.tools.check_data.anchors import check_anchors
from dw2d3d.tools.check_data.mix_ups import MIX_UPS, Fill, likeliest_mix_up
from dw2d3d.tools.check_data.report import Report

_SAMPLED_FRAMES = 100
_FEW_POINTS = 5
_LARGEST_OBJECT = 50  # metres


def check_scenes(report: Report, cfg: CfgNode, frames: list[Frame]) -> None:
    objects = objects_in_range_frame(cfg, frames)
    for name, row in report.classes.items():
        median = np.median(objects.boxes[objects.names == name], 0).round(2)
        row.update(median_size=median[3:6].tolist(), median_z=float(median[2]))
    objects = objects.of_classes(cfg.DATASETS.CLASSES)
    _check_units(report, objects.boxes)
    if frames[0].has_scan:
        _check_points(report, cfg, spread_sample(frames, _SAMPLED_FRAMES))
    report.settings = spec_of(cfg).derivation.settings(cfg)
    if report.settings:
        build_detector(cfg)  # which refuses a range or anchors that cannot work
        _check_range(report, cfg, objects)
        keys = f"MODEL.ANCHOR_HEAD.SIZE and NEGATIVE_IOU, or lower {[*report.settings][-1]}"
        check_anchors(report, cfg, objects.names, objects.boxes, keys)
    if files := [frame.labels.kitti for frame in frames if frame.labels.kitti is not None]:
        admitted = (LEVELS["hard"].admits(x)[np.isin(x.names, cfg.DATASETS.CLASSES)] for x in files)
        counted = np.concatenate(list(admitted)).mean()
        if counted < 0.2:
            report.problems["kitti_levels"] = (
                f"KITTI's protocol counts only {counted:.0%} of the objects: it needs 2D boxes "
                "over 25 pixels high, occlusion up to 2 and truncation up to 0.5. Data with no "
                "camera belongs in the lidar: format."
            )


def _check_units(report: Report, boxes: np.ndarray) -> None:
    if (size := np.median(boxes[:, 3:6].max(1))) > _LARGEST_OBJECT:
        report.problems["units"] = f"The median object is {size:,.0f} long. Lengths are in metres."
    if (beyond := np.mean(np.abs(boxes[:, 6]) > 4 * math.pi)) > 0.1:
        message = MIX_UPS["degrees"].message
        report.problems["degrees"] = f"{message}: {beyond:.0%} of the boxes turn more than twice."


def _check_points(report: Report, cfg: CfgNode, frames: list[Frame]) -> None:
    names, given, misfits, scale = [], [], [], intensity.IntensityScale.of(cfg)
    undone: dict[str, list[Fill]] = {kind: [] for kind in MIX_UPS}
    for frame in frames:
        scan = read_scan(frame)
        if is_rounded(scan):
            report.problems["far_origin"] = f"In {frame.file}, {ROUNDED}"
        if not frame.indoor and not scale.fits(scan):
            misfits.append(intensity.top_intensity(scan))
        own = frame.labels.of_classes(cfg.DATASETS.CLASSES)
        origin = indoor_origin(scan) if frame.indoor else origin_of(scan, cfg)
        scan, boxes = about(scan[scan[:, 0].argsort()], origin), about(own.boxes, origin)
        names.append(own.names)
        given.append(Fill.of(scan, boxes))
        for kind, mix_up in MIX_UPS.items():
            undone[kind].append(Fill.of(scan, mix_up.undo(boxes)))
    fill, sampled = Fill.cat(given), np.concatenate(names)
    for name in np.unique(sampled).tolist():
        points = fill.points[sampled == name]
        report.classes[name]["median_points"] = int(np.median(points))
        report.classes[name]["share_under_5_points"] = round(
            float(np.mean(points < _FEW_POINTS)), 2
        )
    if len(frames) < report.frames:
        report.notes.append(f"Points were counted in {len(frames)} of the frames.")

    if found := likeliest_mix_up(fill, {kind: Fill.cat(parts) for kind, parts in undone.items()}):
        report.problems.setdefault(*found)
    if len(sampled) and (empty := np.mean(fill.off_floor == 0)) > 0.5:
        report.problems["empty_boxes"] = (
            f"{empty:.0%} of the boxes hold no point, or only the ground. Boxes and points must "
            "have the same axes and units, with z up, and the same frame names."
        )
    if len(misfits) > len(frames) / 2:
        report.problems["intensity"] = (
            f"Intensities reach {np.median(misfits):g}, but {intensity.KEY} is {scale.top:g}."
        )


def _check_range(report: Report, cfg: CfgNode, objects: Labels) -> None:
    boxes, outside = objects.boxes, ~in_range(objects.boxes, cfg.MODEL.POINT_RANGE)
    for name in np.unique(objects.names).tolist():
        report.classes[name]["out_of_range"] = int(outside[objects.names == name].sum())
    if outside.mean() > 0.2:
        report.problems["out_of_range"] = (
            f"{outside.mean():.0%} of the boxes are outside MODEL.POINT_RANGE. Centres run from "
            f"{boxes[:, :3].min(0).round(1).tolist()} to {boxes[:, :3].max(0).round(1).tolist()}."
        )
