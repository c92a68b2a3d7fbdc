"""The official download: its MATLAB metadata, and its depth images."""

from __future__ import annotations

from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy.io import loadmat

from dw2d3d.data.formats.sunrgbd.camera import Camera, decode_depth
from dw2d3d.data.formats.sunrgbd.labels import Objects
from dw2d3d.data.io.files import Layout, blaming
from dw2d3d.errors import UserError

_LAYOUT = Layout("""SUNRGBD/{kv1,kv2,realsense,xtion}/               from SUNRGBD.zip
SUNRGBDtoolbox/traintestSUNRGBD/allsplit.mat     from SUNRGBDtoolbox.zip
SUNRGBDtoolbox/Metadata/SUNRGBDMeta.mat          for the v1 labels
SUNRGBDMeta3DBB_v2.mat                           for the v2 labels
SUNRGBDMeta2DBB_v2.mat                           for the v2 labels""")
_METADATA = {1: "SUNRGBDtoolbox/Metadata/SUNRGBDMeta.mat", 2: "SUNRGBDMeta3DBB_v2.mat"}
_METADATA_2D = "SUNRGBDMeta2DBB_v2.mat"
_SPLITS = "SUNRGBDtoolbox/traintestSUNRGBD/allsplit.mat"


class RawFrame(NamedTuple):
    number: int
    split: str | None
    depth_file: Path
    image_file: Path
    camera: Camera
    labels: Objects
    left_out: int  # 3D boxes that `labels` lacks

    def points(self) -> np.ndarray:
        """(N, 6): upright x, y, z and RGB of the measured pixels, column by column."""
        with blaming(self.depth_file, "an image"), Image.open(self.depth_file) as image:
            if not image.mode.startswith("I"):
                raise UserError(f"{self.depth_file} is not a 16-bit depth image")
            depth = decode_depth(np.array(image))
        with blaming(self.image_file, "an image"), Image.open(self.image_file) as image:
            colours = np.array(image.convert("RGB")) / 255
        if colours.shape[:2] != depth.shape:
            raise UserError(f"{self.depth_file} and {self.image_file} differ in size")
        return np.dstack([self.camera.unproject(depth), colours]).swapaxes(0, 1)[depth.T > 0]


def read_frames(download: Path, version: int) -> list[RawFrame]:
    """Every frame of the metadata, whether its images are there or not."""
    _LAYOUT.existing(download / "SUNRGBD")
    splits = {
        _local(download, folder): split
        for split, variable in {"train": "alltrain", "val": "alltest"}.items()
        for folder in _load(download / _SPLITS, variable)
    }
    path = download / _METADATA[version]
    entries = _load(path, "SUNRGBDMeta")
    entries_2d = entries if version == 1 else _load(download / _METADATA_2D, "SUNRGBDMeta2DBB")
    if len(entries_2d) != len(entries):
        raise UserError(f"{path} has {len(entries)} frames, but {_METADATA_2D} {len(entries_2d)}")

    frames = []
    for number, (entry, entry_2d) in enumerate(zip(entries, entries_2d), 1):
        with blaming(path, f"SUN RGB-D's metadata, at frame {number}"):
            depth, image = _local(download, entry.depthpath), _local(download, entry.rgbpath)
            camera = Camera(*np.array([entry.Rtilt, entry.K], float).reshape(2, 3, 3))
            boxes = np.ravel(entry.groundtruth3DBB)
            # In v1 a 3D box also carries its own 2D box.
            boxes_2d = np.ravel(getattr(entry_2d, "groundtruth2DBB", boxes))
            labels = _labels(boxes, boxes_2d, same_names=version == 2)
            split, left_out = splits.get(depth.parents[1]), len(boxes) - len(labels.names)
        frames.append(RawFrame(number, split, depth, image, camera, labels, left_out))
    return frames


def _load(path: Path, variable: str) -> np.ndarray:
    """(N,) structs or strings."""
    with blaming(_LAYOUT.existing(path), f"a MATLAB file with the variable {variable}"):
        content = loadmat(path, variable_names=[variable], squeeze_me=True, struct_as_record=False)
        return np.ravel(content[variable])


def _local(download: Path, path: str) -> Path:
    """A path on the authors' machine, as one in the download."""
    parts = PurePosixPath(path).parts
    return download.joinpath(*parts[parts.index("SUNRGBD") :])


def _labels(boxes: np.ndarray, boxes_2d: np.ndarray, same_names: bool) -> Objects:
    """The boxes before the first that is incomplete, or has no 2D box at its place in the list.

    VoteNet's MATLAB export stops there too, and the field's figures are scored on what it wrote.
    """
    names: list[str] = []
    rows: list[Any] = []
    for box, box_2d in zip(boxes, boxes_2d):
        name = str(box.classname)
        fields = (box_2d.gtBb2D, box.centroid, box.coeffs, np.ravel(box.orientation)[:2])
        row = np.hstack(fields).astype(float)
        complete = np.size(box.classname) and len(row) == 12 and np.isfinite(row).all()
        if not complete or (same_names and name != str(box_2d.classname)):
            break
        names.append(name)
        rows.append(row)
    return Objects.from_rows(names, rows)
