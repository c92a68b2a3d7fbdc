"""Loading in worker processes."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from multiprocessing import parent_process
from typing import Any

from torch.utils.data import DataLoader, Dataset

from dw2d3d.errors import UserError

# The last is how Slurm warns a study's job of its time limit.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2)


class Loader:
    """Yields `source[key]` for each key, in order.

    Its workers end with this process. They outlast a signal to the whole job, so that this process
    can finish its step and save a checkpoint.
    """

    def __init__(self, source: Any, keys: Iterable[Any], workers: int, pin: bool = False) -> None:
        self._loader = DataLoader(
            _Catching(source),
            batch_size=None,
            sampler=keys,
            num_workers=min(workers, os.cpu_count() or 1),
            collate_fn=_unchanged,
            pin_memory=pin,
            worker_init_fn=_follow_parent if sys.platform == "linux" else None,  # for sigtimedwait
        )

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Generator[Any, None, None]:
        for item in self._start():
            if isinstance(item, UserError):
                raise item
            yield item

    def _start(self) -> Iterator[Any]:
        with signals_blocked(STOP_SIGNALS):
            return iter(self._loader)


class _Catching(Dataset):
    """Returns a user's error, since PyTorch would bury its message in the worker's traceback."""

    def __init__(self, source: Any) -> None:
        self.source = source

    def __getitem__(self, key: Any) -> Any:
        try:
            return self.source[key]
        except UserError as error:
            return error


@contextmanager
def signals_blocked(numbers: Iterable[int]) -> Iterator[None]:
    """Block these signals, so that a process started meanwhile never receives them."""
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)


def _follow_parent(worker: int) -> None:
    """End the worker when its parent dies, or terminates it."""

    def watch(parent: Any) -> None:
        while parent.is_alive():
            sent = signal.sigtimedwait([signal.SIGTERM], 0.1)
            if sent and sent.si_pid == parent.pid:
                break
        os._exit(0)  # an orderly exit would wait for ever to hand over its batches

    threading.Thread(target=watch, args=[parent_process()], daemon=True).start()


def _unchanged(item: Any) -> Any:
    return item
