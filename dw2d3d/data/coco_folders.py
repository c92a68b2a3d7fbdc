"""Finding a COCO file's images, which each tool keeps in another place."""

from __future__ import annotations

import filecmp
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from dw2d3d.errors import UserError

_INNER = ("", "images", "data")
_TRIED = 20  # of the images, to tell whether a folder is theirs
NAME_THE_FOLDER = "Name the images' folder, as coco:FILE.json:IMAGE_FOLDER"


def image_paths(file: Path, paths: list[str], root: Path | None = None) -> list[Path]:
    """Where the images that the file lists are, or should be. `root` is a user's choice."""
    # Some tools write the folders of the machine that they ran on. Names alone must then differ.
    names = [path.rpartition("/")[2] for path in paths]
    spellings = [paths, names] if len(set(names)) == len(set(paths)) else [paths]
    choices = [[root]] if root else list(_choices(file))
    for listed in spellings:
        tried = listed[:: max(len(listed) // _TRIED, 1)]
        for roots in choices:
            if found := [x for x in roots if any((x / name).is_file() for name in tried)]:
                _check_alike(file, found, tried)
                return [found[0] / name for name in listed]
    return [(root or file.parent) / path for path in paths]


def _choices(file: Path) -> Iterator[list[Path]]:
    """Groups of equally likely folders, the likeliest first."""
    above = file.parent.parent if file.parent.name not in ("", "..") else file.parent / ".."
    fits = [_named_folders(base, file) for base in (file.parent, above)]
    # Where night_train/ exists, train/ is another set's, even if only it has the images.
    best = max([1, *(fit for own in fits for fit in own.values())])
    for base, own in zip((file.parent, above), fits):
        yield [x / inner for x, fit in own.items() if fit == best for inner in _INNER]
        yield [base / inner for inner in _INNER]


def _named_folders(base: Path, file: Path) -> dict[Path, int]:
    """Those in `base` or its images/ whose names the file's holds, each with its `_fit`."""
    entries = sorted([*base.glob("*"), *base.glob("images/*")])
    fits = {entry: _fit(entry.name, file.stem) for entry in entries}
    return {entry: fit for entry, fit in fits.items() if fit and entry.is_dir()}


def _fit(folder: str, stem: str) -> int:
    """The number of words in a folder's name, if the stem has them in a row; otherwise 0."""
    part, whole = (re.findall(r"[^\W_]+", name.casefold()) for name in (folder, stem))
    return len(part) if f" {' '.join(part)} " in f" {' '.join(whole)} " else 0


def _check_alike(file: Path, roots: Sequence[Path], names: Sequence[str]) -> None:
    for root in roots[1:]:
        if differing := filecmp.cmpfiles(roots[0], root, names, shallow=False)[1]:
            raise UserError(
                f"{file}: both {roots[0]} and {root} hold a {differing[0]}. {NAME_THE_FOLDER}"
            )
