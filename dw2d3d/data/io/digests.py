"""Knowing files by their content, and reading each again only after it has changed."""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from dw2d3d.data.io.atomic import write_text
from dw2d3d.data.io.cache import cache_path
from dw2d3d.structures.text import parse_json

# Some file systems' clocks tick this slowly, so a younger file could change again unseen.
_SETTLED_NS = 2 * 10**9


def file_digests(files: Iterable[str]) -> dict[str, str]:
    """Return each file's SHA-256, by the name given. Only local files are included."""
    paths = {file: str(Path(file).absolute()) for file in files if Path(file).is_file()}
    if not paths:
        return {}
    store = cache_path("digests", os.path.commonpath(list(paths.values()))).with_suffix(".json")
    known: dict[str, Any] = {}  # by path, its state and its digest
    with suppress(OSError, ValueError):
        known = parse_json(store.read_bytes(), store)
    settled = time.time_ns() - _SETTLED_NS
    states = {path: _state(path) for path in paths.values()}
    unread = [path for path, state in states.items() if known.get(path, [None])[0] != state]
    if unread:
        with ThreadPoolExecutor(4) as pool:
            digests = pool.map(_read, unread)
            shown = tqdm(digests, "Reading", len(unread), leave=False, disable=None, delay=1)
            for digest, path in zip(shown, unread):
                known[path] = [states[path] if states[path][-1] < settled else None, digest]
        with suppress(OSError):  # the cache only saves time
            store.parent.mkdir(parents=True, exist_ok=True)
            write_text(store, json.dumps(known))
    return {file: known[path][1] for file, path in paths.items()}


def _state(path: str) -> list[int]:
    """List what changes when a file does. A program can set its mtime back, but not its ctime."""
    status = Path(path).stat()
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _read(path: str) -> str:
    digest = hashlib.sha256()
    with Path(path).open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
