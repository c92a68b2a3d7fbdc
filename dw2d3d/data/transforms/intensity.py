"""Bringing a scan's intensities to the scale of 0 to 1 that a network takes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from detectron2.config import CfgNode

KEY = "INPUT.LIDAR.INTENSITY_MAX"
UNIT, BYTE = 1, 255  # the tops of the two usual scales
ABOVE_UNIT = 1.5
BYTE_SHARE = 0.25  # of the intensities that are not 0; on the unit scale, only glints are above it


class IntensityScale(NamedTuple):
    top: float = UNIT  # the intensity that becomes 1; with 0, intensities are ignored
    adapts: bool = False  # whether each scan is read on the usual scale that it has

    @classmethod
    def of(cls, cfg: CfgNode) -> IntensityScale:
        top = cfg.INPUT.LIDAR.INTENSITY_MAX
        return cls(top, top in (UNIT, BYTE) and KEY not in cfg.DATASETS.KEEP)

    def top_for(self, scan: np.ndarray) -> float:
        """The top of the scale of these (N, 4) points."""
        if not self.adapts or not scan[:, 3].any():
            return self.top
        return BYTE if is_in_bytes(scan) else UNIT

    def apply(self, scan: np.ndarray) -> np.ndarray:
        """Return the (N, 4) points as float32, with their intensities scaled."""
        top, points = self.top_for(scan), scan.astype(np.float32)
        points[:, 3] *= 1 / top if top else 0
        return points

    def fits(self, scan: np.ndarray) -> bool:
        """Whether the scan can be from a sensor with this scale."""
        top = self.top_for(scan)
        return not top or top / 50 < top_intensity(scan) < top * 8


def is_in_bytes(scan: np.ndarray) -> bool:
    return bool((scan[:, 3] > ABOVE_UNIT).sum() > BYTE_SHARE * np.count_nonzero(scan[:, 3]))


def top_intensity(scan: np.ndarray) -> float:
    """The highest intensity, apart from outliers."""
    return float(np.quantile(np.abs(scan[:, 3]), 0.999)) if len(scan) else 0.0
