"""Refusing scans in which a LiDAR detector could find nothing, and naming what would spoil them."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from detectron2.config import CfgNode

from dw2d3d.data.dataset import Dataset, Record, named_boxes, spread_sample
from dw2d3d.data.formats.kitti import read_scan
from dw2d3d.data.transforms.intensity import KEY, IntensityScale, top_intensity
from dw2d3d.data.transforms.origin import in_range, is_rounded, origin_of, range_about, scan_centre
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import detector_class
from dw2d3d.modeling.lidar.detector import AnchorDetector

logger = logging.getLogger(__name__)

ROUNDED = (
    "the coordinates are saved as float32, which this far from the origin rounds them by "
    "centimetres or more. Save them as float64 (.npy, .ply, .pcd), or as .las."
)
_SAMPLED_SCANS = 32
_MANY_UNSEEN = 0.1  # of the boxes; KITTI itself has a few


def check_scans(cfg: CfgNode, datasets: Mapping[str, Dataset]) -> None:
    """A sample of each data set."""
    detector = detector_class(cfg)
    if not issubclass(detector, AnchorDetector) or len(cfg.MODEL.POINT_RANGE) != 6:
        return
    for name, dataset in datasets.items():
        records = spread_sample(dataset.records, _SAMPLED_SCANS)
        scans = [np.zeros((0, 4))] * len(records)
        if "lidar" in detector.sensors:
            scans = list(map(read_scan, records))
            if not any(map(len, scans)):
                first = records[0]["scan_file"]
                raise UserError(f"{name}: its scans, such as {first}, hold no finite point")
        for note in (*notes_on(cfg, scans, name).values(), *_unseen_boxes(cfg, records, scans)):
            logger.warning("%s: %s", name, note)


def notes_on(cfg: CfgNode, scans: Sequence[np.ndarray], source: str) -> dict[str, str]:
    """By kind. Raises if none of the (N, 4) scans suits the model."""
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


def _unseen_boxes(cfg: CfgNode, records: list[Record], scans: list[np.ndarray]) -> Iterator[str]:
    """Notes on labelled objects that the model cannot see."""
    outside: dict[str, list[bool]] = defaultdict(list)
    for record, scan in zip(records, scans):
        if "boxes" in record:
            names, boxes = named_boxes(record)
            centres = boxes[np.isin(names, cfg.DATASETS.CLASSES), :3]
            bounds = range_about(origin_of(scan, cfg), cfg)
            outside["MODEL.POINT_RANGE"].extend(~in_range(centres, bounds))
            if camera := record.get("calibration"):
                seen = camera.in_view(centres, (record["height"], record["width"]))
                outside["the camera's view, to which kitti: scans are cut"].extend(~seen)
    for place, each in outside.items():
        if sum(each) > _MANY_UNSEEN * len(each):
            yield f"{np.mean(each):.0%} of the boxes are outside {place}."
