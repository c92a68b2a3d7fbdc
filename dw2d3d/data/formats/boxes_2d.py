"""Boxes as labelling tools leave them: turned, drawn backwards, or empty."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from typing import Any

from dw2d3d.data.dataset import Record
from dw2d3d.data.io.files import first_few
from dw2d3d.errors import UserError

logger = logging.getLogger(__name__)


def upright_hull(box: Sequence[float], degrees: float = 0) -> list[float]:
    """Of a box turned about its centre. Both are left, top, width, height; its own of any sign."""
    x, y, w, h = box
    if not math.isfinite(degrees):
        raise ValueError(f"rotation must be finite, not {degrees}")
    cos, sin = (round(abs(f(math.radians(degrees))), 15) for f in (math.cos, math.sin))
    width, height = abs(w) * cos + abs(h) * sin, abs(w) * sin + abs(h) * cos
    return [x + (w - width) / 2, y + (h - height) / 2, width, height]


def add_object(record: Record, annotation: dict[str, Any] | None, fault: str, place: str) -> None:
    """A box with a `fault` has been mended, or is None."""
    if fault:
        record.setdefault("bad_boxes", []).append(f"{place}: {fault}")
    if annotation:
        record["annotations"].append({**annotation, "mended": True} if fault else annotation)


def bad_boxes(records: Sequence[Record]) -> str:
    """A count and list of the faults that `add_object` has met; empty if there is none."""
    faults = [fault for record in records for fault in record.get("bad_boxes", ())]
    return f"{len(faults):,} bad box(es): {first_few(faults, '; ')}" if faults else ""


def check_boxes(records: Sequence[Record]) -> None:
    """Name the bad ones. If none is sound, they are no slips, but another convention."""
    if message := bad_boxes(records):
        if all(a.get("mended") for record in records for a in record["annotations"]):
            raise UserError(f"no box is sound. There are {message}")
        logger.warning(message)
