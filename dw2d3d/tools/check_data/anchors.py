"""Whether a detector's anchors, if it has any, suit each class."""

from __future__ import annotations

import numpy as np
from detectron2.config import CfgNode

from dw2d3d.modeling.build import spec_of
from dw2d3d.tools.check_data.report import Report

_FEW_BOXES = 10  # of a class: too few to judge it by


def check_anchors(
    report: Report, cfg: CfgNode, names: np.ndarray, boxes: np.ndarray, keys: str
) -> None:
    """The boxes are as the model sees them. The advice names `keys`."""
    unmatched = []
    for name in np.unique(names).tolist():
        matched = spec_of(cfg).derivation.matches_anchors(cfg, name, boxes[names == name])
        if matched is not None:
            report.classes[name]["anchor_coverage"] = coverage = round(float(matched.mean()), 2)
            unmatched += [name] * (len(matched) >= _FEW_BOXES and coverage < 0.5)
    if unmatched:
        report.problems["anchors"] = (
            f"Most boxes of {', '.join(unmatched)} get no anchor. See {keys}."
        )
