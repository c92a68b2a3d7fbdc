"""What all our evaluators have in common."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from dw2d3d.structures import Frame

_Result = TypeVar("_Result")


class FrameEvaluator(DatasetEvaluator, Generic[_Result]):
    """Keeps one result for each frame, by its name. `records` are `Frame`s, or their dicts."""

    def __init__(
        self, records: Sequence[Any], classes: Sequence[str], output_dir: str | Path
    ) -> None:
        self._frames = {frame.name: frame for frame in map(Frame.of, records)}
        self._classes = list(classes)
        self._output_dir = Path(output_dir)
        self.reset()

    def reset(self) -> None:
        self._results: dict[Any, _Result] = {}

    def process(self, inputs: Sequence[dict[str, Any]], outputs: Sequence[dict[str, Any]]) -> None:
        for given, output in zip(inputs, outputs):
            frame = self._frames[given["image_id"]]
            self._results[frame.name] = self._result_of(output["instances"], frame)

    def evaluate(self) -> dict[str, float]:
        """Score the frames of all processes. Only the main one writes files and returns figures."""
        parts = comm.gather(self._results)
        if not comm.is_main_process():
            return {}
        results = {name: result for part in parts for name, result in part.items()}
        if missing := [name for name in self._frames if name not in results]:
            raise ValueError(f"{len(missing)} frame(s) were never processed, such as {missing[0]}")
        self._output_dir.mkdir(parents=True, exist_ok=True)
        return self._score({name: results[name] for name in self._frames})

    def _result_of(self, instances: Any, frame: Frame) -> _Result:
        raise NotImplementedError

    def _score(self, results: dict[Any, _Result]) -> dict[str, float]:
        raise NotImplementedError
