"""Turning the official download into the `sunrgbd_trainval` layout.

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
from pathlib import Path
from tempfile import TemporaryDirectory

from tqdm import tqdm

from dw2d3d.data.formats.sunrgbd.labels import LABEL_FOLDERS
from dw2d3d.data.formats.sunrgbd.official import RawFrame, read_frames
from dw2d3d.data.formats.sunrgbd.writing import write_frame, write_splits
from dw2d3d.errors import UserError

FULL_SIZE = {"train": 5285, "val": 5050}
_SCRATCH = ".prepare_sunrgbd"  # it stays, as the mark of a folder that we may add to


def prepare(
    download: Path, output: Path, *, version: int = 2, subset: bool = False, workers: int = 1
) -> str:
    """Write what `output` lacks, and return a summary. `subset` accepts any number of frames."""
    is_empty = not output.exists() or (output.is_dir() and not any(output.iterdir()))
    if not is_empty and not (output / _SCRATCH).is_dir():
        raise UserError(f"{output} holds files that this script did not write: name a new folder")
    frames = _available(download, read_frames(download, version), subset)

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
    if not all((output / file).exists() for file in sensor_files):
        with _draft_of(output) as draft:
            sensors = {"points": frame.points(), "image": frame.image_file.read_bytes()}
            parts = {**sensors, **frame.camera._asdict(), **frame.labels._asdict()}
            write_frame(draft, frame.number, labels=labels, **parts)
        return True
    if not (output / label_file).exists():
        with _draft_of(output) as draft:
            (draft / labels).mkdir()
            frame.labels.write(draft / label_file)
        return True
    return False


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
