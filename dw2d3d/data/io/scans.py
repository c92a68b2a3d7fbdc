"""Point clouds in .bin, .npy, .pcd, .ply, .las and .laz files, and in SUN RGB-D's two kinds."""

from __future__ import annotations

import codecs
import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dw2d3d.data.io.files import SCAN_SUFFIXES, blaming
from dw2d3d.data.io.pcd import count_pcd_points, read_pcd
from dw2d3d.errors import UserError
from dw2d3d.structures import Frame, limits

INDOOR_SUFFIXES = (".mat", ".npz")
FARTHEST_INDOOR = 100  # metres from the origin; a scene beyond that is in map coordinates

_WIDEST_INDOOR_POINT = 6 * 8  # bytes
_INTENSITIES = ("intensity", "scalar_intensity", "i", "reflectance", "reflectivity", "remission")
_HEADER_BYTES = 1 << 16
_PLY_COUNT = re.compile(rb"^\s*element\s+vertex\s+(\d+)", re.MULTILINE)
_IS_ASCII = re.compile(rb"^\s*(?:DATA|format)\s+ascii", re.MULTILINE | re.IGNORECASE)


def read_scan(frame: Frame) -> np.ndarray:
    """The frame's finite points, with coordinates and intensities as its file has them.

    They are (N, 3) indoors. A LiDAR's are (N, 4), and if it has a camera and is not `all_round`,
    only those in that camera's view, outside which nothing is labelled.
    """
    if frame.points is not None or frame.scan is None:
        points = np.zeros((0, 4), np.float32) if frame.points is None else frame.points
    elif frame.scan.suffix.lower() in INDOOR_SUFFIXES:
        points = _read_indoor(frame.scan)
    else:
        points = read_points(frame.scan, frame.columns)
    if frame.indoor:
        return points[:, :3]
    if frame.calibration is None or frame.all_round:
        return points
    seen = frame.calibration.in_view(points[:, :3], frame.size)
    if len(points) and not seen.any():
        raise UserError(
            f"{frame.scan or 'the scan'}: by its calibration, no point falls on an image of "
            f"{frame.size[1]} × {frame.size[0]} pixels. Check the calibration and the image. "
            "Data with no camera belongs in the lidar: format."
        )
    return points[seen]


def with_points(frame: Frame) -> Frame:
    """The frame with its scan in memory, so that detecting and drawing read the file once."""
    return replace(frame, points=read_scan(frame), all_round=True) if frame.has_scan else frame


def count_points(path: Path, columns: int) -> int:
    """Count them from the size or the header alone, so that a scan over the limit is never read.

    `columns` are those of a .bin, which does not state them.
    """
    suffix = path.suffix.lower()
    if suffix == ".bin":
        size = path.stat().st_size
        count, rest = divmod(size, 4 * columns)
        if rest:
            raise UserError(f"{path}: {size} bytes are not rows of {columns} float32 numbers")
    elif suffix not in SCAN_SUFFIXES:
        raise UserError(f"{path}: a scan's name must end in {', '.join(SCAN_SUFFIXES)}")
    else:
        with blaming(path, "a point cloud"):
            count = _declared_count(path, suffix)
    limits.POINTS.check(count, path)
    return count


def read_points(path: Path, columns: int) -> np.ndarray:
    """(N, 4) points, as `as_points` gives them."""
    count, suffix = count_points(path, columns), path.suffix.lower()
    if suffix == ".bin":
        table = np.fromfile(path, "<f4").reshape(-1, columns)
    elif suffix == ".npy":
        table = check_table(_mapped_array(path), path)
    elif not count:
        table = np.zeros((0, 3), np.float32)
    else:
        with blaming(path, "a point cloud"):
            table = _named_columns(path, _read_fields(path, suffix))
        if len(table) != count:
            raise UserError(f"{path}: its header promises {count} points, but it has {len(table)}")
    return as_points(table)


def as_points(table: np.ndarray) -> np.ndarray:
    """The finite rows of x, y, z and intensity, which is 0 if the table has none.

    They are float64 unless float32 holds the table: at a UTM northing, its step is half a metre.
    """
    table = check_table(table, "the points")
    points = np.zeros((len(table), 4), "f4" if np.can_cast(table.dtype, "f4") else "f8")
    points[:, : table.shape[1]] = table[:, :4]
    if np.isnan(points[:, 3]).all():  # a field that the sensor does not fill
        points[:, 3] = 0
    return points[np.isfinite(points).all(1)]


