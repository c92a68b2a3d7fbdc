"""Point clouds that are prepared once, and then memory-mapped from the cache."""

from __future__ import annotations

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from dw2d3d.data.dataset import Record
from dw2d3d.data.io.cache import cached_folder

logger = logging.getLogger(__name__)

_Reader = Callable[[Record], list[np.ndarray]]


class CloudStore:
    """The float32 (N, columns) clouds that `read` makes of each record, numbered in turn.

    They are made again when a "scan_file" changes, or `version`.

    Attributes:
        sizes: (clouds,) how many points each has.
    """

    def __init__(self, records: list[Record], read: _Reader, columns: int, version: object) -> None:
        files, states = scan_versions(records)
        folder = cached_folder("scans", files, (version, states), partial(_write, records, read))
        self.sizes = np.load(folder / "sizes.npy")
        self._starts = [0, *self.sizes.cumsum().tolist()]
        self._file, self._columns = folder / "points.bin", columns
        self._map()

    def _map(self) -> None:
        numbers = np.asarray(np.memmap(self._file, np.float32, "r"))
        self._points = numbers[: self._starts[-1] * self._columns].reshape(-1, self._columns)

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker maps the file itself, or it would be sent a copy of every point."""
        return {**self.__dict__, "_points": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._map()

    def __getitem__(self, cloud: int) -> np.ndarray:
        return self._points[self._starts[cloud] : self._starts[cloud + 1]]


def scan_versions(records: list[Record]) -> tuple[list[Path], list[object]]:
    """The records' scan files, and for each all that its points depend on."""
    files = [Path(record["scan_file"]).resolve() for record in records]
    states = ((s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, files))
    return files, [(state, r.get("columns"), _view(r)) for state, r in zip(states, records)]


def _view(record: Record) -> object:
    if "calibration" not in record:
        return None
    return record["calibration"].lidar_to_image.tobytes(), record["height"], record["width"]


def _write(records: list[Record], read: _Reader, folder: Path) -> None:
    logger.info("Caching %d scans in %s", len(records), folder.parents[1])
    sizes: list[int] = []
    with (folder / "points.bin").open("wb") as file, ThreadPoolExecutor(4) as pool:
        frames = pool.map(read, records)
        for clouds in tqdm(frames, total=len(records), unit="scan", disable=None, leave=False):
            sizes.extend(map(len, clouds))
            file.write(np.concatenate(clouds).tobytes())
        file.write(bytes(4))  # an empty file cannot be mapped
    np.save(folder / "sizes.npy", np.array(sizes))
