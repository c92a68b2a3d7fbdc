"""Keeping the launcher's slots full until every run has ended, and showing the progress."""

from __future__ import annotations

import math
import shutil
import sys
import time
from collections.abc import Sequence
from statistics import fmean

import submitit

from dw2d3d.study.launchers import Local, Slurm
from dw2d3d.study.report.wording import duration
from dw2d3d.study.runs import Run

_POLL, _LONGEST_POLL = 0.2, 10.0  # seconds; asking a job touches its folder, on a shared disk


def run_all(runs: Sequence[Run], launcher: Local | Slurm) -> None:
    """Train the unfinished runs, also any that failed before. Shared runs must come first."""
    waiting = [run for run in runs if not run.finished]
    for run in waiting:
        run.forget_outcome()
    running: list[tuple[Run, submitit.Job]] = []
    progress = Progress(runs)
    try:
        while waiting or running:
            busy = {run.folder for run in waiting} | {run.folder for run, _ in running}
            for run in waiting.copy():
                if len(running) == launcher.slots:
                    break
                if run.start_from and run.start_from.folder in busy:
                    continue
                waiting.remove(run)
                if fails_with_its_start(run):
                    progress.ended(run)
                else:
                    running.append((run, launcher.start(run)))
            progress.show([run for run, _ in running], waiting)
            time.sleep(min(_POLL * len(running), _LONGEST_POLL))
            for run, job in [pair for pair in running if pair[1].done()]:
                running.remove((run, job))
                if not run.outcome():  # as when it runs out of memory
                    tail = "\n".join((job.stdout() or "").splitlines()[-8:])
                    ending = f"Its job {job.job_id} ended without a result: {job.state}"
                    run.record("failed", error=f"{tail}\n{ending}")
                progress.ended(run)
    finally:
        progress.clear()
        if running:
            launcher.leave()


def fails_with_its_start(run: Run) -> bool:
    """Record a failure and return True if the run that it starts from has not finished."""
    if orphaned := bool(run.start_from and not run.start_from.finished):
        run.record("failed", error="The shared run that it starts from failed.")
    return orphaned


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
