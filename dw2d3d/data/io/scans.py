"""Point clouds in .bin, .npy, .pcd, .ply, .las and .laz files."""

from __future__ import annotations

import codecs
import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from dw2d3d.data.io.files import blaming
from dw2d3d.data.io.pcd import count_pcd_points, read_pcd
from dw2d3d.errors import UserError
from dw2d3d.structures import limits

SUFFIXES = (".bin", ".npy", ".pcd", ".ply", ".las", ".laz")

_INTENSITIES = ("intensity", "scalar_intensity", "i", "reflectance", "reflectivity", "remission")
_HEADER_BYTES = 1 << 16
_PLY_COUNT = re.compile(rb"^\s*element\s+vertex\s+(\d+)", re.MULTILINE)
_IS_ASCII = re.compile(rb"^\s*(?:DATA|format)\s+ascii", re.MULTILINE | re.IGNORECASE)


def frame_name(stem: str) -> str:
    """Without the suffixes of scans, of which nuScenes' NAME.pcd.bin has two."""
    name = Path(stem)
    return frame_name(name.stem) if name.suffix.lower() in SUFFIXES else stem


def count_points(path: Path, columns: int) -> int:
    """From the size or the header alone, so that a scan over the limit is never read.

    `columns` are those of a .bin, which does not state them.
    """
    suffix = path.suffix.lower()
    if suffix == ".bin":
        size = path.stat().st_size
        count, rest = divmod(size, 4 * columns)
        if rest:
            raise UserError(f"{path}: {size} bytes are not rows of {columns} float32 numbers")
    elif suffix not in SUFFIXES:
        raise UserError(f"{path}: a scan's name must end in {', '.join(SUFFIXES)}")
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
        read = {".pcd": _read_pcd, ".ply": _read_ply}.get(suffix, _read_las)
        with blaming(path, "a point cloud"):
            table = _named_columns(path, read(path))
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
    """The libraries take ASCII files only with single spaces and no blank line."""
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if not _IS_ASCII.search(_header(path)):
        return content
    return b"\n".join(b" ".join(w) for w in map(bytes.split, content.splitlines()) if w)


def _read_pcd(path: Path) -> dict[str, Any]:
    return read_pcd(path, _tidied(path))


def _read_ply(path: Path) -> dict[str, Any]:
    from trimesh.exchange.ply import load_ply  # slow to import

    content = _tidied(path)
    if _IS_ASCII.search(_header(path)):  # text may have more digits than its type
        content = re.sub(rb"property float(32)? ", b"property double ", content)
    loaded = load_ply(io.BytesIO(content), fix_texture=False, skip_materials=True)
    vertices = loaded["metadata"]["_ply_raw"]["vertex"]
    return {name: vertices["data"][name] for name in vertices["properties"]}


def _read_las(path: Path) -> dict[str, Any]:
    with _open_las(path) as file:
        cloud = file.read()
    return {name: np.asarray(cloud[name]) for name in ("x", "y", "z", "intensity")}


def _open_las(path: Path) -> Any:
    try:
        import laspy
    except ImportError:
        raise UserError(f"{path}: LAS and LAZ files need `pip install laspy lazrs`") from None
    return laspy.open(path)


def _named_columns(source: object, fields: dict[str, Any]) -> np.ndarray:
    """(N, 3), or (N, 4) if there is an intensity."""
    fields = {name.lower(): values for name, values in fields.items()}
    if not fields.keys() >= {"x", "y", "z"}:
        raise UserError(f"{source}: expected fields x, y and z, found {' '.join(fields)}")
    names = [name for name in ("x", "y", "z", *_INTENSITIES) if name in fields][:4]
    table = np.column_stack([np.ravel(fields[name]) for name in names])
    return table.astype("f4" if np.can_cast(table.dtype, "f4") else "f8")
