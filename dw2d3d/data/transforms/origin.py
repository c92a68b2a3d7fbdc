"""Working about a local origin, since scans may come in city or UTM coordinates.

MODEL.POINT_RANGE and the anchors' heights are in the user's coordinates. A network sees float32
coordinates about INPUT.LIDAR.ORIGIN, and a scan from another place is first moved so that its
centre lies on INPUT.LIDAR.SCAN_CENTRE.
"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from dw2d3d.data.io.cache import cached_folder
from dw2d3d.data.io.cloud_store import scan_versions
from dw2d3d.data.io.scans import FARTHEST_INDOOR, read_scan
from dw2d3d.structures import Frame, Labels

CENTRE_QUANTILES = (0.5, 0.5, 0.2)  # of x, y and z: near the sensor, and on the ground


def in_range(boxes: np.ndarray, point_range: Sequence[float] | np.ndarray) -> np.ndarray:
    """(N,) which of (N, 3 or more) boxes or points have their centre in the range."""
    return ((boxes[:, :3] >= point_range[:3]) & (boxes[:, :3] < point_range[3:])).all(1)


def scan_centre(scan: np.ndarray) -> np.ndarray:
    """Return a (3,) centre that shifts exactly as the (N, 3 or more) points do; 0 if empty."""
    if not len(scan):
        return np.zeros(3)
    quantiles = enumerate(CENTRE_QUANTILES)
    return np.array([np.quantile(scan[:, i], q, method="lower") for i, q in quantiles], float)


def origin_of(scan: np.ndarray, cfg: CfgNode) -> np.ndarray:
    """(3,) the place in a scan's own coordinates that the network takes for (0, 0, 0)."""
    lidar, bounds = cfg.INPUT.LIDAR, np.array(cfg.MODEL.POINT_RANGE)
    if not lidar.SCAN_CENTRE or not len(scan):
        return np.array(lidar.ORIGIN, float)
    shift = scan_centre(scan) - np.array(lidar.SCAN_CENTRE, float)
    return lidar.ORIGIN + shift * (lidar.ALIGN_SCANS or _is_elsewhere(scan, shift, bounds))


def indoor_origin(cloud: np.ndarray) -> np.ndarray:
    """The origin of an indoor scene. VoteNet has no range, and reads only relative positions."""
    centre = scan_centre(cloud)
    return centre * (np.abs(centre).max() > FARTHEST_INDOOR)


def range_about(origin: np.ndarray, cfg: CfgNode) -> list[float]:
    """MODEL.POINT_RANGE in the coordinates of a scan with this origin."""
    return (cfg.MODEL.POINT_RANGE + np.tile(origin - cfg.INPUT.LIDAR.ORIGIN, 2)).tolist()


def range_in(frame: Frame, cfg: CfgNode) -> list[float]:
    """MODEL.POINT_RANGE in the coordinates of this frame's scan."""
    return range_about(origin_of(read_scan(frame), cfg), cfg)


def about(rows: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Measure (N, 3 or more) points or boxes from a (3,) origin."""
    return np.c_[rows[:, :3] - origin, rows[:, 3:]] if origin.any() else rows


def local_projection(frame: Frame) -> np.ndarray:
    """Return the (3, 4) projection to pixels, of points measured from the frame's origin."""
    assert frame.calibration
    projection = frame.calibration.lidar_to_image
    return np.c_[projection[:, :3], projection @ np.r_[frame.origin, 1]]


def with_origin(frame: Frame, origin: np.ndarray) -> Frame:
    labels = replace(frame.labels, boxes=about(frame.labels.boxes, origin))
    return replace(frame, origin=origin, labels=labels)


def local_frames(cfg: CfgNode, frames: list[Frame]) -> list[Frame]:
    """Give each LiDAR training frame its origin, and measure its boxes from there."""
    lidar = cfg.INPUT.LIDAR
    origins = np.tile(np.array(lidar.ORIGIN, float), (len(frames), 1))
    if lidar.ALIGN_SCANS and lidar.SCAN_CENTRE:
        origins += _centres(frames) - np.array(lidar.SCAN_CENTRE, float)
    return list(map(with_origin, frames, origins))


def objects_in_range_frame(cfg: CfgNode, frames: list[Frame]) -> Labels:
    """All the frames' objects, where training puts them in MODEL.POINT_RANGE's coordinates."""
    truths = [frame.labels for frame in local_frames(cfg, frames)]
    names, boxes = (np.concatenate(x) for x in zip(*((x.names, x.boxes) for x in truths)))
    return Labels(names, about(boxes, -np.array(cfg.INPUT.LIDAR.ORIGIN)))


def is_rounded(scan: np.ndarray) -> bool:
    """Whether the scan lies so far out that its dtype rounds coordinates by centimetres."""
    return bool(np.spacing(np.abs(scan_centre(scan)).max().astype(scan.dtype)) > 0.02)


def _is_elsewhere(scan: np.ndarray, shift: np.ndarray, bounds: np.ndarray) -> bool:
    if (np.abs(shift) < (bounds[3:] - bounds[:3]) / 2).all():
        return False
    here, there = (in_range(points, bounds).mean() for points in (scan, about(scan, shift)))
    return bool(there > max(2 * here, 0.05))


def _centres(frames: list[Frame]) -> np.ndarray:
    """The scans' (N, 3) centres. They are cached, or each run would start by reading them all."""

    def write(folder: Path) -> None:
        with ThreadPoolExecutor(4) as pool:
            centres = list(pool.map(lambda frame: scan_centre(read_scan(frame)), frames))
        np.save(folder / "centres.npy", centres)

    return np.load(cached_folder("centres", *scan_versions(frames), write) / "centres.npy")
