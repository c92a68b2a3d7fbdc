"""Files derived from data, kept under $DW2D3D_CACHE so that data folders can be read-only."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path


def cached_folder(
    kind: str, source: object, version: object, build: Callable[[Path], None]
) -> Path:
    """The folder that `build` fills for this source. Its other versions are deleted.

    `source` and `version` count by their `repr`. The folder appears whole or not at all.
    """
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("DW2D3D_CACHE") or home / "dw2d3d")
    prefix = f"{kind}-{_digest(source)}"
    folder = root / f"{prefix}-{_digest(version)}"
    if folder.is_dir():
        return folder
    root.mkdir(parents=True, exist_ok=True)
    for stale in set(root.glob(f"{prefix}-*")) - {folder}:
        shutil.rmtree(stale, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="partial-", dir=root) as scratch:
        draft = Path(scratch) / kind
        draft.mkdir()
        build(draft)
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():  # else another process was quicker
                raise
    return folder


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
