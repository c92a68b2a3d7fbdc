"""How many numbers a point has in .bin files, which do not say."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dw2d3d.errors import UserError

logger = logging.getLogger(__name__)

_PLAUSIBLE = range(3, 17)
_FARTHEST = 1e8  # metres. Other bytes, read as float32, are often beyond it
_MOST_NUMBERS = 50_000
_CLEAR = 0.02  # a contrast; KITTI's scans have about 0.08


def count_columns(files: Sequence[Path], given: int, usual: int = 0) -> int:
    """Return `given` or, if it is 0, the one count that the files' sizes and contents allow.

    `usual` is the count in the files' layout, and holds unless their contents speak against it.
    """
    sizes = {file: file.stat().st_size for file in files if file.suffix.lower() == ".bin"}
    if not any(sizes.values()):
        return given or usual or 4
    largest = max(sizes, key=sizes.__getitem__)
    numbers = np.fromfile(largest, "<f4", count=_MOST_NUMBERS)
    contrasts = _contrasts(numbers, given)
    if given and sizes[largest] % (4 * given) == 0 and _scrambles(contrasts, given):
        raise UserError(
            f"{largest}: INPUT.LIDAR.COLUMNS is {given}, but the values do not repeat in rows of "
            "that length. Set it to the numbers that a point has."
        )
    if given or (usual and not _is_bettered(contrasts, usual)):
        _check_float32(largest, numbers, given or usual)
        return given or usual
    misfits = {n: [file for file, size in sizes.items() if size % (4 * n)] for n in _PLAUSIBLE}
    fits = [columns for columns in _PLAUSIBLE if not misfits[columns]]
    if not fits:
        likeliest = min(_PLAUSIBLE, key=lambda columns: (len(misfits[columns]), columns != 4))
        file = misfits[likeliest][0]
        raise UserError(
            f"{file}: {sizes[file]} bytes are not rows of {likeliest} float32 numbers. If the file "
            "is whole, set INPUT.LIDAR.COLUMNS to the numbers that a point has."
        )
    either = " or ".join(map(str, fits))
    shown = _period({columns: contrasts[columns] for columns in fits})
    if shown is None:
        raise UserError(
            f"{largest.parent}: the sizes of the .bin files fit {either} numbers to a "
            "point, and their contents do not settle it. Set INPUT.LIDAR.COLUMNS."
        )
    _check_float32(largest, numbers, shown)
    if len(fits) > 1:
        logger.warning(
            "%s: the sizes of the .bin files fit %s numbers to a point. Reading %d, as their "
            "values repeat so; INPUT.LIDAR.COLUMNS sets another count.",
            *(largest.parent, either, shown),
        )
    return shown


def _check_float32(file: Path, numbers: np.ndarray, columns: int) -> None:
    xyz = numbers[: len(numbers) // columns * columns].reshape(-1, columns)[:, :3]
    if (np.isfinite(xyz) & (np.abs(xyz) > _FARTHEST)).sum() > 0.01 * xyz.size:
        raise UserError(f"{file} is not float32, as a .bin must be. A .npy takes any type.")


def _contrasts(numbers: np.ndarray, given: int) -> dict[int, float]:
    """For each length of a row, how unlike the columns are that it sorts the numbers into.

    x, y, z and intensity are distributed differently. Rows of the right length keep them apart, as
    its multiples do, and rows of any other length mix them.
    """
    ranks = np.stack([np.sort(x).searchsorted(x) / len(x) for x in (numbers, np.abs(numbers))])
    spread = ranks.var(1).sum() if len(numbers) else 0

    def contrast(columns: int) -> float:
        if not (rows := len(numbers) // columns):
            return 0
        means = ranks[:, : rows * columns].reshape(2, rows, columns).mean(1)
        return float(means.var(1).sum() - 3 * spread / rows)  # less what chance alone would give

    return {columns: contrast(columns) for columns in {*_PLAUSIBLE, given} - {0}}


def _is_bettered(contrasts: dict[int, float], columns: int) -> bool:
    best = max(contrasts.values())
    return best > _CLEAR and contrasts[columns] < 0.8 * best


def _scrambles(contrasts: dict[int, float], columns: int) -> bool:
    """Whether rows of this length mix the columns. The values may repeat at a multiple of it."""
    good = [n for n in contrasts if not _is_bettered(contrasts, n)]
    return columns not in good and min(good) % columns > 0


def _period(contrasts: dict[int, float]) -> int | None:
    """The least of these counts that gives unlike columns, if it is clearly the best."""
    options, best = list(contrasts), max(contrasts.values())
    if len(options) == 1:
        return options[0]
    good = [columns for columns in options if contrasts[columns] > 0.8 * best]
    is_clear = best > 0.005 and math.gcd(*good) == good[0] and contrasts[good[0]] > 0.95 * best
    # Neighbouring points can differ as columns do: a sensor may fire up and down alternately.
    return good[0] if is_clear and all(good[0] % n for n in options if n < good[0]) else None
