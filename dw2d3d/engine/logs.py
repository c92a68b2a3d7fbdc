"""A run's log, on the console and in log.txt."""

from __future__ import annotations

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from detectron2.utils import comm
from detectron2.utils.file_io import PathManager

from dw2d3d.errors import UserError

# iopath 0.1.9 would greet its first use with a traceback from its telemetry.
PathManager.set_logging(False)
warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")  # Detectron2's anchors


@contextmanager
def logging_to(folder: Path | None) -> Iterator[None]:
    """Send our log and Detectron2's to the folder's log.txt, or with None to the console."""
    if not comm.is_main_process():
        yield
        return
    handler: logging.Handler = logging.StreamHandler(sys.stdout)
    if folder:
        handler = logging.FileHandler(folder / "log.txt", encoding="utf-8")
    handler.setFormatter(logging.Formatter("[%(asctime)s] %(message)s", "%H:%M:%S"))
    handler.addFilter(_is_news)
    loggers = [logging.getLogger(name) for name in ("dw2d3d", "detectron2", "fvcore")]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        handler.close()


def _is_news(record: logging.LogRecord) -> bool:
    """False for the traceback that Detectron2's loop logs for an error that explains itself."""
    return not (record.exc_info and isinstance(record.exc_info[1], (UserError, OSError)))
