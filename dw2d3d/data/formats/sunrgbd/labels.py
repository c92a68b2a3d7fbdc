"""A frame's objects, and their conversion from and to SUN RGB-D's conventions."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dw2d3d.data.formats.sunrgbd.camera import PIXEL_SHIFT
from dw2d3d.errors import UserError
from dw2d3d.structures import limits
from dw2d3d.structures.text import parse_numbers, read_lines

CLASSES = (
    "bed",
    "table",
    "sofa",
    "chair",
    "toilet",
    "desk",
    "dresser",
    "night_stand",
    "bookshelf",
    "bathtub",
)
LABEL_FOLDERS = {1: "label_v1", 2: "label"}

_NUMBERS = 12  # left, top, width, height; centroid; coeffs; the facing vector's x and y
_SWAPPED = [1, 0, 2]  # the coeffs are half of w, l and h


class Objects(NamedTuple):
    names: np.ndarray  # (N,) str
    boxes: np.ndarray  # (N, 7)
    boxes_2d: np.ndarray  # (N, 4): x1, y1, x2, y2, where pixel i covers [i, i + 1)

    @classmethod
    def from_rows(cls, names: Sequence[str], rows: Sequence[Sequence[float]]) -> Objects:
        """From the twelve numbers that a label file has for each object."""
        table = np.array(rows, dtype=float).reshape(-1, _NUMBERS)
        corner, extent, centre, coeffs, facing = np.split(table, [2, 4, 7, 10], axis=1)
        yaw = np.arctan2(facing[:, 1], facing[:, 0])
        return cls(
            np.array(["_".join(name.lower().split()) for name in names], dtype=str),
            np.column_stack([centre, 2 * np.abs(coeffs[:, _SWAPPED]), yaw]),
            np.column_stack([corner, corner + extent]) - PIXEL_SHIFT,
        )

    @classmethod
    def read(cls, path: Path) -> Objects:
        names, rows = [], []
        lines = read_lines(path)
        limits.BOXES_3D.check(len(lines), path)
        for line, text in lines:
            words = text.split()
            name = words[:-_NUMBERS]
            # A name may have several words, but a number among them is a field too many.
            if not name or not all(word[0].isalpha() for word in name[1:]):
                raise UserError(
                    f"{path}, line {line}: expected a class and {_NUMBERS} numbers, "
                    f"found {len(words)} fields"
                )
            names.append(" ".join(name))
            rows.append(parse_numbers(words[-_NUMBERS:], path, line))
        return cls.from_rows(names, rows)

    def write(self, path: Path) -> None:
        start, end = np.split(self.boxes_2d, 2, axis=1)
        centre, sizes, yaw = np.split(self.boxes, [3, 6], axis=1)
        columns = [start + PIXEL_SHIFT, end - start, centre, sizes[:, _SWAPPED] / 2]
        rows = np.column_stack([*columns, np.cos(yaw), np.sin(yaw)])
        lines = [[name, *(f"{x:.6f}" for x in row)] for name, row in zip(self.names, rows)]
        path.write_text("".join(" ".join(line) + "\n" for line in lines), encoding="utf-8")
