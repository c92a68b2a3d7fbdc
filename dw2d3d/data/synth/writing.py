"""What the writers of generated data sets have in common."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import numpy as np
import torch
from tqdm import tqdm

from dw2d3d.errors import UserError

_MOST_THREADS = 4  # much of a frame's work holds the interpreter's lock


def check_range(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise UserError(f"{name} must be from {least} to {most}, not {value}")


def check_request(folder: Path, train: int, val: int, seed: int) -> None:
    check_range("train", train, 1, 500_000)
    check_range("val", val, 1, 500_000)
    check_range("seed", seed, 0, 2**32 - 1)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not an empty folder: name a new one, or empty it")


def write_frames(
    write: Callable[[int, Random, np.random.Generator], None], numbers: range, seed: int
) -> None:
    """Call `write` on several threads, with each number and random generators of its own."""

    def seeded(number: int) -> None:
        # Python's generator is the quicker for single numbers, NumPy's for arrays.
        write(number, Random(f"{seed} {number:06d}"), np.random.default_rng([seed, number]))

    with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS)) as pool:
        written = pool.map(seeded, numbers)
        for _ in tqdm(written, "Generating", len(numbers), leave=False, unit="frame", disable=None):
            pass
