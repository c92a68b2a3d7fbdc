"""The pixels of image files, and whether they are those that a frame's labels are for."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.data.detection_utils import _apply_exif_orientation, convert_PIL_to_numpy
from detectron2.utils.file_io import PathManager
from PIL import ExifTags, Image

from dw2d3d.data.io.files import blaming, first_few
from dw2d3d.errors import UserError
from dw2d3d.structures import Frame, limits

IMAGE_SUFFIXES: tuple[str, ...] = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
IMAGE_SUFFIXES += (".jfif", ".jpe", ".avif", ".jp2", ".gif", ".ppm", ".pgm", ".pnm", ".tga")
# Photos for which Pillow has no decoder: Apple's, JPEG XL, and cameras' raw files.
UNDECODED_SUFFIXES = (".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf")

_SIDEWAYS = (5, 6, 7, 8)  # of EXIF's orientations
_PNG_TAGS = re.compile(rb"eXIf|Raw profile type exif|XML:com\.adobe\.xmp")
_PNG_TAIL = 2**16  # bytes; the most that a JPEG's EXIF data can be


@contextmanager
def open_image(name: str | Path) -> Iterator[Image.Image]:
    """Open and check an image without decoding it. A registered data set may give a URL."""
    path = Path(PathManager.get_local_path(name) if "://" in str(name) else name)
    if path.suffix.lower() in UNDECODED_SUFFIXES:
        raise UserError(f"{path}: {path.suffix} images cannot be read. Convert it to JPEG or PNG.")
    # Given a name, Pillow would map a plain TIFF into memory, and scramble a sideways one.
    with blaming(path, "an image"), path.open("rb") as file, Image.open(file) as image:
        check_picture(image, path)
        yield image


def image_size(path: str | Path) -> tuple[int, int]:
    """The height and width from the header, after EXIF's orientation is applied."""
    with open_image(path) as image:
        return _upright_size(image)


def _upright_size(image: Any) -> tuple[int, int]:
    """The height and width of an image that was just opened."""
    # From Pillow 11, a TIFF's `size` is upright already.
    width, height = (image.tag_v2[256], image.tag_v2[257]) if image.format == "TIFF" else image.size
    return (width, height) if _is_sideways(image) else (height, width)


def _is_sideways(image: Any) -> bool:
    """Whether the orientation tag of an image that was just opened swaps its sides."""
    # A PNG's tags may follow its pixels, and Pillow then finds them only by decoding.
    if image.format == "PNG" and image.fp:
        image.fp.seek(max(image.fp.seek(0, os.SEEK_END) - _PNG_TAIL, 0))
        if _PNG_TAGS.search(image.fp.read()):
            image.load()
    with suppress(Exception):  # damaged tags count as none, as in Detectron2
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _SIDEWAYS
    return False


def check_picture(image: Image.Image, source: object) -> None:
    limits.PIXELS.check(image.width * image.height, source)
    if image.mode.startswith(("I", "F")):  # Pillow would clip its values at 255
        raise UserError(f"{source} has more than 8 bits to a pixel: scale it to 0–255 first")


def read_image(frame: Frame, colours: str) -> np.ndarray:
    """The upright (H, W, C) pixels, in an INPUT.FORMAT."""
    if frame.image is None:
        return convert_PIL_to_numpy(frame.picture, colours)
    with open_image(frame.image) as image:
        image.load()  # This rotates a TIFF and drops its tag. Detectron2 reads the tag before that.
        return convert_PIL_to_numpy(_apply_exif_orientation(image), colours)


def check_image(path: str | Path, size: tuple[float, float], *, decode: bool = True) -> None:
    """Check that the image has this height and width and, with `decode`, is whole."""
    stated = size[::-1]
    with open_image(path) as image:
        height, width = _upright_size(image)
        if stated != (width, height):
            message = "{}: its boxes are for {:g} × {:g} pixels, but it has {} × {}"
            message = message.format(path, *stated, width, height)
            if stated == (height, width) and _is_sideways(image):
                message += (
                    " once rotated by its EXIF orientation tag. If the boxes were drawn on the "
                    "stored pixels, remove the tag (exiftool -Orientation= FOLDER); if on the "
                    "upright image, swap the width and height in the labels"
                )
            raise UserError(message)
        if decode:
            image.draft(None, (1, 1))  # a JPEG is then read to its end in a fraction of the time
            image.load()


def image_faults(frames: Sequence[Frame], *, decode: bool = True) -> dict[int, str]:
    """Return the error message of each unusable image, by its frame's position."""

    def fault(frame: Frame) -> str:
        try:
            check_image(str(frame.image), frame.size, decode=decode)
        except UserError as error:
            return str(error)
        return ""

    with ThreadPoolExecutor(8) as pool:  # decoders and disks both let other threads run
        return {position: text for position, text in enumerate(pool.map(fault, frames)) if text}


def check_images(frames: Sequence[Frame], what: str, *, decode: bool = True) -> None:
    """Refuse, with one message, all that would stop a run later."""
    if faults := list(image_faults(frames, decode=decode).values()):
        listing = first_few(faults, "\n  ")
        raise UserError(f"{len(faults):,} image(s) of {what} cannot be used:\n  {listing}")
