"""Working about a local origin, since scans may come in city or UTM coordinates.

MODEL.POINT_RANGE and the anchors' heights are in the user's coordinates. A network sees float32
coordinates about INPUT.LIDAR.ORIGIN, and a scan from another place is first moved so that its
centre lies on INPUT.LIDAR.SCAN_CENTRE.
"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dw2d3d.data.dataset import Record
from dw2d3d.data.formats.kitti import read_scan
from dw2d3d.data.io.cache import cached_folder
from dw2d3d.data.io.cloud_store import scan_versions

if TYPE_CHECKING:
    from detectron2.config import CfgNode

CENTRE_QUANTILES = (0.5, 0.5, 0.2)  # of x, y and z: near the sensor, and on the ground
FARTHEST_ROOM = 100  # metres from the origin


def in_range(boxes: np.ndarray, point_range: Sequence[float] | np.ndarray) -> np.ndarray:
    """(N,) which of (N, 3 or more) boxes or points have their centre in the range."""
    return ((boxes[:, :3] >= point_range[:3]) & (boxes[:, :3] < point_range[3:])).all(1)


def scan_centre(scan: np.ndarray) -> np.ndarray:
    """(3,) float64, which moves exactly as the (N, 3 or more) points do. 0 if there are none."""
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


def room_origin(cloud: np.ndarray) -> np.ndarray:
    """Likewise for VoteNet, which has no range, and reads only where points lie to one another."""
    centre = scan_centre(cloud)
    return centre * (np.abs(centre).max() > FARTHEST_ROOM)


def range_about(origin: np.ndarray, cfg: CfgNode) -> list[float]:
    """MODEL.POINT_RANGE in the coordinates of a scan with this origin."""
    return (cfg.MODEL.POINT_RANGE + np.tile(origin - cfg.INPUT.LIDAR.ORIGIN, 2)).tolist()


def about(rows: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """(N, 3 or more) points or boxes, about a (3,) origin."""
    return np.c_[rows[:, :3] - origin, rows[:, 3:]] if origin.any() else rows


def projection_about(projection: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """The (3, 4) projection that takes points about a (3,) origin to the same pixels."""
    return np.c_[projection[:, :3], projection @ np.r_[origin, 1]]


def local_records(cfg: CfgNode, records: list[Record]) -> list[Record]:
    """Training records, each with its "origin", and its "boxes" about that."""
    lidar = cfg.INPUT.LIDAR
    origins = np.tile(np.array(lidar.ORIGIN, float), (len(records), 1))
    if lidar.ALIGN_SCANS and lidar.SCAN_CENTRE:
        origins += _centres(records) - np.array(lidar.SCAN_CENTRE, float)
    return [
        {**record, "origin": origin, "boxes": about(record["boxes"], origin)}
        for record, origin in zip(records, origins)
    ]


def is_rounded(scan: np.ndarray) -> bool:
    """Whether its file holds coordinates in a type that moves them by centimetres."""
    return bool(np.spacing(np.abs(scan_centre(scan)).max().astype(scan.dtype)) > 0.02)


def _is_elsewhere(scan: np.ndarray, shift: np.ndarray, bounds: np.ndarray) -> bool:
    if (np.abs(shift) < (bounds[3:] - bounds[:3]) / 2).all():
        return False
    here, there = (in_range(points, bounds).mean() for points in (scan, about(scan, shift)))
    return bool(there > max(2 * here, 0.05))


def _centres(records: list[Record]) -> np.ndarray:
    """(N, 3), from the cache, or every start of a run would read every scan."""

    def write(folder: Path) -> None:
        with ThreadPoolExecutor(4) as pool:
            centres = list(pool.map(lambda record: scan_centre(read_scan(record)), records))
        np.save(folder / "centres.npy", centres)

    return np.load(cached_folder("centres", *scan_versions(records), write) / "centres.npy")
