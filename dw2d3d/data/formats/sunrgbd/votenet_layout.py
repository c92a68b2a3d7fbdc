"""Listing the frames of VoteNet's layout: a folder for each split and label version."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from dw2d3d.data.formats.sunrgbd.labels import CLASSES
from dw2d3d.data.formats.sunrgbd.trainval_layout import LAYOUT
from dw2d3d.data.io.files import blaming, note_unread
from dw2d3d.errors import UserError
from dw2d3d.structures import Frame, Labels

_CLOUD, _BOXES, _VOTES = "_pc.npz", "_bbox.npy", "_votes.npz"  # votes follow from the boxes


def find(root: Path) -> list[Path]:
    """The layout's folders: `root` itself, or those in it."""
    if _clouds(root):
        return [root.resolve() if root.name in ("", "..") else root]  # the name tells the split
    return [folder for folder in sorted(root.glob("[!.]*")) if _clouds(folder)]


def read_frames(folders: list[Path], split: str | None, version: int | None) -> list[Frame]:
    frames: dict[str, Frame] = {}
    for folder in _choose(folders, split, version):
        unread = set(folder.glob("[!.]*"))
        for cloud in _clouds(folder):
            name = cloud.name.removesuffix(_CLOUD)
            unread -= {folder / f"{name}{ending}" for ending in (_CLOUD, _BOXES, _VOTES)}
            if name in frames:
                raise UserError(
                    f"frame {name} is both {frames[name].scan} and {cloud}: "
                    "name one of the two folders"
                )
            labels = _read_boxes(LAYOUT.existing(folder / f"{name}{_BOXES}"))
            frames[name] = Frame(name, scan=cloud, labels=labels, indoor=True)
        note_unread(unread, f"being no part of a frame that has a NAME{_CLOUD}")
    return [frames[name] for name in sorted(frames)]


def _clouds(folder: Path) -> list[Path]:
    return list(folder.glob(f"[!.]*{_CLOUD}"))


def _choose(folders: list[Path], split: str | None, version: int | None) -> list[Path]:
    """Choose folders by label version and then by split, so that train and val share a version."""
    listing = f"{folders[0].parent} has {', '.join(folder.name for folder in folders)}"
    versions = {folder: _version(folder) for folder in folders}
    found = set(versions.values())
    if version is None:
        if found == {1, None}:
            raise UserError(f"{listing}, and not all name their label version: name one folder")
        version = 2 if 2 in found else found.pop()
    chosen = [folder for folder in folders if versions[folder] == version]
    if split is not None:
        chosen = [folder for folder in chosen if folder.name.rpartition("_")[2] == split]
        if len(chosen) > 1:
            raise UserError(f"{listing}, and more than one could be {split}: name one folder")
    if not chosen:
        wanted = f"*{f'_v{version}' if version else ''}_{split or '*'}"
        raise UserError(f"{listing}, but no folder named as {wanted}")
    return chosen


def _version(folder: Path) -> int | None:
    match = re.search(r"(?:^|_)v([12])(?:_|$)", folder.name)
    return int(match[1]) if match else None


def _read_boxes(path: Path) -> Labels:
    """Read rows of centre, half sizes, clockwise heading and class."""
    with blaming(path, "an array of numbers"):
        rows = np.load(path, allow_pickle=False).astype(float)
    if rows.size and rows.shape[1:] != (8,):
        raise UserError(f"{path}: expected an array of shape (N, 8), found {rows.shape}")
    rows = rows.reshape(-1, 8)
    faults = {
        "a number is not finite": ~np.isfinite(rows).all(1),
        "the class is not one of 0 to 9": ~np.isin(rows[:, 7], range(len(CLASSES))),
    }
    for cause, faulty in faults.items():
        if faulty.any():
            raise UserError(f"{path}, row {faulty.argmax() + 1}: {cause}")
    boxes = np.column_stack([rows[:, :3], 2 * np.abs(rows[:, 3:6]), -rows[:, 6]])
    return Labels(np.array(CLASSES)[rows[:, 7].astype(int)], boxes, path)
