"""How far a study has come, and the time that is left."""

from __future__ import annotations

import math
import shutil
import sys
import time
from collections.abc import Sequence
from statistics import fmean

from dw2d3d.study.report.wording import duration
from dw2d3d.study.runs import Run


class Progress:
    """A line for each run that ends, and a status: in place on a terminal, else every minute."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.total, self.done = len(runs), 0
        self.paces: dict[tuple[str, bool], float] = {}  # seconds a step, with set-up and scoring
        self.in_place, self.shown = sys.stdout.isatty(), -math.inf
        for run in filter(lambda run: run.finished, runs):
            self._count(run)
        print(f"{self.total} runs, of which {self.done} are done already", flush=True)

    def ended(self, run: Run) -> None:
        self._count(run)
        self.clear()
        error = run.outcome().get("error", "").strip().splitlines()
        news = f"FAILED: {error[-1]}" if error else "finished"
        print(f"[{self.done}/{self.total}] {run}: {news}", flush=True)

    def show(self, running: Sequence[Run], waiting: Sequence[Run]) -> None:
        if not running or time.monotonic() - self.shown < (2 if self.in_place else 60):
            return
        self.shown = time.monotonic()
        status = self.status(running, waiting)
        if self.in_place:
            self.clear()
            print(status[: shutil.get_terminal_size().columns - 1], end="", flush=True)
        else:
            print(status, flush=True)

    def clear(self) -> None:
        print("\r\033[K" * self.in_place, end="")

    def status(self, running: Sequence[Run], waiting: Sequence[Run]) -> str:
        logs = {run.folder: log[-1] for run in running if (log := run.log())}
        done = {folder: int(line["iteration"]) + 1 for folder, line in logs.items()}
        live = {_kind(run): logs[run.folder].get("time") for run in running if run.folder in logs}
        paces = {**{kind: pace for kind, pace in live.items() if pace}, **self.paces}
        runs, left = [*running, *waiting], "time left not known yet"
        if paces:
            usual = fmean(paces.values())
            seconds = [(r.steps - done.get(r.folder, 0)) * paces.get(_kind(r), usual) for r in runs]
            guess = "about" if all(_kind(run) in paces for run in runs) else "very roughly"
            at_once = max(len(logs), 1)  # queued jobs have no log
            left = f"{guess} {duration(max(sum(seconds) / at_once, *seconds))} left"
        first, others = running[0], f", and {len(running) - 1} more" * (len(running) > 1)
        now = f"{first}: step {done.get(first.folder, 0)} of {first.steps}{others}"
        return f"[{self.done}/{self.total}] {left}; {now}"

    def _count(self, run: Run) -> None:
        self.done += 1
        if pace := run.outcome().get("seconds_per_step"):
            self.paces[_kind(run)] = pace


def _kind(run: Run) -> tuple[str, bool]:
    """Runs of one kind take about as long."""
    return run.detector, run.arm is None
