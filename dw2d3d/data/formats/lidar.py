"""Reading a folder of scans and text labels, in the layout of OpenPCDet's custom data sets."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from dw2d3d.data.dataset import Dataset, Format, Request, register_format
from dw2d3d.data.io.bin_columns import count_columns
from dw2d3d.data.io.files import (
    SCAN_SUFFIXES,
    Layout,
    frame_files,
    frame_name,
    note_stray_labels,
    note_unlisted,
    note_unread,
)
from dw2d3d.data.io.scans import count_points
from dw2d3d.errors import MissingData, UserError
from dw2d3d.structures import Frame, Labels, Sensors
from dw2d3d.structures.kitti_objects import DONT_CARE
from dw2d3d.structures.text import parse_numbers, read_lines, read_split

_LAYOUT = Layout("""FOLDER/
  ImageSets/{train,val}.txt   frame names, one to a line
  points/NAME.npy             or .bin, .pcd, .ply, .las or .laz
  labels/NAME.txt             x y z l w h yaw class, for each object; empty if there is none""")


def read_lidar(request: Request) -> Dataset:
    """Read a split. One that has no label file at all is unlabelled."""
    root, split, _, columns = request
    scans = frame_files(_LAYOUT.existing(root / "points"), SCAN_SUFFIXES)
    labels = _label_files(root / "labels", scans)
    names = list(scans)
    if split is not None:
        listed = read_split(_LAYOUT.existing(root / "ImageSets" / f"{split}.txt"), scans)
        names = list(dict.fromkeys(map(frame_name, listed)))
        note_unlisted(scans, root.glob("ImageSets/*.txt"))
    columns = count_columns(list(scans.values()), columns)
    labelled = not labels.keys().isdisjoint(names)
    if not labels:  # They may be in a folder of another name.
        others = {*root.glob("[!.]*")} - {root / x for x in ("points", "labels", "ImageSets")}
        note_unread(others, f"though {root / 'labels'} holds no labels")
    frames = []
    for name in names:
        if name not in scans:
            raise MissingData(root / "points" / f"{name}.*", _LAYOUT)
        count_points(scans[name], columns)  # a bad test scan should not wait for training's end
        frame = Frame(name, scan=scans[name], columns=columns)
        if labelled:
            path = labels.get(name) or _LAYOUT.existing(root / "labels" / f"{name}.txt")
            frame = replace(frame, labels=_read_labels(path))
        frames.append(frame)
    return Dataset.of(frames, labelled=labelled)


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


def _read_labels(path: Path) -> Labels:
    lines = [(line, text) for line, text in read_lines(path) if not text.startswith("#")]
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
    return Labels(np.array(names, str), np.reshape(boxes, (-1, 7)), path)


register_format(Format("lidar", Sensors.LIDAR, read_lidar, _LAYOUT))
