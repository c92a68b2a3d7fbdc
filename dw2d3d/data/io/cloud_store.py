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

from dw2d3d.data.io.cache import cached_folder
from dw2d3d.structures import Frame

logger = logging.getLogger(__name__)

_Reader = Callable[[Frame], list[np.ndarray]]


class CloudStore:
    """The float32 (N, columns) clouds that `read` makes of each frame, numbered in order.

    They are made again when a scan's file changes, or `version`.
    """

    def __init__(self, frames: list[Frame], read: _Reader, columns: int, version: object) -> None:
        files, states = scan_versions(frames)
        folder = cached_folder("scans", files, (version, states), partial(_write, frames, read))
        self._starts = [0, *np.load(folder / "sizes.npy").cumsum().tolist()]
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


def scan_versions(frames: list[Frame]) -> tuple[list[Path], list[object]]:
    """The frames' scan files, and for each all that its points depend on."""
    files = [Path(frame.file).resolve() for frame in frames]
    states = ((s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, files))
    views = (x.calibration and (x.calibration.lidar_to_image.tobytes(), x.size) for x in frames)
    return files, list(zip(states, ((x.columns, x.all_round) for x in frames), views))


def _write(frames: list[Frame], read: _Reader, folder: Path) -> None:
    logger.info("Caching %d scans in %s", len(frames), folder.parents[1])
    sizes: list[int] = []
    with (folder / "points.bin").open("wb") as file, ThreadPoolExecutor(4) as pool:
        results = pool.map(read, frames)
        for clouds in tqdm(results, total=len(frames), unit="scan", disable=None, leave=False):
            sizes.extend(map(len, clouds))
            file.write(np.concatenate(clouds).tobytes())
        file.write(bytes(4))  # an empty file cannot be mapped
    np.save(folder / "sizes.npy", np.array(sizes))
