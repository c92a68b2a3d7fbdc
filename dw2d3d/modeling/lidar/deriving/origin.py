"""Where the training scans lie, and whether each must be moved to one place."""

from __future__ import annotations

import numpy as np

from dw2d3d.config.choices import Choices
from dw2d3d.data.transforms.origin import in_range, scan_centre

_GROUND_IN_RANGE = (0.5, 0.5, 0.3)  # shares of its sides; the height is that of KITTI's recipes
_HIGHEST_SENSOR = 4  # metres. Scaling a scene about a farther origin lifts it off its anchors


def derive_origin(choices: Choices, scans: list[np.ndarray]) -> None:
    """From a sample of scans. Those that are given about their sensor stay as they are."""
    if not (scans := [scan for scan in scans if len(scan)]):
        return
    centres = np.array([scan_centre(scan) for scan in scans])
    usual = np.median(centres, 0)
    distances = (np.linalg.norm(scan[:, :3] - c, axis=1) for scan, c in zip(scans, centres))
    reach = np.median([np.quantile(each, 0.95) for each in distances])
    spread = np.linalg.norm(centres - usual, axis=1).max()
    if max(np.hypot(*usual[:2]), spread) > reach or abs(usual[2]) > _HIGHEST_SENSOR:
        aligns, bounds = True, np.array(choices.cfg.MODEL.POINT_RANGE)
        if not choices.is_open("MODEL.POINT_RANGE") and len(bounds) == 6:
            # The user's range is a place on the map, or else says only how much of a scan to take.
            sides = bounds[3:] - bounds[:3]
            place = bounds + sides[2] * np.array([0, 0, -1, 0, 0, 1])
            aligns = not in_range(centres, place).all()
            if not in_range(usual[None], place)[0]:
                usual = bounds[:3] + sides * _GROUND_IN_RANGE
        choices.settle("INPUT.LIDAR.ORIGIN", usual.round(2).tolist())
        choices.settle("INPUT.LIDAR.ALIGN_SCANS", aligns)
    choices.settle("INPUT.LIDAR.SCAN_CENTRE", usual.round(2).tolist())
