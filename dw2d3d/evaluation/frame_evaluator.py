"""What the KITTI, indoor and VOC evaluators have in common."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from dw2d3d.structures import Frame

_Result = TypeVar("_Result")


class FrameEvaluator(DatasetEvaluator, Generic[_Result]):
    """Keeps one result for each frame, by its name. `records` are as `Frame.of` takes them."""

    def __init__(
        self, records: Sequence[Any], classes: Sequence[str], output_dir: str | Path
    ) -> None:
        self._frames = {frame.name: frame for frame in map(Frame.of, records)}
        self._classes = list(classes)
        self._output_dir = Path(output_dir)
        self.reset()

    def reset(self) -> None:
        self._results: dict[Any, _Result] = {}

    def _gather(self) -> dict[Any, _Result] | None:
        """Every process's results, on the main process; None on the others."""
        parts = comm.gather(self._results)
        if not comm.is_main_process():
            return None
        results = {name: result for part in parts for name, result in part.items()}
        if missing := [name for name in self._frames if name not in results]:
            raise ValueError(f"{len(missing)} frame(s) were never processed, such as {missing[0]}")
        return results
