"""Finding a COCO file's images, which each tool keeps in another place."""

from __future__ import annotations

import filecmp
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from dw2d3d.errors import UserError

logger = logging.getLogger(__name__)

_INNER = ("", "images", "data")
_DEPTH = 3  # as of images/night/train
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
                logger.info("%s: the images are in %s", file, found[0])
                return [found[0] / name for name in listed]
    return [(root or file.parent) / path for path in paths]


def _choices(file: Path) -> Iterator[list[Path]]:
    """Groups of equally likely folders, the likeliest first."""
    above = file.parent.parent if file.parent.name not in ("", "..") else file.parent / ".."
    fits = [dict(_named_folders(base, _words(file.stem))) for base in (file.parent, above)]
    # The file's own folder, as in my_set/my_set_train.json, does not tell its splits apart.
    home = file.parent.resolve()
    fits[1] = {x: fit for x, fit in fits[1].items() if not x.resolve().is_relative_to(home)}
    # Where night_train/ exists, train/ is another set's, even if only it has the images.
    best = max([1, *(fit for own in fits for fit in own.values())])
    for base, own in zip((file.parent, above), fits):
        yield [x / inner for x, fit in own.items() if fit == best for inner in _INNER]
        yield [base / inner for inner in _INNER]


def _named_folders(base: Path, words: str, depth: int = _DEPTH) -> Iterator[tuple[Path, int]]:
    """The folders whose paths from `base` are made of these words, each with how many it has."""
    names = next(os.walk(base), ("", [], []))[1] if depth else []
    for name in sorted(names):
        folder, own = base / name, _words(name)
        if own.strip() and own in words:
            fit, rest = len(own.split()), words.replace(own, " ", 1)
            yield folder, fit
            yield from ((x, fit + more) for x, more in _named_folders(folder, rest, depth - 1))
        elif folder.name.lower() in _INNER:
            yield from _named_folders(folder, words, depth - 1)


def _words(name: str) -> str:
    """Put a space round each of a name's words, so that `in` finds only whole words."""
    return " {} ".format(" ".join(re.findall(r"[^\W_]+", name.casefold())))


def _check_alike(file: Path, roots: Sequence[Path], names: Sequence[str]) -> None:
    for root in roots[1:]:
        if differing := filecmp.cmpfiles(roots[0], root, names, shallow=False)[1]:
            raise UserError(
                f"{file}: both {roots[0]} and {root} hold a {differing[0]}. {NAME_THE_FOLDER}"
            )
