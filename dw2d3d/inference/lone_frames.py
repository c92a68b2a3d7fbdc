"""Records of frames that no data set lists: files and arrays, with no labels."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple, Union

import numpy as np
from PIL import Image, ImageOps

from dw2d3d.data.dataset import Record
from dw2d3d.data.formats.kitti import KITTI_COLUMNS
from dw2d3d.data.formats.sunrgbd.camera import Camera
from dw2d3d.data.io import scans as scan_files
from dw2d3d.data.io.bin_columns import count_columns
from dw2d3d.data.io.files import check_picture, image_size
from dw2d3d.errors import UserError
from dw2d3d.structures import Calibration, limits

ROOM_SUFFIXES = (".mat", ".npz")

Scan = Union[Path, np.ndarray]
Picture = Union[Path, np.ndarray, Image.Image]
Calibrated = Union[Path, np.ndarray, Calibration]


class Parts(NamedTuple):
    """What is known of one frame."""

    scan: Scan | None = None
    image: Picture | None = None
    calibration: Calibrated | None = None
    columns: int = 0  # of a .bin; 0 if its contents must tell


def scan_suffixes(sensors: Collection[str]) -> tuple[str, ...]:
    return scan_files.SUFFIXES + ROOM_SUFFIXES * ("depth" in sensors)


def make_record(name: str, parts: Parts, sensors: Collection[str]) -> Record:
    """As the reader of a data set would make it for these sensors. A 2D detector has none."""
    _check_sensors(name, parts, sensors)
    record: Record = {"image_id": name}
    if parts.image is not None:
        record.update(_image_fields(parts.image))
    if parts.scan is not None:
        is_room = "depth" in sensors
        usual = 0 if is_room or parts.calibration is None else KITTI_COLUMNS
        record.update(_scan_fields(parts.scan, parts.columns, usual, is_room))
    if parts.calibration is None:
        return record
    if "depth" in sensors:
        return {**record, "projection": _room_projection(parts.calibration)}
    calibration = _calibration(parts.calibration)
    size = dict(zip(("height", "width"), calibration.likely_image_size()))
    return {**size, **record, "calibration": calibration}


def _check_sensors(name: str, parts: Parts, sensors: Collection[str]) -> None:
    def refuse(problem: str) -> UserError:
        source = next((part for part in parts[:2] if isinstance(part, Path)), name)
        return UserError(f"{source}: {problem}")

    if not sensors and (parts.scan is not None or parts.calibration is not None):
        raise refuse("this is a 2D detector, which reads images alone")
    if parts.scan is None and ("lidar" in sensors or "depth" in sensors):
        kinds = ", ".join(scan_suffixes(sensors))
        raise refuse(f"this detector needs a point cloud ({kinds}), and the frame has none")
    if parts.image is None and (not sensors or "camera" in sensors):
        raise refuse("this detector needs the camera's image too. Give it as --image, or image=")
    if sensors and parts.image is not None and parts.calibration is None:
        form = "SUN RGB-D" if "depth" in sensors else "KITTI"
        raise refuse(
            "a 3D detector needs the camera's calibration with its image. Give a file in "
            f"{form}'s format as --calib, or calibration="
        )


def _image_fields(image: Picture) -> Record:
    if isinstance(image, Path):
        height, width = image_size(image)
        return {"file_name": str(image), "height": height, "width": width}
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,), (4,)):
            raise UserError(
                f"an image must be (height, width, 3) RGB in uint8, not {image.shape} {image.dtype}"
            )
        image = Image.fromarray(image)
    if not image.width * image.height:
        raise UserError("the image has no pixels")
    check_picture(image, "the image")
    upright = ImageOps.exif_transpose(image)
    return {"picture": upright, "height": upright.height, "width": upright.width}


def _scan_fields(scan: Scan, columns: int, usual: int, is_room: bool) -> Record:
    if not isinstance(scan, Path):
        limits.POINTS.check(len(scan_files.check_table(scan, "the points")), "the points")
        points = scan_files.as_points(scan)
        return {"cloud": points[:, :3]} if is_room else {"points": points}
    record: Record = {"scan_file": str(scan)}
    if scan.suffix.lower() in ROOM_SUFFIXES:
        if not is_room:
            raise UserError(f"{scan} is an indoor frame, and this detector is for KITTI's sensors")
        return record
    if scan.suffix.lower() == ".bin":
        columns = count_columns([scan], columns, usual)
    if is_room:
        return {**record, "cloud": scan_files.read_points(scan, columns)[:, :3]}
    return {**record, "columns": columns}


def _calibration(given: Calibrated) -> Calibration:
    if isinstance(given, Path):
        return Calibration.read(given)
    if isinstance(given, Calibration):
        return given
    if given.shape != (3, 4):
        raise UserError(f"a projection of points to pixels must be (3, 4), not {given.shape}")
    return Calibration(np.eye(3, 4), given.astype(float))


def _room_projection(given: Calibrated) -> np.ndarray:
    if isinstance(given, Path):
        return Camera.read(given).projection()
    return _calibration(given).lidar_to_image
