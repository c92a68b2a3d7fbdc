"""Refusing scans in which a LiDAR detector could find nothing, and naming what would spoil them."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from detectron2.config import CfgNode

from dw2d3d.data.io.scans import read_scan
from dw2d3d.data.transforms.intensity import KEY, IntensityScale, top_intensity
from dw2d3d.data.transforms.origin import in_range, is_rounded, origin_of, range_about, scan_centre
from dw2d3d.errors import UserError
from dw2d3d.structures import Frame

logger = logging.getLogger(__name__)

ROUNDED = (
    "the coordinates are saved as float32, which this far from the origin rounds them by "
    "centimetres or more. Save them as float64 (.npy, .ply, .pcd), or as .las."
)
_MANY_UNSEEN = 0.1  # of the boxes; KITTI itself has a few


def check_scans(cfg: CfgNode, name: str, frames: list[Frame]) -> None:
    """Refuse or warn about these frames, which are a sample of the data set `name`."""
    scans = list(map(read_scan, frames))
    if frames[0].has_scan and not any(map(len, scans)):
        raise UserError(f"{name}: its scans, such as {frames[0].file}, hold no finite point")
    for note in (*notes_on(cfg, scans, name).values(), *_unseen_boxes(cfg, frames, scans)):
        logger.warning("%s: %s", name, note)


def notes_on(cfg: CfgNode, scans: Sequence[np.ndarray], source: str) -> dict[str, str]:
    """Warnings about (N, 4) scans, by kind. Raises if none of them suits the model."""
    if not (scans := [scan for scan in scans if len(scan)]):
        return {}
    if not any(in_range(x, range_about(origin_of(x, cfg), cfg)).any() for x in scans):
        raise UserError(
            f"{source}: no point is within MODEL.POINT_RANGE, {list(cfg.MODEL.POINT_RANGE)}. They "
            f"lie about {scan_centre(scans[0]).round(1).tolist()}. Lengths must be in metres. For "
            "map coordinates, set INPUT.LIDAR.SCAN_CENTRE to the place of the ground below the "
            "training scans' sensor, which for KITTI is 0,0,-1.75."
        )
    notes, scale = {}, IntensityScale.of(cfg)
    if any(map(is_rounded, scans)):
        notes["rounded"] = ROUNDED
    if not any(map(scale.fits, scans)):
        top = max(map(top_intensity, scans))
        mismatch = f"intensities reach {top:g}, but the model's scale ends at {scale.top:g}"
        if top and KEY not in cfg.DATASETS.KEEP:
            raise UserError(f"{source}: {mismatch}. Set {KEY} to the top of their scale.")
        notes["intensity"] = f"{mismatch}."
    elif misfits := [top_intensity(scan) for scan in scans if not scale.fits(scan)]:
        notes["intensity"] = (
            f"in {len(misfits)} of {len(scans)} scans, intensities reach {misfits[0]:g} or so, but "
            f"the model's scale ends at {scale.top:g}."
        )
    elif others := {scale.top_for(scan) for scan in scans} - {scale.top}:
        notes["scale"] = f"intensities are read on a scale of 0 to {min(others)}; {KEY} sets one."
    return notes


def _unseen_boxes(cfg: CfgNode, frames: list[Frame], scans: list[np.ndarray]) -> Iterator[str]:
    """Notes on labelled objects that the model cannot see."""
    outside: dict[str, list[bool]] = defaultdict(list)
    for frame, scan in zip(frames, scans):
        centres = frame.labels.of_classes(cfg.DATASETS.CLASSES).boxes[:, :3]
        bounds = range_about(origin_of(scan, cfg), cfg)
        outside["MODEL.POINT_RANGE"].extend(~in_range(centres, bounds))
        if frame.calibration and not frame.all_round:
            seen = frame.calibration.in_view(centres, frame.size)
            outside["the camera's view, to which kitti: scans are cut"].extend(~seen)
    for place, each in outside.items():
        if sum(each) > _MANY_UNSEEN * len(each):
            yield f"{np.mean(each):.0%} of the boxes are outside {place}."
