"""Where a run's scalars go: the console, metrics.json and TensorBoard."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from detectron2.utils import comm
from detectron2.utils.events import CommonMetricPrinter, EventWriter, JSONWriter, TensorboardXWriter

from dw2d3d.data.io.atomic import replacing
from dw2d3d.engine.folder.written import Written
from dw2d3d.structures.text import parse_json


@contextmanager
def metric_writers(folder: Path, first_step: int, steps: int) -> Iterator[list[EventWriter]]:
    """The console's and then the files', which go on from `first_step`; on the main process."""
    if not comm.is_main_process():
        yield []
        return
    path = folder / "metrics.json"
    Written(folder).claim(path.name)
    _keep_lines_before(first_step, path)
    with ExitStack() as stack:
        stack.enter_context(_quiet_write_errors())
        yield [
            CommonMetricPrinter(steps),
            stack.enter_context(closing(JSONWriter(str(path)))),
            stack.enter_context(closing(_tensorboard(folder, first_step))),
        ]


def _tensorboard(folder: Path, first_step: int) -> EventWriter:
    """TensorBoard names its own file, which is then found by its ending."""
    ending = f".{uuid.uuid4().hex[:8]}"
    writer = TensorboardXWriter(str(folder), purge_step=first_step, filename_suffix=ending)
    writer._writer.flush()  # Detectron2's main branch makes the file only on first use
    Written(folder).add(path.name for path in folder.glob(f"events.out.*{ending}"))
    return writer


def _keep_lines_before(step: int, path: Path) -> None:
    """Drop the lines of steps that will be trained again, and any that a kill cut short."""
    if path.exists():
        with path.open("rb") as old, replacing(path) as new:
            for line in old:
                with suppress(ValueError):
                    if parse_json(line, path)["iteration"] < step:
                        new.write(line.rstrip() + b"\n")


@contextmanager
def _quiet_write_errors() -> Iterator[None]:
    """TensorBoard's thread would print a traceback for the error that its next write raises."""
    usual = threading.excepthook
    threading.excepthook = lambda end: isinstance(end.exc_value, OSError) or usual(end)
    try:
        yield
    finally:
        threading.excepthook = usual
