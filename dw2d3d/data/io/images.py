"""The pixels of image files, and whether they are those that a record describes."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from detectron2.data.detection_utils import _apply_exif_orientation, convert_PIL_to_numpy
from detectron2.utils.file_io import PathManager

from dw2d3d.data.dataset import Record
from dw2d3d.data.io.files import first_few, is_sideways, open_image, upright_size
from dw2d3d.errors import UserError


def read_image(file_name: str, colours: str) -> np.ndarray:
    """The upright (H, W, C) pixels, in an INPUT.FORMAT."""
    with open_image(_local(file_name)) as image:
        image.load()  # This turns a TIFF and drops its tag. Detectron2 reads the tag before that.
        return convert_PIL_to_numpy(_apply_exif_orientation(image), colours)


def check_image(record: Record, *, decode: bool = True) -> None:
    """That the record's image has the size that it states and, with `decode`, is whole."""
    path = _local(record["file_name"])
    with open_image(path) as image:
        height, width = upright_size(image, path)
        stated = record.get("width", width), record.get("height", height)
        if stated != (width, height):
            message = "{}: its boxes are for {:g} × {:g} pixels, but it has {} × {}"
            message = message.format(path, *stated, width, height)
            if stated == (height, width) and is_sideways(image, path):
                message += (
                    " once turned by its EXIF orientation tag. If the boxes were drawn on the "
                    "stored pixels, remove the tag (exiftool -Orientation= FOLDER); if on the "
                    "upright image, swap the width and height in the labels"
                )
            raise UserError(message)
        if decode:
            image.draft(None, (1, 1))  # a JPEG is then read to its end in a fraction of the time
            image.load()


def image_faults(records: Sequence[Record], *, decode: bool = True) -> dict[int, str]:
    """Why each image that cannot be used cannot, by its record's position."""

    def fault(record: Record) -> str:
        try:
            check_image(record, decode=decode)
        except UserError as error:
            return str(error)
        return ""

    with ThreadPoolExecutor(8) as pool:  # decoders and disks both let other threads run
        return {position: text for position, text in enumerate(pool.map(fault, records)) if text}


def check_images(records: Sequence[Record], what: str, *, decode: bool = True) -> None:
    """Refuse, with one message, all that would stop a run later."""
    if faults := list(image_faults(records, decode=decode).values()):
        listing = first_few(faults, "\n  ")
        raise UserError(f"{len(faults):,} image(s) of {what} cannot be used:\n  {listing}")


def _local(file_name: str) -> Path:
    """A registered data set may give URLs."""
    return Path(PathManager.get_local_path(file_name) if "://" in str(file_name) else file_name)
