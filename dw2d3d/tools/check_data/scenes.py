"""Checks of 3D boxes, against their points and against a detector's range and anchors."""

from __future__ import annotations

import math

import numpy as np
from detectron2.config import CfgNode

from dw2d3d.config.choices import entry
from dw2d3d.data.dataset import Record, named_boxes, spread_sample
from dw2d3d.data.formats.kitti import read_scan
from dw2d3d.data.formats.sunrgbd import read_cloud
from dw2d3d.data.transforms import intensity
from dw2d3d.data.transforms.origin import about, in_range, is_rounded, origin_of, room_origin
from dw2d3d.engine.domains import Indoors, domain_of
from dw2d3d.engine.scan_checks import ROUNDED
from dw2d3d.modeling.build import build_detector
from dw2d3d.modeling.lidar.deriving.by_class import best_anchor_ious
from dw2d3d.modeling.lidar.deriving.grid import Grid
from dw2d3d.modeling.lidar.deriving.settings import boxes_in_range_frame
from dw2d3d.structures.kitti_levels import LEVELS
from dw2d3d.tools.check_data.mix_ups import MIX_UPS, Fill, likeliest_mix_up
from dw2d3d.tools.check_data.report import Report

_SAMPLED_FRAMES = 100
_FEW_POINTS = 5
_FEW_BOXES = 10  # of a class: too few to judge it by
_LARGEST_OBJECT = 50  # metres


def check_scenes(report: Report, cfg: CfgNode, records: list[Record]) -> None:
    names, boxes = boxes_in_range_frame(cfg, records)
    for name, row in report.classes.items():
        median = np.median(boxes[names == name], 0).round(2)
        row.update(median_size=median[3:6].tolist(), median_z=float(median[2]))
    learnt = np.isin(names, cfg.DATASETS.CLASSES)
    _check_units(report, boxes[learnt])
    is_indoors = isinstance(domain_of(cfg), Indoors)
    if "scan_file" in records[0]:
        _check_points(report, cfg, spread_sample(records, _SAMPLED_FRAMES), is_indoors)
    if not is_indoors:
        build_detector(cfg)  # which refuses a range or anchors that cannot work
        _check_anchors(report, cfg, names[learnt], boxes[learnt])
    if "objects" in records[0]:
        counted = np.mean(np.concatenate([_counts_in_kitti(cfg, record) for record in records]))
        if counted < 0.2:
            report.problems["kitti_levels"] = (
                f"KITTI's protocol counts only {counted:.0%} of the objects: it needs 2D boxes "
                "over 25 pixels high, occlusion up to 2 and truncation up to 0.5. Data with no "
                "camera belongs in the lidar: format."
            )


def _counts_in_kitti(cfg: CfgNode, record: Record) -> np.ndarray:
    objects = record["objects"]
    return LEVELS["hard"].admits(objects)[np.isin(objects.names, cfg.DATASETS.CLASSES)]


def _check_units(report: Report, boxes: np.ndarray) -> None:
    if (size := np.median(boxes[:, 3:6].max(1))) > _LARGEST_OBJECT:
        report.problems["units"] = f"The median object is {size:,.0f} long. Lengths are in metres."
    if (beyond := np.mean(np.abs(boxes[:, 6]) > 4 * math.pi)) > 0.1:
        message = MIX_UPS["degrees"].message
        report.problems["degrees"] = f"{message}: {beyond:.0%} of the boxes turn more than twice."


def _check_points(report: Report, cfg: CfgNode, records: list[Record], is_indoors: bool) -> None:
    names, given, misfits, scale = [], [], [], intensity.IntensityScale.of(cfg)
    undone: dict[str, list[Fill]] = {kind: [] for kind in MIX_UPS}
    for record in records:
        scan = (read_cloud if is_indoors else read_scan)(record)
        if is_rounded(scan):
            report.problems["far_origin"] = f"In {record['scan_file']}, {ROUNDED}"
        if not is_indoors and not scale.fits(scan):
            misfits.append(intensity.top_intensity(scan))
        own_names, boxes = named_boxes(record)
        origin = room_origin(scan) if is_indoors else origin_of(scan, cfg)
        scan, boxes = about(scan[scan[:, 0].argsort()], origin), about(boxes, origin)
        learnt = np.isin(own_names, cfg.DATASETS.CLASSES)
        names.append(own_names[learnt])
        given.append(Fill.of(scan, boxes[learnt]))
        for kind, mix_up in MIX_UPS.items():
            undone[kind].append(Fill.of(scan, mix_up.undo(boxes[learnt])))
    fill, sampled = Fill.cat(given), np.concatenate(names)
    for name in np.unique(sampled).tolist():
        points = fill.points[sampled == name]
        report.classes[name]["median_points"] = int(np.median(points))
        report.classes[name]["share_under_5_points"] = round(
            float(np.mean(points < _FEW_POINTS)), 2
        )
    if len(records) < report.frames:
        report.notes.append(f"Points were counted in {len(records)} of the frames.")

    if found := likeliest_mix_up(fill, {kind: Fill.cat(parts) for kind, parts in undone.items()}):
        report.problems.setdefault(*found)
    if len(sampled) and (empty := np.mean(fill.off_floor == 0)) > 0.5:
        report.problems["empty_boxes"] = (
            f"{empty:.0%} of the boxes hold no point, or only the ground. Boxes and points must "
            "have the same axes and units, with z up, and the same frame names."
        )
    if len(misfits) > len(records) / 2:
        report.problems["intensity"] = (
            f"Intensities reach {np.median(misfits):g}, but {intensity.KEY} is {scale.top:g}."
        )


def _check_anchors(report: Report, cfg: CfgNode, names: np.ndarray, boxes: np.ndarray) -> None:
    bounds, head, grid = cfg.MODEL.POINT_RANGE, cfg.MODEL.ANCHOR_HEAD, Grid.of(cfg)
    report.settings["MODEL.POINT_RANGE"] = list(bounds)
    report.settings[grid.size_key] = grid.cell(cfg).tolist()
    outside, unmatched = ~in_range(boxes, bounds), []
    for name in np.unique(names).tolist():
        own = boxes[names == name]
        matched = best_anchor_ious(cfg, name, own) >= entry(head.NEGATIVE_IOU, name)
        coverage = round(float(matched.mean()), 2)
        row = report.classes[name]
        row.update(out_of_range=int(outside[names == name].sum()), anchor_coverage=coverage)
        if len(own) >= _FEW_BOXES and coverage < 0.5:
            unmatched.append(name)
    if outside.mean() > 0.2:
        report.problems["out_of_range"] = (
            f"{outside.mean():.0%} of the boxes are outside MODEL.POINT_RANGE. Centres run from "
            f"{boxes[:, :3].min(0).round(1).tolist()} to {boxes[:, :3].max(0).round(1).tolist()}."
        )
    if unmatched:
        report.problems["anchors"] = (
            f"Most boxes of {', '.join(unmatched)} get no anchor, and are not learnt. See "
            f"MODEL.ANCHOR_HEAD.SIZE and NEGATIVE_IOU, or lower {grid.size_key}."
        )
