"""What a check finds."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from tabulate import tabulate

from dw2d3d.modeling.build import spec_of

_FEW_BOXES = 10  # of a class: too few to judge it by


@dataclass
class Report:
    dataset: str
    frames: int
    boxes: int = 0
    empty_frames: int = 0
    classes: dict[str, dict[str, Any]] = field(default_factory=dict)  # figures by class name
    settings: dict[str, Any] = field(default_factory=dict)  # what the data was checked against
    problems: dict[str, str] = field(default_factory=dict)  # by kind
    notes: list[str] = field(default_factory=list)  # what clean data also has
    pictures: list[str] = field(default_factory=list)

    def add_anchor_coverage(
        self, cfg: CfgNode, names: np.ndarray, boxes: np.ndarray, keys: str
    ) -> None:
        """Match the boxes, as the model sees them, to any anchors. The advice names `keys`."""
        poor = []
        for name in np.unique(names).tolist():
            matched = spec_of(cfg).derivation.matches_anchors(cfg, name, boxes[names == name])
            if matched is not None:
                self.classes[name]["anchor_coverage"] = coverage = round(float(matched.mean()), 2)
                poor += [name] * (len(matched) >= _FEW_BOXES and coverage < 0.5)
        if poor:
            self.problems["anchors"] = f"Most boxes of {', '.join(poor)} get no anchor. See {keys}."

    def __str__(self) -> str:
        parts = [
            f"{self.dataset}: {self.frames:,} frames, {self.empty_frames:,} of them with no "
            f"object; {self.boxes:,} boxes"
        ]
        if self.classes:
            keys = list({key: None for row in self.classes.values() for key in row})
            rows = [[name, *map(row.get, keys)] for name, row in self.classes.items()]
            headers = ["", *(key.replace("_", " ") for key in keys)]
            parts.append(tabulate(rows, headers, missingval="-", disable_numparse=[0]))
        parts.append("\n".join(f"{key} {value}" for key, value in self.settings.items()))
        parts.append(_listed("note", self.notes))
        parts.append(_listed("PROBLEM", list(self.problems.values())) or "No problem was found.")
        return "\n\n".join(filter(None, parts))


def _listed(label: str, texts: list[str]) -> str:
    return "\n".join(textwrap.fill(f"{label}: {x}", 100, subsequent_indent="  ") for x in texts)
