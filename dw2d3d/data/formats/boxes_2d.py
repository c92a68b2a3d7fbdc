"""Boxes as labelling tools leave them: turned, drawn backwards, or empty."""

from __future__ import annotations

import logging
import math
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from dw2d3d.data.io.files import first_few
from dw2d3d.errors import UserError
from dw2d3d.structures.frame import Annotation, Labels

logger = logging.getLogger(__name__)


def upright_hull(box: Sequence[float], degrees: float = 0) -> list[float]:
    """Of a box turned about its centre. Both are left, top, width, height; its own of any sign."""
    x, y, w, h = box
    if not math.isfinite(degrees):
        raise ValueError(f"rotation must be finite, not {degrees}")
    cos, sin = (round(abs(f(math.radians(degrees))), 15) for f in (math.cos, math.sin))
    width, height = abs(w) * cos + abs(h) * sin, abs(w) * sin + abs(h) * cos
    return [x + (w - width) / 2, y + (h - height) / 2, width, height]


class Objects2D:
    """Gathers one image's objects, and the faults in their boxes."""

    def __init__(self) -> None:
        self.annotations: list[Annotation] = []
        self.faults: list[str] = []
        self.sound = 0

    def add(self, annotation: Annotation | None, fault: str, place: str) -> None:
        """A box with a `fault` has been mended, or is None."""
        self.faults += [f"{place}: {fault}"] if fault else []
        self.annotations += [annotation] if annotation else []
        self.sound += not fault

    def labels(self, file: Path | None = None) -> Labels:
        return Labels.of_annotations(self.annotations, file=file, faults=self.faults)


def bad_boxes(images: Iterable[Objects2D | Labels]) -> str:
    """A count and list of their faults; empty if there is none."""
    faults = [fault for image in images for fault in image.faults]
    return f"{len(faults):,} bad box(es): {first_few(faults, '; ')}" if faults else ""


def check_boxes(images: Collection[Objects2D]) -> None:
    """Name the bad ones. If none is sound, they are no slips, but another convention."""
    if message := bad_boxes(images):
        if not any(image.sound for image in images):
            raise UserError(f"no box is sound. There are {message}")
        logger.warning(message)
