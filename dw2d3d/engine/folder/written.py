"""A folder's list of the files that its run wrote. No other file is deleted or replaced."""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

from dw2d3d.data.io.atomic import draft_of, write_text
from dw2d3d.errors import UserError
from dw2d3d.structures.text import parse_json

logger = logging.getLogger(__name__)

LISTING = ".written.json"
CONFIG_HEADER = "# The whole config of a dw2d3d run.\n"

_OF_TRAINING = ("config.yaml", "last_checkpoint", "metrics.json", "model_final.pth")
_SAVED = re.compile(r"\] Saving .*(?<!first_stage/)\b(model_\w+\.pth)$", re.MULTILINE)
_DETECTIONS = re.compile(
    r"inference/(\d+_\w+/)?(coco_instances_results\.json|detections\.json|\d{6,}\.txt)"
)
_KITTI_RESULT = re.compile(rb"\S+( [-+.\de]+){15}")


class Written:
    """The list, by paths within the folder. Only the process that holds its lock may change it.

    Attributes:
        first_name: what the folder was called when the list began, which tells it from a copy.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.first_name = folder, folder.name
        try:
            listing = parse_json((folder / LISTING).read_bytes(), LISTING)
            self.first_name, names = listing["folder"], map(Path, listing["files"])
            self.names = {str(x) for x in names if not x.is_absolute() and ".." not in x.parts}
        except FileNotFoundError:
            self.names = _files_of_older_run(folder)
        except (ValueError, LookupError, TypeError):
            raise UserError(f"{folder / LISTING} is damaged: delete it, and try again") from None

    def claim(self, *names: str) -> None:
        """List files before they are written. A user's file with such a name is set aside."""
        for name in set(names) - self.names:
            set_aside(self.folder / name)
        self.add(names)

    def write(self, name: str, text: str) -> None:
        self.claim(name)
        write_text(self.folder / name, text)

    def add(self, names: Iterable[str]) -> None:
        self.names.update(names)
        self._save()

    def remove(self, names: Iterable[str]) -> None:
        """Delete those that are listed, with their drafts and the folders that this empties."""
        names = self.names.intersection(names)
        for path in (self.folder / name for name in names):
            path.unlink(missing_ok=True)
            draft_of(path).unlink(missing_ok=True)
        subfolders = {x for name in names for x in Path(name).parents if x.name}
        for inner in sorted(subfolders, reverse=True):
            with suppress(OSError):
                (self.folder / inner).rmdir()
        self.names -= names
        self._save()

    def _save(self) -> None:
        listing = {"folder": self.first_name, "files": sorted(self.names)}
        write_text(self.folder / LISTING, json.dumps(listing, indent=0) + "\n")


def set_aside(path: Path) -> None:
    """Make way for a file of ours, and keep what is there under a free name."""
    if os.path.lexists(path):
        options = (path.with_name(f"{path.name}.kept{number or ''}") for number in count())
        kept = path.rename(next(option for option in options if not os.path.lexists(option)))
        logger.warning("dw2d3d did not write %s, so it is kept as %s", path, kept.name)


def has_our_config(folder: Path) -> bool:
    config = folder / "config.yaml"
    return config.is_file() and config.read_bytes().startswith(CONFIG_HEADER.encode())


def _files_of_older_run(folder: Path) -> set[str]:
    """What a run from before these lists wrote, as far as its config and log.txt show it."""
    path = folder / "log.txt"
    log = path.read_text("utf-8", "replace") if path.is_file() else ""
    if has_our_config(folder):
        names = {*_OF_TRAINING, *_SAVED.findall(log)}
    elif re.search(rf"\] The results are in (.*/)?{re.escape(folder.name)}/results\.json", log):
        names = set()
    else:
        return set()
    inference = {str(file.relative_to(folder)): file for file in folder.glob("inference/**/*")}
    detections = [name for name, file in inference.items() if _is_detections(name, file)]
    return {*names, "log.txt", "results.json", *detections}


def _is_detections(name: str, file: Path) -> bool:
    """Whether an evaluator wrote it. A user's notes may be named by a number too, or a date."""
    if not _DETECTIONS.fullmatch(name) or not file.is_file():
        return False
    return file.suffix != ".txt" or all(
        map(_KITTI_RESULT.fullmatch, file.read_bytes().splitlines())
    )
