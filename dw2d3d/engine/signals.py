"""Holding Ctrl-C, SIGTERM and their like back until a checkpoint is saved."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from detectron2.utils import comm

from dw2d3d.data.pipelines.loading import STOP_SIGNALS

_PATIENCE = 2.0  # seconds; launchers pass one Ctrl-C on several times
_NOTICE = b"\nStopping at a checkpoint. Repeat the signal to stop at once, without one.\n"

_usual: dict[int, Any] = {}  # the handlers that ours stand in for
_waiting: dict[int, float] = {}  # when each signal came


@contextmanager
def held() -> Iterator[None]:
    """Within it a signal waits for `obey`, or for the end, unless it is repeated."""
    with _handled_by(_note):
        try:
            yield
            obey(list(_waiting))
        finally:
            _waiting.clear()


def waiting() -> list[int]:
    """The signals that any process holds. All must ask at the same point."""
    return sorted(set().union(*comm.all_gather(list(_waiting))))


def obey(numbers: Iterable[int]) -> None:
    """Let the signals take effect. A handler of the calling program's may choose to go on."""
    for number in numbers:
        _waiting.pop(number, None)
        if callable(handler := _usual.get(number)):
            handler(number, None)
        else:
            sys.exit(128 + number)  # as a shell reports it, but with files closed and workers ended


@contextmanager
def passed_to_children() -> Iterator[list[int]]:
    """Forward stop signals to the processes that train. Yields the list of those forwarded."""
    passed = []

    def pass_on(number: int, _: object) -> None:
        passed.append(number)
        for child in multiprocessing.active_children():
            os.kill(child.pid, number)  # type: ignore[arg-type]

    with _handled_by(pass_on):
        yield passed


@contextmanager
def _handled_by(handler: Callable[[int, object], None]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()  # no other may set one
    for number in STOP_SIGNALS if in_main_thread else ():
        if signal.getsignal(number) not in (signal.SIG_IGN, None):
            _usual[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        while in_main_thread and _usual:
            signal.signal(*_usual.popitem())


def _note(number: int, _: object) -> None:
    if number not in _waiting:
        _waiting[number] = time.monotonic()
        if comm.is_main_process():
            with suppress(OSError):  # the terminal may be gone
                os.write(2, _NOTICE)  # the log's stream may be in the middle of a write
    elif time.monotonic() - _waiting[number] > _PATIENCE:
        obey([number])
