"""What every reader asks of its files, with errors that name the file."""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from PIL import ExifTags, Image

from dw2d3d.errors import MissingData, UserError
from dw2d3d.structures import limits

logger = logging.getLogger(__name__)

IMAGE_SUFFIXES: tuple[str, ...] = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
IMAGE_SUFFIXES += (".jfif", ".jpe", ".avif", ".jp2", ".gif", ".ppm", ".pgm", ".pnm", ".tga")
# Photos for which Pillow has no decoder: Apple's, JPEG XL, and cameras' raw files.
UNDECODED_SUFFIXES = (".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf")

_TURNED_SIDEWAYS = (5, 6, 7, 8)  # of EXIF's orientations
_PNG_TAGS = re.compile(rb"eXIf|Raw profile type exif|XML:com\.adobe\.xmp")
_PNG_TAIL = 2**16  # bytes; the most that a JPEG's EXIF data can be
_LITTER = re.compile(r"\._.*|\.DS_Store|Thumbs\.db|desktop\.ini")  # of file managers


class Layout(NamedTuple):
    """A format's folders, as shown to a user whose file is missing."""

    text: str

    def existing(self, path: Path, need: str = "") -> Path:
        if not path.exists():
            raise MissingData(path, self.text, need)
        return path


@contextmanager
def blaming(path: Path, content: str) -> Iterator[None]:
    """On a broken file, libraries raise errors of many kinds that do not name it."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UserError(f"{path} cannot be read as {content} ({cause})") from error


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """The image, checked and not yet decoded."""
    if path.suffix.lower() in UNDECODED_SUFFIXES:
        raise UserError(f"{path}: {path.suffix} images cannot be read. Convert it to JPEG or PNG.")
    # Given a name, Pillow would map a plain TIFF into memory, and scramble a sideways one.
    with blaming(path, "an image"), path.open("rb") as file, Image.open(file) as image:
        check_picture(image, path)
        yield image


def image_size(path: Path) -> tuple[int, int]:
    """The height and width from the header, once turned upright."""
    with open_image(path) as image:
        return upright_size(image, path)


def upright_size(image: Any, path: Path) -> tuple[int, int]:
    """The height and width of an image that was just opened."""
    # From Pillow 11, a TIFF's `size` is upright already.
    width, height = (image.tag_v2[256], image.tag_v2[257]) if image.format == "TIFF" else image.size
    return (width, height) if is_sideways(image, path) else (height, width)


def is_sideways(image: Image.Image, path: Path) -> bool:
    """Whether the orientation tag of an image that was just opened swaps its sides."""
    if image.format == "PNG":  # whose tags may follow its pixels, and are then read by decoding
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - _PNG_TAIL, 0))
            if _PNG_TAGS.search(file.read()):
                image.load()
    with suppress(Exception):  # damaged tags count as none, as in Detectron2
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _TURNED_SIDEWAYS
    return False


def check_picture(image: Image.Image, source: object) -> None:
    limits.PIXELS.check(image.width * image.height, source)
    if image.mode.startswith(("I", "F")):  # Pillow would clip its values at 255
        raise UserError(f"{source} has more than 8 bits to a pixel: scale it to 0–255 first")


def files_by_stem(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """A folder's visible files with these suffixes, in any letter case, sorted by name."""
    files: dict[str, Path] = {}
    for file in sorted(folder.glob("[!.]*")):
        if file.suffix.lower() in suffixes and files.setdefault(file.stem, file) != file:
            raise UserError(f"{files[file.stem]} and {file.name} are the same frame: keep one")
    return files


def note_unread(paths: Iterable[Path], reason: str) -> None:
    """Name files and folders that are passed over, with one line for each suffix."""
    kinds = defaultdict(list)
    for path in sorted(paths):
        if not _LITTER.fullmatch(path.name):
            kinds["/" if path.is_dir() else path.suffix.lower()].append(str(path))
    for names in kinds.values():
        logger.warning("note: not read, %s: %s", reason, first_few(names))


def first_few(items: list[str], separator: str = ", ") -> str:
    more = [f"and {len(items) - 5:,} more"] * (len(items) > 5)
    return separator.join(items[:5] + more)
