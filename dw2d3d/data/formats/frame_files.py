"""Matching a folder's files to frames, and naming those that are left over."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from dw2d3d.data.io.files import note_unread
from dw2d3d.data.io.scans import frame_name
from dw2d3d.errors import UserError


def frame_files(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """A folder's files with these suffixes, in any letter case, by frame and sorted.

    A PNG stands for any other copy of its image.
    """
    files: dict[str, Path] = {}
    entries = sorted(folder.glob("[!.]*"), key=lambda x: (x.suffix.lower() != ".png", x))
    for file in (x for x in entries if x.suffix.lower() in suffixes and not x.is_dir()):
        first = files.setdefault(frame_name(file.stem), file)
        if first != file and first.suffix.lower() != ".png":
            raise UserError(f"{first} and {file.name} are the same frame: keep one")
    reason = f"as a frame has one file there ({', '.join(suffixes)})"
    note_unread(set(entries) - set(files.values()), reason)
    return dict(sorted(files.items(), key=lambda item: item[1]))


def note_stray_labels(labels: Mapping[str, Path], frames: Collection[str], kind: str) -> None:
    """`frames` are those that have a file in the folder `kind`."""
    strays = (labels[frame] for frame in labels.keys() - frames)
    note_unread(strays, f"as {kind}/ has no file of that name")


def note_unlisted(files: Mapping[str, Path], splits: Iterable[Path], digits: int = 0) -> None:
    """Name the files of frames that no split file has, once its names are padded to `digits`."""
    texts = (split.read_text("utf-8-sig", "replace") for split in splits)
    listed = {frame_name(x.strip()).zfill(digits) for text in texts for x in text.splitlines()}
    note_unread((files[frame] for frame in files.keys() - listed), "being in no split")
