from __future__ import annotations

from collections.abc import Collection
from typing import TypeVar

from detectron2.utils import comm

_Result = TypeVar("_Result")


def gather_frames(own: dict[str, _Result], names: Collection[str]) -> dict[str, _Result] | None:
    """Every process's results by frame name, on the main process; None on the others."""
    parts = comm.gather(own)
    if not comm.is_main_process():
        return None
    results = {name: result for part in parts for name, result in part.items()}
    if missing := [name for name in names if name not in results]:
        raise ValueError(f"{len(missing)} frame(s) were never processed, such as {missing[0]}")
    return results
