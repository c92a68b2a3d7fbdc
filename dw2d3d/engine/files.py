"""A run's output folder."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dw2d3d.errors import UserError

_RESULTS = ("model_*.pth", "results.json", "metrics.json")
_BY_PRODUCTS = ("last_checkpoint", "config.yaml", "log.txt*", "events.out.*", "inference", "eval")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole and on disk."""
    draft = path.with_name(f".{path.name}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def holds_a_run(folder: Path) -> bool:
    return any(path.stat().st_size for pattern in _RESULTS for path in folder.glob(pattern))


def refuse_to_overwrite(folder: Path) -> None:
    if holds_a_run(folder):
        raise UserError(
            f"{folder} already holds a run. Add --resume to go on with it or --overwrite to "
            "replace it, or set another OUTPUT_DIR."
        )


def remove_run(folder: Path) -> None:
    """Delete what a run writes, and nothing else."""
    for path in [path for pattern in _RESULTS + _BY_PRODUCTS for path in folder.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def last_checkpoint(folder: Path) -> Path | None:
    tag = folder / "last_checkpoint"
    if tag.is_file():
        return folder / tag.read_text().strip()
    return max(folder.glob("model_*.pth"), default=None)  # "final" sorts after the numbers
