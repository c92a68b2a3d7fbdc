"""The pixels of image files, and whether they are those that a frame's labels are for."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from detectron2.data.detection_utils import _apply_exif_orientation, convert_PIL_to_numpy
from detectron2.utils.file_io import PathManager

from dw2d3d.data.io.files import first_few, is_sideways, open_image, upright_size
from dw2d3d.errors import UserError
from dw2d3d.structures import Frame


def read_image(frame: Frame, colours: str) -> np.ndarray:
    """The upright (H, W, C) pixels, in an INPUT.FORMAT."""
    if frame.image is None:
        return convert_PIL_to_numpy(frame.picture, colours)
    with open_image(_local(frame.image)) as image:
        image.load()  # This turns a TIFF and drops its tag. Detectron2 reads the tag before that.
        pixels = convert_PIL_to_numpy(_apply_exif_orientation(image), colours)
    if pixels.shape[:2] != frame.size:
        check_image(frame.image, frame.size)  # which says why
    return pixels


def check_image(file: str | Path, size: tuple[float, float], *, decode: bool = True) -> None:
    """That the image has this height and width and, with `decode`, is whole."""
    path, stated = _local(file), size[::-1]
    with open_image(path) as image:
        height, width = upright_size(image, path)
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


def image_faults(frames: Sequence[Frame], *, decode: bool = True) -> dict[int, str]:
    """Why each image that cannot be used cannot, by its frame's position."""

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


def _local(file_name: str | Path) -> Path:
    """A registered data set may give URLs."""
    return Path(PathManager.get_local_path(file_name) if "://" in str(file_name) else file_name)
