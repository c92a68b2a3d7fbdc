"""Refusing scans in which a LiDAR detector could find nothing, and naming what would spoil them."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence

import numpy as np
from detectron2.config import CfgNode

from dw2d3d.data.dataset import Dataset, spread_sample
from dw2d3d.data.intensity import KEY, IntensityScale, top_intensity
from dw2d3d.data.kitti import read_scan
from dw2d3d.data.origin import in_range, is_rounded, origin_of, range_about, scan_centre
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import detector_class

logger = logging.getLogger(__name__)

ROUNDED = (
    "the coordinates are saved as float32, which this far from the origin rounds them by "
    "centimetres or more. Save them as float64 (.npy, .ply, .pcd), or as .las."
)
_SAMPLED_SCANS = 32


def check_scans(cfg: CfgNode, datasets: Mapping[str, Dataset]) -> None:
    """A sample of each data set."""
    if "lidar" in getattr(detector_class(cfg), "sensors", ()):
        for name, dataset in datasets.items():
            scans = list(map(read_scan, spread_sample(dataset.records, _SAMPLED_SCANS)))
            for note in notes_on(cfg, scans, name).values():
                logger.warning("%s: %s", name, note)


def notes_on(cfg: CfgNode, scans: Sequence[np.ndarray], source: str) -> dict[str, str]:
    """By kind. Raises if none of the (N, 4) scans suits the model."""
    if not (scans := [scan for scan in scans if len(scan)]) or len(cfg.MODEL.POINT_RANGE) != 6:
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
    elif others := {scale.top_for(scan) for scan in scans} - {scale.top}:
        notes["scale"] = f"intensities are read on a scale of 0 to {min(others)}; {KEY} sets one."
    return notes
