"""Boxes as labelling tools leave them: rotated, drawn backwards, or empty."""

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
    """Enclose a box that is rotated about its centre, and whose sides may be negative.

    Both boxes are left, top, width, height.
    """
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
        """Add an object. With a `fault`, its box has been mended, or it is None and left out."""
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
    """Warn of bad boxes. If all are bad, the file has another convention, and is refused."""
    if message := bad_boxes(images):
        if not any(image.sound for image in images):
            raise UserError(f"no box is sound. There are {message}")
        logger.warning(message)
