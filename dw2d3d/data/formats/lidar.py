"""Reading a folder of scans and text labels, in the layout of OpenPCDet's custom data sets."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from dw2d3d.data.dataset import Dataset, Record, class_names
from dw2d3d.data.formats.frame_files import frame_files, note_stray_labels, note_unlisted
from dw2d3d.data.io.bin_columns import count_columns
from dw2d3d.data.io.files import Layout, note_unread
from dw2d3d.data.io.scans import SUFFIXES, count_points, frame_name
from dw2d3d.errors import MissingData, UserError
from dw2d3d.structures import limits
from dw2d3d.structures.kitti_objects import DONT_CARE
from dw2d3d.structures.text import parse_numbers, read_lines, read_split

_LAYOUT = Layout("""FOLDER/
  ImageSets/{train,val}.txt   frame names, one to a line
  points/NAME.npy             or .bin, .pcd, .ply, .las or .laz
  labels/NAME.txt             x y z l w h yaw class, for each object; empty if there is none""")


def read_lidar(root: Path, split: str | None, columns: int = 0) -> Dataset:
    """3D records with no camera. A split that has no label file at all is unlabelled.

    Each has "image_id", "scan_file" and the "columns" of a .bin; and if labelled, (N, 7) "boxes"
    and their (N,) "names".
    """
    scans = frame_files(_LAYOUT.existing(root / "points"), SUFFIXES)
    labels = _label_files(root / "labels", scans)
    frames = list(scans)
    if split is not None:
        listed = read_split(_LAYOUT.existing(root / "ImageSets" / f"{split}.txt"), scans)
        frames = list(dict.fromkeys(map(frame_name, listed)))
        note_unlisted(scans, root.glob("ImageSets/*.txt"))
    columns = count_columns(list(scans.values()), columns)
    labelled = not labels.keys().isdisjoint(frames)
    if not labels:  # They may be in a folder of another name.
        others = {*root.glob("[!.]*")} - {root / x for x in ("points", "labels", "ImageSets")}
        note_unread(others, f"though {root / 'labels'} holds no labels")
    records, found = [], dict[str, Path]()
    for frame in frames:
        if frame not in scans:
            raise MissingData(root / "points" / f"{frame}.*", _LAYOUT.text)
        count_points(scans[frame], columns)  # a bad test scan should not wait for training's end
        record: Record = {"image_id": frame, "scan_file": str(scans[frame]), "columns": columns}
        if labelled:
            path = labels.get(frame) or _LAYOUT.existing(root / "labels" / f"{frame}.txt")
            record["names"], record["boxes"] = _read_labels(path)
            for name in record["names"].tolist():
                found.setdefault(name, path)
        records.append(record)
    classes = class_names(found)
    return Dataset(records, classes, {name: n for n, name in enumerate(classes)}, labelled, "lidar")


def _label_files(folder: Path, scans: dict[str, Path]) -> dict[str, Path]:
    labels = frame_files(folder, [".txt"])
    other = min(folder.glob("[!.]*"), default=None)
    if scans and other and labels.keys().isdisjoint(scans):
        frame, scan = next(iter(scans.items()))
        raise UserError(
            f"no file in {folder} is the label of a scan: {scan.name} would have {frame}.txt, "
            f"but there is {other}"
        )
    note_stray_labels(labels, scans, "points")
    return labels


def _read_labels(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """(N,) names and (N, 7) boxes."""
    lines = [(line, text) for line, text in read_lines(path) if not text.startswith("#")]
    limits.BOXES_3D.check(len(lines), path)
    names, boxes = [], []
    for line, text in lines:
        words = text.split()
        # A name may have several words, but a number among them is a field too many.
        if len(words) < 8 or (len(words) > 8 and not all(word[0].isalpha() for word in words[7:])):
            raise UserError(
                f"{path}, line {line}: expected 8 fields (x y z l w h yaw class) with spaces "
                f"between them, found {len(words)}"
                + ". KITTI's labels are read by kitti:FOLDER."
                * (len(words) in (15, 16))
            )
        name = " ".join(words[7:])
        if name.lower() == DONT_CARE.lower():  # left by converters, with sizes of −1
            continue
        box = parse_numbers(words[:7], path, line)
        if min(box[3:6]) <= 0:
            raise UserError(f"{path}, line {line}: l, w and h must be above 0")
        names.append(name)
        boxes.append(box)
    return np.array(names, str), np.reshape(boxes, (-1, 7))
