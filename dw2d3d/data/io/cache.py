"""Files derived from data, kept under $DW2D3D_CACHE so that data folders can be read-only."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

_in_use: dict[Path, int] = {}  # by source, the open folder of the version that this process uses


def cached_folder(
    kind: str, source: object, version: object, build: Callable[[Path], None]
) -> Path:
    """The folder that `build` fills for this source, in one process while any others wait.

    `source` and `version` count by their `repr`. The folder appears whole or not at all. Its other
    versions are deleted, unless another process is using them.
    """
    stem = cache_path(kind, source)
    folder = Path(f"{stem}-{_digest(version)}")
    if _use(stem, folder):
        return folder
    stem.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{stem}.lock"):
        if not folder.is_dir():
            for stale in set(stem.parent.glob(f"{stem.name}-*")) - {folder}:
                _remove_if_unused(stale)
            _build(folder, build)
        _use(stem, folder)
    return folder


def cache_path(kind: str, source: object) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("DW2D3D_CACHE") or home / "dw2d3d") / f"{kind}-{_digest(source)}"


def _build(folder: Path, build: Callable[[Path], None]) -> None:
    with tempfile.TemporaryDirectory(prefix="partial-", dir=folder.parent) as scratch:
        draft = Path(scratch) / "draft"
        draft.mkdir()
        build(draft)
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():  # else another machine was quicker, where locks are local
                raise


def _use(stem: Path, folder: Path) -> bool:
    """Tell if the folder exists, and hold it until this process ends or wants another version."""
    if stem in _in_use:
        os.close(_in_use.pop(stem))
    with suppress(OSError):  # it is missing, or its file system has no locks
        _in_use[stem] = os.open(folder, os.O_RDONLY)
        fcntl.flock(_in_use[stem], fcntl.LOCK_SH)
    return folder.is_dir()


def _remove_if_unused(folder: Path) -> None:
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with tempfile.TemporaryDirectory(prefix="partial-", dir=folder.parent) as scratch:
                shutil.move(folder, scratch)  # so that a kill leaves no half of it in place
        finally:
            os.close(descriptor)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
