"""Frames that no data set lists: files and arrays, with no labels."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Union

import numpy as np
from PIL import Image, ImageOps

from dw2d3d.data.formats.kitti import KITTI_COLUMNS
from dw2d3d.data.formats.sunrgbd.camera import Camera
from dw2d3d.data.io import scans
from dw2d3d.data.io.bin_columns import count_columns
from dw2d3d.data.io.images import check_picture, image_size
from dw2d3d.errors import UserError
from dw2d3d.structures import Calibration, Frame, Sensors, limits

Scan = Union[Path, np.ndarray]
Picture = Union[Path, np.ndarray, Image.Image]
Calibrated = Union[Path, np.ndarray, Calibration]


class Parts(NamedTuple):
    """What is known of one frame."""

    scan: Scan | None = None
    image: Picture | None = None
    calibration: Calibrated | None = None
    columns: int = 0  # of a .bin; 0 if its contents must tell


def scan_suffixes(sensors: Sensors) -> tuple[str, ...]:
    return scans.SCAN_SUFFIXES + scans.INDOOR_SUFFIXES * (Sensors.DEPTH in sensors)


def make_frame(name: str, parts: Parts, sensors: Sensors) -> Frame:
    """Make the frame that a data set's reader would make of these parts."""
    _check_sensors(name, parts, sensors)
    frame = Frame(name, indoor=Sensors.DEPTH in sensors)
    if parts.calibration is not None:
        calibration = _calibration(parts.calibration, frame.indoor)
        frame = replace(frame, calibration=calibration, size=calibration.likely_image_size())
    if parts.image is not None:
        frame = _with_image(frame, parts.image)
    return frame if parts.scan is None else _with_scan(frame, parts.scan, parts.columns)


def _check_sensors(name: str, parts: Parts, sensors: Sensors) -> None:
    def refuse(problem: str) -> UserError:
        source = next((part for part in parts[:2] if isinstance(part, Path)), name)
        return UserError(f"{source}: {problem}")

    if not sensors.is_3d and (parts.scan is not None or parts.calibration is not None):
        raise refuse("this is a 2D detector, which reads images alone")
    if parts.scan is None and sensors.has_points:
        kinds = ", ".join(scan_suffixes(sensors))
        raise refuse(f"this detector needs a point cloud ({kinds}), and the frame has none")
    if parts.image is None and sensors & (Sensors.IMAGE | Sensors.CAMERA):
        raise refuse("this detector needs the camera's image too. Give it as --image, or image=")
    if sensors.is_3d and parts.image is not None and parts.calibration is None:
        kind = "SUN RGB-D" if Sensors.DEPTH in sensors else "KITTI"
        raise refuse(
            "a 3D detector needs the camera's calibration with its image. Give a file in "
            f"{kind}'s format as --calib, or calibration="
        )


def _with_image(frame: Frame, image: Picture) -> Frame:
    if isinstance(image, Path):
        return replace(frame, image=str(image), size=image_size(image))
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
    return replace(frame, picture=upright, size=upright.size[::-1])


def _with_scan(frame: Frame, scan: Scan, columns: int) -> Frame:
    if not isinstance(scan, Path):
        limits.POINTS.check(len(scans.check_table(scan, "the points")), "the points")
        return replace(frame, points=scans.as_points(scan))
    if scan.suffix.lower() in scans.INDOOR_SUFFIXES and not frame.indoor:
        raise UserError(f"{scan} is an indoor frame, and this detector is for KITTI's sensors")
    if scan.suffix.lower() == ".bin":
        is_kittis = frame.calibration is not None and not frame.indoor
        columns = count_columns([scan], columns, KITTI_COLUMNS * is_kittis)
    return replace(frame, scan=scan, columns=columns)


def _calibration(given: Calibrated, indoor: bool) -> Calibration:
    if isinstance(given, Path):
        if not indoor:
            return Calibration.read(given)
        given = Camera.read(given).projection()
    if isinstance(given, Calibration):
        return given
    if given.shape != (3, 4):
        raise UserError(f"a projection of points to pixels must be (3, 4), not {given.shape}")
    return Calibration.of_projection(given)
