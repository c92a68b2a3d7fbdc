"""Checks of 2D boxes, against their images and against a detector's input size and anchors."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from dw2d3d.data.formats.boxes_2d import bad_boxes
from dw2d3d.data.io.files import first_few
from dw2d3d.data.io.images import image_faults, image_size
from dw2d3d.errors import UserError
from dw2d3d.structures import Frame
from dw2d3d.tools.check_data.report import Report

_SLACK = 2  # pixels by which tools' boxes leave an image through rounding
_TINY = 4  # pixels, after resizing


def check_images(report: Report, cfg: CfgNode, frames: list[Frame]) -> None:
    truths = [frame.labels for frame in frames]
    if message := bad_boxes(truths):
        report.problems["bad_boxes"] = message
    boxes, names = map(np.concatenate, zip(*((each.boxes, each.names) for each in truths)))
    actual = _check_files(report, frames)
    images = actual.repeat([len(each.names) for each in truths], 0)  # (N, 2) width and height
    _check_conventions(report, boxes, images)

    sides, outside = boxes[:, 2:] - boxes[:, :2], ~_fit(boxes, images)
    is_empty = (boxes[:, 2:].clip(0, images) <= boxes[:, :2].clip(0, images)).any(1)
    shortest, longest = max(cfg.INPUT.MIN_SIZE_TRAIN), cfg.INPUT.MAX_SIZE_TRAIN
    scales = np.minimum(shortest / images.min(1), longest / images.max(1)) if shortest else 1
    resized = sides * np.reshape(scales, (-1, 1))
    report.settings["INPUT.MIN_SIZE_TRAIN"] = list(cfg.INPUT.MIN_SIZE_TRAIN)
    report.settings["INPUT.MAX_SIZE_TRAIN"] = longest
    for name, row in report.classes.items():
        own = names == name
        row["median_size"] = np.median(sides[own], 0).round(1).tolist()
        row.update(without_area=int(is_empty[own].sum()), leave_image=int(outside[own].sum()))
    if is_empty.any():
        report.notes.append(
            f"{is_empty.sum()} box(es) have no area in their image. Training skips them, and "
            "evaluation counts them as missed."
        )
    if (tiny := np.mean(resized.min(1) < _TINY)) > 0.5 and "normalised" not in report.problems:
        report.problems["tiny_boxes"] = (
            f"{tiny:.0%} of the boxes are under {_TINY} pixels once resized. Raise "
            "INPUT.MIN_SIZE_TRAIN and the other sizes, or cut the images into tiles."
        )
    keys = "MODEL.ANCHOR_GENERATOR.SIZES and ASPECT_RATIOS"
    report.add_anchor_coverage(cfg, names, np.c_[0 * resized, resized], keys)


def _fit(boxes: np.ndarray, images: np.ndarray) -> np.ndarray:
    """(N,) which (N, 4) boxes lie in images of (N, 2) width and height."""
    is_proper = boxes[:, 2:] >= boxes[:, :2]
    return (is_proper & (boxes[:, :2] >= -_SLACK) & (boxes[:, 2:] <= images + _SLACK)).all(1)


def _check_files(report: Report, frames: list[Frame]) -> np.ndarray:
    """Report bad images, and return the (N, 2) widths and heights, as stated if unreadable."""
    sizes = [frame.size[::-1] for frame in frames]
    kinds: dict[str, list[str]] = {"image_size": [], "unreadable_images": []}
    faults = image_faults(frames)
    for position, frame in enumerate(frames):
        stated = sizes[position]
        with suppress(UserError):
            sizes[position] = image_size(Path(frame.file))[::-1]
        if position in faults:
            kind = "unreadable_images" if sizes[position] == stated else "image_size"
            kinds[kind].append(faults[position])
    for kind, own in kinds.items():
        if own:
            listing = first_few(own, "; ")
            report.problems[kind] = f"{len(own):,} image(s) would stop training. {listing}"
    return np.array(sizes)


def _check_conventions(report: Report, boxes: np.ndarray, images: np.ndarray) -> None:
    """A wrong convention takes boxes out of their image, and undoing it brings them all back."""
    corner, sides = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    if np.mean(boxes.max(1) <= 2) > 0.9:
        report.problems["normalised"] = "The boxes seem to be shares of the image, not pixels."
        return
    outside = np.mean(~_fit(boxes, images))
    undone = {
        "corners_for_size": ("x1, y1, x2, y2, not left, top, width, height", np.c_[corner, sides]),
        "centre_for_corner": (
            "given by their centre, not their corner",
            boxes - np.tile(sides, 2) / 2,
        ),
        "swapped_x_y": ("given with y before x", boxes[:, [1, 0, 3, 2]]),
    }
    for kind, (message, fixed) in undone.items():
        left = np.mean(~_fit(fixed, images))
        if left < outside / 10 and outside > max(0.02, 2 / len(boxes)):
            report.problems[kind] = (
                f"The boxes seem to be {message}: {outside:.0%} leave their image, and {left:.0%} "
                "would then."
            )
            return
    if outside > 0.25:
        report.problems["outside_image"] = (
            f"{outside:.0%} of the boxes leave their image. Were the images resized since?"
        )
