"""Converting the official download into the `sunrgbd_trainval` layout.

Each file is written in a scratch folder and then moved to its place, unless a file is there. So
every file in place is whole, a run can go on where another was killed, and nothing is replaced.
"""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy.io import loadmat
from tqdm import tqdm

from dw2d3d.data.formats.sunrgbd.camera import Camera, decode_depth
from dw2d3d.data.formats.sunrgbd.labels import LABEL_FOLDERS, Objects
from dw2d3d.data.formats.sunrgbd.trainval_layout import write_frame, write_splits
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

FULL_SIZE = {"train": 5285, "val": 5050}
_SCRATCH = ".prepare_sunrgbd"  # it stays, as the mark of a folder that we may add to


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


def _read_metadata(download: Path, version: int) -> list[RawFrame]:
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


def prepare(
    download: Path, output: Path, *, version: int = 2, subset: bool = False, workers: int = 1
) -> str:
    """Write what `output` lacks, and return a summary. `subset` accepts any number of frames."""
    is_empty = not output.exists() or (output.is_dir() and not any(output.iterdir()))
    if not is_empty and not (output / _SCRATCH).is_dir():
        raise UserError(f"{output} holds files that this script did not write: name a new folder")
    frames = _available(download, _read_metadata(download, version), subset)

    (output / _SCRATCH).mkdir(parents=True, exist_ok=True)
    for leftover in (output / _SCRATCH).iterdir():
        shutil.rmtree(leftover, ignore_errors=True)
    with ThreadPoolExecutor(workers) as pool:  # most of the time is zlib's, outside the lock
        written = pool.map(partial(_complete, output, LABEL_FOLDERS[version]), frames)
        new = sum(tqdm(written, "Preparing", len(frames), unit="frame", disable=None))

    train, val = ([frame.number for frame in frames if frame.split == x] for x in FULL_SIZE)
    with _draft_of(output) as draft:
        write_splits(draft, train, val)
        for file in draft.iterdir():
            kept = output / file.name
            if kept.exists() and kept.read_bytes().split() != file.read_bytes().split():
                raise UserError(f"{kept} lists other frames. To have it written anew, delete it.")
    boxes = sum(len(frame.labels.names) for frame in frames)
    return (
        f"{output}: {len(train):,} train and {len(val):,} val frames, {new:,} of them written now. "
        f"The v{version} labels have {boxes:,} boxes, and leave out "
        f"{sum(frame.left_out for frame in frames):,} as the MATLAB export does."
    )


def _available(download: Path, frames: list[RawFrame], subset: bool) -> list[RawFrame]:
    """The frames that have a split and their files."""
    missing = [file for x in frames for file in (x.depth_file, x.image_file) if not file.is_file()]
    absent = set(missing)
    found = [x for x in frames if x.split and absent.isdisjoint((x.depth_file, x.image_file))]
    counts = Counter(frame.split for frame in found)
    if not found or (counts != FULL_SIZE and not subset):
        raise UserError(
            f"{download} has {counts['train']:,} train and {counts['val']:,} val frames, where "
            f"SUN RGB-D has {FULL_SIZE['train']:,} and {FULL_SIZE['val']:,}."
            + (f" {len(missing):,} file(s) are missing, such as {missing[0]}." if missing else "")
            + (" Add --subset to prepare those that are there." if found else "")
        )
    return found


def _complete(output: Path, labels: str, frame: RawFrame) -> bool:
    """Write what the frame lacks, and tell whether it lacked anything."""
    name = f"{frame.number:06d}"
    label_file = f"{labels}/{name}.txt"
    sensor_files = (f"depth/{name}.mat", f"image/{name}.jpg", f"calib/{name}.txt")
    has_sensors = all((output / file).exists() for file in sensor_files)
    if has_sensors and (output / label_file).exists():
        return False
    with _draft_of(output) as draft:
        if has_sensors:
            (draft / labels).mkdir()
            frame.labels.write(draft / label_file)
        else:
            points, image = frame.points(), frame.image_file.read_bytes()
            write_frame(draft, frame.number, points, image, frame.camera, frame.labels, labels)
    return True


@contextmanager
def _draft_of(output: Path) -> Iterator[Path]:
    """An empty folder, whose files afterwards move to the places in `output` that are free."""
    with TemporaryDirectory(dir=output / _SCRATCH) as scratch:
        draft = Path(scratch)
        yield draft
        for file in [path for path in draft.rglob("*") if path.is_file()]:
            place = output / file.relative_to(draft)
            if not place.exists():
                place.parent.mkdir(exist_ok=True)
                file.rename(place)
