"""Checks of 3D boxes, against their points and against a detector's range and anchors.

A wrong convention in the labels shows in that undoing it fits the points better.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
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
from dw2d3d.ops import to_box_frame
from dw2d3d.structures import Frame, Labels
from dw2d3d.structures.kitti_objects import LEVELS
from dw2d3d.tools.check_data.report import Report

_SLICES = 8  # of a box's height
_SLACK = 0.525  # half a side, and a little for points on the faces
_SAMPLED_FRAMES = 100
_FEW_POINTS = 5
_LARGEST_OBJECT = 50  # metres


class MixUp(NamedTuple):
    message: str
    undo: Callable[[np.ndarray], np.ndarray]  # on (N, 7) boxes
    is_vertical: bool = False


def _raised(heights: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda boxes: boxes + boxes[:, 5:6] * (0, 0, heights, 0, 0, 0, 0)


def _reordered(*sizes: int) -> Callable[[np.ndarray], np.ndarray]:
    return lambda boxes: boxes[:, [0, 1, 2, *sizes, 6]]


MIX_UPS = {
    "bottom_for_centre": MixUp("z seems to be the bottom of a box. Add h / 2", _raised(0.5), True),
    "top_for_centre": MixUp("z seems to be h / 2 too high. Subtract that", _raised(-0.5), True),
    "degrees": MixUp(
        "yaw seems to be in degrees, not radians", lambda b: b * (*[1] * 6, math.pi / 180)
    ),
    "clockwise": MixUp("yaw seems to be clockwise. Negate it", lambda b: b * (*[1] * 6, -1)),
    "swapped_l_w": MixUp(
        "l and w seem to be swapped, or yaw to start from +y and not +x", _reordered(4, 3, 5)
    ),
    "swapped_l_h": MixUp("The sizes seem to be h w l, not l w h", _reordered(5, 4, 3)),
    "swapped_w_h": MixUp("The sizes seem to be l h w, not l w h", _reordered(3, 5, 4)),
    "mirrored": MixUp(
        "The labels' y seems to point the other way from the points'. Negate y and yaw",
        lambda boxes: boxes * (1, -1, 1, 1, 1, 1, -1),
    ),
}


class Fill(NamedTuple):
    """How well N boxes are filled."""

    points: np.ndarray  # (N,)
    off_floor: np.ndarray  # (N,) those above the lowest slice, which the ground would fill
    slices: np.ndarray  # (N,) how many slices of its height hold a point

    @classmethod
    def of(cls, scan: np.ndarray, boxes: np.ndarray) -> Fill:
        """Count the (P, 3 or more) points, which are sorted by x, in each of (N, 7) boxes."""
        rows, xs = np.zeros((len(boxes), 3), int), scan[:, 0].copy()
        for row, box in zip(rows, boxes):
            reach = _SLACK * np.hypot(box[3], box[4])
            near = scan[slice(*xs.searchsorted(np.array([box[0] - reach, box[0] + reach], "f4")))]
            near = near[np.abs(near[:, 1] - box[1]) <= reach]
            local = to_box_frame(torch.from_numpy(near[:, :3]), torch.from_numpy(box)).numpy()
            local = local / box[3:6].clip(1e-6)
            heights = local[(np.abs(local) <= _SLACK).all(1), 2]
            slices = ((heights + 0.5) * _SLICES).astype(int).clip(0, _SLICES - 1)
            row[:] = len(slices), np.count_nonzero(slices), len(np.unique(slices))
        return cls(*rows.T)

    @classmethod
    def cat(cls, parts: Sequence[Fill]) -> Fill:
        return cls(*map(np.concatenate, zip(*parts)))


def likeliest_mix_up(given: Fill, undone: dict[str, Fill]) -> tuple[str, str] | None:
    """Return the kind and message of the mix-up whose undoing helps most, if beyond chance."""
    leads = {}
    for kind, fill in undone.items():
        before, after = (
            x.slices if MIX_UPS[kind].is_vertical else x.off_floor for x in (given, fill)
        )
        better, worse = (
            int((a > 1.1 * b + 1).sum()) for a, b in ((after, before), (before, after))
        )
        is_beyond_chance = better - worse > 3 * math.sqrt(better + worse)
        if is_beyond_chance and better > max(3 * worse, 0.1 * len(before)):
            # Any move of a misplaced box may help. The right one brings the most points in.
            leads[kind] = np.sqrt(fill.off_floor).sum(), better, worse
    if not leads:
        return None
    kind = max(leads, key=leads.__getitem__)
    return kind, (
        f"{MIX_UPS[kind].message}. Of {len(given.points):,} boxes, {leads[kind][1]:,} would then "
        f"fit their points better, and {leads[kind][2]:,} worse."
    )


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
        report.add_anchor_coverage(cfg, objects.names, objects.boxes, keys)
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
        report.problems["degrees"] = f"{message}: {beyond:.0%} of the yaws are beyond ±4π."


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