def check_table(array: np.ndarray, source: object) -> np.ndarray:
    """(N, 3 or more) numbers, from such an array or from a structured one."""
    if array.dtype.names:
        array = _named_columns(source, {name: array[name] for name in array.dtype.names})
    if array.ndim != 2 or array.dtype.kind not in "fiu" or not 3 <= array.shape[1] <= 64:
        raise UserError(
            f"{source}: expected a row of numbers for each point, starting with x, y and z, "
            f"but found {array.dtype} of shape {array.shape}"
        )
    return array


def _declared_count(path: Path, suffix: str) -> int:
    if suffix == ".npy":
        array = _mapped_array(path)
        return array.size if array.dtype.names else len(check_table(array, path))
    if suffix == ".pcd":
        return count_pcd_points(path, _header(path))
    if suffix != ".ply":
        with _open_las(path) as file:
            return file.header.point_count
    if declared := _PLY_COUNT.search(_header(path)):
        return int(declared[1])
    raise UserError(f"{path}: its header has no line `element vertex N`")


def _mapped_array(path: Path) -> np.ndarray:
    with blaming(path, "an array of numbers"):
        return np.lib.format.open_memmap(path, "r")  # never unpickles


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES).removeprefix(codecs.BOM_UTF8).replace(b"\r", b"\n")


def _tidied(path: Path) -> bytes:
    """Read the file. If it is ASCII, drop the blank lines and spaces that libraries refuse."""
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if not _IS_ASCII.search(_header(path)):
        return content
    return b"\n".join(b" ".join(w) for w in map(bytes.split, content.splitlines()) if w)


def _read_indoor(path: Path) -> np.ndarray:
    """Read (N, 3) points as float32, or as float64 if they are in map coordinates."""
    from scipy.io import loadmat, whosmat  # slow to import, and most runs read no MATLAB file

    with blaming(path, "a point cloud"), path.open("rb") as file:
        if path.suffix.lower() == ".npz":
            archive = np.load(file, allow_pickle=False)
            size = archive.zip.getinfo("pc.npy").file_size
            limits.POINTS.check(size // _WIDEST_INDOOR_POINT, path)
            points = archive["pc"]
        else:
            limits.POINTS.check(max(shape[0] for _, shape, _ in whosmat(file)), path)
            points = loadmat(file, variable_names=["instance"])["instance"]
        if points.ndim != 2 or points.shape[1] not in (3, 6):
            raise UserError(f"{path}: expected points of shape (N, 6), found {points.shape}")
        limits.POINTS.check(len(points), path)
        points = points[:, :3]
        is_on_map = points.dtype == np.float64 and (np.abs(points) > FARTHEST_INDOOR).any()
        points = np.ascontiguousarray(points, np.float64 if is_on_map else np.float32)
    return points[np.isfinite(points).all(1)]


def _read_fields(path: Path, suffix: str) -> dict[str, Any]:
    if suffix == ".pcd":
        return read_pcd(path, _tidied(path))
    if suffix == ".ply":
        return _read_ply(path)
    with _open_las(path) as file:
        cloud = file.read()
    return {name: np.asarray(cloud[name]) for name in ("x", "y", "z", "intensity")}


def _read_ply(path: Path) -> dict[str, Any]:
    from trimesh.exchange.ply import load_ply  # slow to import

    content = _tidied(path)
    if _IS_ASCII.search(_header(path)):  # text may have more digits than its type
        content = re.sub(rb"property float(32)? ", b"property double ", content)
    loaded = load_ply(io.BytesIO(content), fix_texture=False, skip_materials=True)
    vertices = loaded["metadata"]["_ply_raw"]["vertex"]
    return {name: vertices["data"][name] for name in vertices["properties"]}


def _open_las(path: Path) -> Any:
    try:
        import laspy
    except ImportError:
        raise UserError(f"{path}: LAS and LAZ files need `pip install laspy lazrs`") from None
    return laspy.open(path)


def _named_columns(source: object, fields: dict[str, Any]) -> np.ndarray:
    """Stack the fields as (N, 3) points, or as (N, 4) if there is an intensity."""
    fields = {name.lower(): values for name, values in fields.items()}
    if not fields.keys() >= {"x", "y", "z"}:
        raise UserError(f"{source}: expected fields x, y and z, found {' '.join(fields)}")
    names = [name for name in ("x", "y", "z", *_INTENSITIES) if name in fields][:4]
    table = np.column_stack([np.ravel(fields[name]) for name in names])
    return table.astype("f4" if np.can_cast(table.dtype, "f4") else "f8")
