"""A run's logs: the console, log.txt, metrics.json and TensorBoard."""

from __future__ import annotations

import logging
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from logging.handlers import MemoryHandler
from pathlib import Path

from detectron2.utils import comm
from detectron2.utils.events import CommonMetricPrinter, EventWriter, JSONWriter, TensorboardXWriter
from detectron2.utils.file_io import PathManager

from dw2d3d.data.io.atomic import replacing
from dw2d3d.engine.folder.files import claim_log
from dw2d3d.engine.folder.written import Written
from dw2d3d.engine.processes import on_main
from dw2d3d.errors import UserError
from dw2d3d.structures.text import parse_json

# iopath 0.1.9 would greet its first use with a traceback from its telemetry.
PathManager.set_logging(False)
# Advice that is meant for Detectron2's authors, or for us. TF32 is left off for the points' sake.
for _advice in ("torch.meshgrid: in an upcoming", "TensorFloat32 tensor", r"\s*Online softmax"):
    warnings.filterwarnings("ignore", _advice)
warnings.filterwarnings("ignore", "TypedStorage is deprecated", module="detectron2")

_FORMAT = logging.Formatter("[%(asctime)s] %(message)s", "%H:%M:%S")


def console_log() -> AbstractContextManager[None]:
    return _attached(logging.StreamHandler(sys.stdout))


@contextmanager
def file_log() -> Iterator[Callable[[Path], None]]:
    """Buffer the log, and yield a function that starts writing it to a folder's log.txt."""
    memory = MemoryHandler(capacity=1)

    def keep_in(folder: Path) -> None:
        on_main(lambda: claim_log(folder))
        file = _LogFile(folder / "log.txt", encoding="utf-8", delay=True)
        file.setFormatter(_FORMAT)
        memory.setTarget(file)

    with _attached(memory):
        try:
            yield keep_in
        finally:
            if memory.target:
                memory.flush()
                with suppress(OSError):
                    memory.target.close()


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by the run, and not with a traceback for each line."""
        if not isinstance(sys.exc_info()[1], OSError):
            super().handleError(record)


@contextmanager
def _attached(handler: logging.Handler) -> Iterator[None]:
    """Give the handler our log and Detectron2's, on the main process."""
    handler.setFormatter(_FORMAT)
    handler.addFilter(_is_wanted)
    names = ("dw2d3d", "detectron2", "fvcore") if comm.is_main_process() else ()
    loggers = [logging.getLogger(name) for name in names]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)


def _is_wanted(record: logging.LogRecord) -> bool:
    """False for the traceback that Detectron2's loop logs for an error that explains itself."""
    return not (record.exc_info and isinstance(record.exc_info[1], (UserError, OSError)))


@contextmanager
def metric_writers(folder: Path, first_step: int, steps: int) -> Iterator[list[EventWriter]]:
    """The console's writer and then the files', from `first_step` on. Other processes get none."""
    if not comm.is_main_process():
        yield []
        return
    path = folder / "metrics.json"
    Written(folder).claim(path.name)
    _keep_lines_before(first_step, path)
    with (
        _quiet_write_errors(),
        closing(JSONWriter(str(path))) as json_writer,
        closing(_tensorboard(folder, first_step)) as tensorboard,
    ):
        yield [CommonMetricPrinter(steps), json_writer, tensorboard]


def _tensorboard(folder: Path, first_step: int) -> EventWriter:
    """Make its writer, and list its file, whose name TensorBoard chooses but for the ending."""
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
    """Keep TensorBoard's thread from printing an error that its next write raises anyway."""
    usual = threading.excepthook
    threading.excepthook = lambda end: isinstance(end.exc_value, OSError) or usual(end)
    try:
        yield
    finally:
        threading.excepthook = usual
