"""Listing the frames of the `sunrgbd_trainval` form."""

from __future__ import annotations

from pathlib import Path

from dw2d3d.data.dataset import Record
from dw2d3d.data.formats.frame_files import frame_files, note_stray_labels, note_unlisted
from dw2d3d.data.formats.sunrgbd.camera import Camera
from dw2d3d.data.formats.sunrgbd.labels import LABEL_FOLDERS, Labels
from dw2d3d.data.formats.sunrgbd.layout import LAYOUT
from dw2d3d.data.io.files import image_size
from dw2d3d.errors import NEEDS_IMAGES, UserError
from dw2d3d.structures.text import read_lines, read_split

NAME = "sunrgbd_trainval"


def find(root: Path) -> Path | None:
    """The form's folder, if it is `root` or in `root`."""
    for folder in (root, root / NAME):
        if any((folder / kind).is_dir() for kind in ("depth", *LABEL_FOLDERS.values())):
            return folder
    return None


def frame_names(labels: Path, split: str | None, kind: str, suffix: str) -> list[str]:
    """A split's frames. With no split, those that have a file in the folder `kind`."""
    folder = labels.parent
    frames = frame_files(folder / kind, [suffix])
    note_stray_labels(frame_files(labels, [".txt"]), frames, kind)
    if split is None:
        return list(frames)
    note_unlisted(frames, folder.glob("*_data_idx.txt"), digits=6)
    path = LAYOUT.existing(folder / f"{split}_data_idx.txt")
    for line, text in read_lines(path):
        if not text.isdecimal():
            raise UserError(f"{path}, line {line}: expected one frame number, found {text!r}")
    return list(dict.fromkeys(f"{int(number):06d}" for number in read_split(path)))


def label_folder(folder: Path, version: int | None) -> Path:
    found = [number for number, name in LABEL_FOLDERS.items() if (folder / name).is_dir()]
    version = version or max(found, default=2)
    return LAYOUT.existing(
        folder / LABEL_FOLDERS[version], f", which would hold the v{version} labels"
    )


def image_record(folder: Path, name: str) -> Record:
    path = LAYOUT.existing(folder / "image" / f"{name}.jpg", NEEDS_IMAGES)
    height, width = image_size(path)
    return {"image_id": name, "file_name": str(path), "height": height, "width": width}


def scene_records(
    folder: Path, split: str | None, version: int | None, camera: bool
) -> list[Record]:
    LAYOUT.existing(folder / "depth")
    labels, records = label_folder(folder, version), []
    for name in frame_names(labels, split, "depth", ".mat"):
        scan = LAYOUT.existing(folder / "depth" / f"{name}.mat")
        names, boxes, _ = Labels.read(LAYOUT.existing(labels / f"{name}.txt"))
        record: Record = {"image_id": name, "scan_file": str(scan), "boxes": boxes, "names": names}
        if camera or (folder / "image" / f"{name}.jpg").exists():
            record.update(image_record(folder, name))
            calibration = LAYOUT.existing(folder / "calib" / f"{name}.txt")
            record["projection"] = Camera.read(calibration).projection()
        records.append(record)
    return records
