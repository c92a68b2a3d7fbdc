"""Matching a folder's files to frames, with errors and notes that name the file."""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from dw2d3d.errors import MissingData, UserError

logger = logging.getLogger(__name__)

SCAN_SUFFIXES = (".bin", ".npy", ".pcd", ".ply", ".las", ".laz")
_LITTER = re.compile(r"\._.*|\.DS_Store|Thumbs\.db|desktop\.ini")  # of file managers


class Layout(str):
    """A format's folders, as shown to a user whose file is missing."""

    def existing(self, path: Path, need: str = "") -> Path:
        if not path.exists():
            raise MissingData(path, self, need)
        return path


@contextmanager
def blaming(path: Path, content: str) -> Iterator[None]:
    """Raise any error as one that names the file, which libraries' own errors do not."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UserError(f"{path} cannot be read as {content} ({cause})") from error


def frame_name(stem: str) -> str:
    """Strip the suffixes of scans, of which nuScenes' NAME.pcd.bin has two."""
    name = Path(stem)
    return frame_name(name.stem) if name.suffix.lower() in SCAN_SUFFIXES else stem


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
    """Name the label files of none of the `frames`, which are those in the folder `kind`."""
    strays = (labels[frame] for frame in labels.keys() - frames)
    note_unread(strays, f"as {kind}/ has no file of that name")


def note_unlisted(files: Mapping[str, Path], splits: Iterable[Path], digits: int = 0) -> None:
    """Name the files of frames that no split file has, once its names are padded to `digits`."""
    texts = (split.read_text("utf-8-sig", "replace") for split in splits)
    listed = {frame_name(x.strip()).zfill(digits) for text in texts for x in text.splitlines()}
    note_unread((files[frame] for frame in files.keys() - listed), "being in no split")


def files_by_stem(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """A folder's visible files with these suffixes, in any letter case, sorted by name."""
    files: dict[str, Path] = {}
    for file in sorted(folder.glob("[!.]*")):
        if file.suffix.lower() in suffixes and files.setdefault(file.stem, file) != file:
            raise UserError(f"{files[file.stem]} and {file.name} are the same frame: keep one")
    return files


def note_unread(paths: Iterable[Path], reason: str) -> None:
    """Name files and folders that are passed over, with one line for each suffix."""
    kinds = defaultdict(list)
    for path in sorted(paths):
        if not _LITTER.fullmatch(path.name):
            kinds["/" if path.is_dir() else path.suffix.lower()].append(str(path))
    for names in kinds.values():
        logger.warning("note: not read, %s: %s", reason, first_few(names))


def first_few(items: list[str], separator: str = ", ") -> str:
    more = [f"and {len(items) - 5:,} more"] * (len(items) > 5)
    return separator.join(items[:5] + more)
