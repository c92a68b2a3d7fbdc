"""What the KITTI, indoor and VOC evaluators have in common."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

_Result = TypeVar("_Result")


class FrameEvaluator(DatasetEvaluator, Generic[_Result]):
    """Keeps one result for each record, by its "image_id"."""

    def __init__(
        self, records: Sequence[dict[str, Any]], classes: Sequence[str], output_dir: str | Path
    ) -> None:
        self._records = {record["image_id"]: record for record in records}
        self._classes = list(classes)
        self._output_dir = Path(output_dir)
        self.reset()

    def reset(self) -> None:
        self._results: dict[str, _Result] = {}

    def _gather(self) -> dict[str, _Result] | None:
        """Every process's results, on the main process; None on the others."""
        parts = comm.gather(self._results)
        if not comm.is_main_process():
            return None
        results = {name: result for part in parts for name, result in part.items()}
        if missing := [name for name in self._records if name not in results]:
            raise ValueError(f"{len(missing)} frame(s) were never processed, such as {missing[0]}")
        return results
