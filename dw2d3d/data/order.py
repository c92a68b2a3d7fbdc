"""Random order and random numbers as functions of a seed and a position.

With no state to save, a resumed run sees exactly the data of an unbroken one, at once.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np


def seed_for(*key: int | str) -> int:
    """A 32-bit seed that is unrelated to that of any other key."""
    words = [int.from_bytes(k.encode(), "little") if isinstance(k, str) else k for k in key]
    return int(np.random.SeedSequence([len(words), *words]).generate_state(1)[0])


class Shuffled:
    """An endless sequence: the items again and again, each epoch in a new order."""

    def __init__(self, items: np.ndarray, seed: int) -> None:
        self.items, self.seed = items, seed

    def take(self, start: int, count: int) -> np.ndarray:
        """(count,) items from position `start`; none if there are no items."""
        size = len(self.items)
        if not size or count <= 0:
            return self.items[:0]
        first, offset = divmod(start, size)
        epochs = range(first, (start + count - 1) // size + 1)
        orders = [_permutation(size, self.seed, epoch) for epoch in epochs]
        order = orders[0] if len(orders) == 1 else np.concatenate(orders)
        return self.items[order[offset : offset + count]]


@lru_cache(maxsize=64)
def _permutation(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)
