"""The look of ground truth and detections, whichever view their lines come from."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_KITTI_COLOURS = {"Car": "#2ee66b", "Pedestrian": "#ff5fa2", "Cyclist": "#ffc21f"}
_OTHER_COLOURS = ["#38c6ff", "#ff8438", "#b78cff", "#c6f03c", "#2fe0cf", "#ff6b61", "#7d9dff"]
_INK = "#10141c"
_DASH = 4  # in pixels
_OVERSAMPLING = 3  # Pillow does not smooth lines


def class_colour(name: str) -> str:
    """A colour that depends on the name alone, so that it is the same in every picture."""
    other = _OTHER_COLOURS[zlib.crc32(name.encode()) % len(_OTHER_COLOURS)]
    return _KITTI_COLOURS.get(name, other)


def draw_outlines(
    image: Image.Image,
    detections: Sequence[np.ndarray],
    names: Sequence[str],
    scores: np.ndarray,
    truth: Sequence[np.ndarray],
) -> Image.Image:
    """An RGB copy of the image with outlines on it. Each is (L, 2, 2): both ends of L lines."""
    if not len(detections) == len(names) == len(scores):
        raise ValueError(
            f"each box needs a name and a score, but there are {len(detections)} boxes, "
            f"{len(names)} names and {len(scores)} scores"
        )
    size = np.array(image.size) * _OVERSAMPLING
    weight = max(image.width / 1000, 1) * _OVERSAMPLING
    best_first = np.argsort(-np.asarray(scores), kind="stable")
    outlines = [_clip(lines * _OVERSAMPLING, size) for lines in detections]
    strokes = [(outlines[i], class_colour(names[i]), 1.8 * weight) for i in best_first[::-1]]
    # The ground truth goes on top, where even a perfect detection cannot hide it.
    for lines in truth:
        dashes = _dashes(_clip(lines * _OVERSAMPLING, size), _DASH * weight)
        strokes += [(dashes, _INK + "90", 1.7 * weight), (dashes, "white", weight)]

    picture = image.convert("RGB")
    _draw_smoothly(picture, strokes)
    tags = [
        (outlines[i].min((0, 1)) / _OVERSAMPLING, names[i], scores[i])
        for i in best_first
        if len(outlines[i])
    ]
    _draw_tags(picture, tags)
    return picture


def _draw_smoothly(picture: Image.Image, strokes: list[tuple[np.ndarray, str, float]]) -> None:
    """Oversampled (L, 2, 2) lines, with a colour and a width, on a layer just large enough."""
    ends = np.concatenate([np.zeros((0, 2, 2)), *(lines for lines, _, _ in strokes)])
    if not len(ends):
        return
    margin = max(width for _, _, width in strokes) + _OVERSAMPLING
    low = ((ends.min((0, 1)) - margin) // _OVERSAMPLING).clip(min=0).astype(int)
    high = np.minimum((ends.max((0, 1)) + margin) // _OVERSAMPLING, picture.size).astype(int)
    layer = Image.new("RGBA", tuple((high - low) * _OVERSAMPLING))
    pen = ImageDraw.Draw(layer)
    for lines, colour, width in strokes:
        for line in (lines - low * _OVERSAMPLING).reshape(-1, 4).tolist():
            pen.line(line, colour, round(width))
    layer = layer.reduce(_OVERSAMPLING)
    picture.paste(layer, tuple(low), mask=layer)


def _draw_tags(picture: Image.Image, tags: list[tuple[np.ndarray, str, float]]) -> None:
    """Write each name and score above its corner, unless that would cover an earlier tag."""
    pen = ImageDraw.Draw(picture)
    size = max(10, picture.width // 100)
    font = ImageFont.load_default(size)
    taken = np.zeros((0, 4))
    for (x, y), name, score in tags:
        text = f"{name} {score:.2f}"
        width, height = pen.textlength(text, font) + 4, size + 2
        x, y = round(min(x, picture.width - width)), round(max(y - height - 1, 0))
        tag = (x, y, x + width, y + height)
        if not ((taken[:, :2] < tag[2:]) & (taken[:, 2:] > tag[:2])).all(1).any():
            pen.rounded_rectangle(tag, 2, class_colour(name))
            pen.text((x + 2, y), text, _INK, font)
            taken = np.vstack([taken, tag])


def _clip(lines: np.ndarray, size: np.ndarray) -> np.ndarray:
    """What lies within (width, height) of (L, 2, 2) lines."""
    lines = lines[np.isfinite(lines).all((1, 2))]
    start, step = lines[:, 0], lines[:, 1] - lines[:, 0]
    crossings = np.stack([-0.5 - start, size + 0.5 - start]) / np.where(step == 0, 1e-9, step)
    shares = np.c_[crossings.min(0).max(1).clip(min=0), crossings.max(0).min(1).clip(max=1)]
    return (start[:, None] + shares[..., None] * step[:, None])[shares[:, 0] < shares[:, 1]]


def _dashes(lines: np.ndarray, length: float) -> np.ndarray:
    """(L, 2, 2) lines → (D, 2, 2) dashes, with one at each end of a line so that corners show."""
    dashes = [
        np.linspace(start, end, 2 * round(np.hypot(*(end - start)) / (2 * length)) + 2)
        for start, end in lines
    ]
    return np.concatenate([np.zeros((0, 2)), *dashes]).reshape(-1, 2, 2)
