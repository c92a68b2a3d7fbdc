"""Train the full recipes on a GPU, and print one Markdown table of their speed.

Each detector runs with DW and without, each in its own process. All compile at once, and are then
timed one at a time.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.gpu.arm import Arm, Figures, run_arm
from benchmarks.harness import DATA, DETECTORS, existing, print_cells

# Frames a second on one H100. The others should keep it 90% busy, at twice their eager rate.
TARGETS = {
    "fcos": 160,
    "retinanet": 200,
    "faster_rcnn": 140,
    "pointpillars": 1000,
    "second": 290,
    "votenet": 600,
}
_SCANS_ONLY = ("pointpillars", "second", "parta2", "centerpoint", "centerpoint_voxels")
_AT_ONCE = 3  # arms on the GPU before the timing, since more might not fit its memory
_COLUMNS = {
    "compiled": ("Frames/s", ",.0f"),
    "target": ("Target", ","),
    "without_dw": ("Without DW", ",.0f"),
    "eager": ("Eager", ",.0f"),
    "stock": ("Stock Detectron2", ",.0f"),
    "busy": ("GPU busy", ".0%"),
    "gigabytes": ("Peak memory, GiB", ".1f"),
    "compile_seconds": ("Compiling, s", ".0f"),
    "predict_ms": ("Predicting, ms", ".1f"),
    "graphs": ("Graphs", "d"),
    "host_waits": ("Host waits", "d"),
    "recompiles": ("Recompiles", "d"),
    "overflows": ("Overflows", "d"),
    "shapes": ("Batch shapes", "d"),
    "difference": ("Check", ".2f"),
    "failure": ("Failure", ""),
}


def main(words: Sequence[str]) -> None:
    options = parse_arguments(words)
    with tempfile.TemporaryDirectory() as folder:
        logs = options.logs or Path(folder)
        logs.mkdir(parents=True, exist_ok=True)
        measure = _dry_run if options.dry_run else _measure
        rows = measure(list(_arms(options, logs)), options.patience)
    _print_table(rows)
    if any("failure" in row for row in rows.values()):
        raise SystemExit(1)


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks gpu", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"of {', '.join(DETECTORS)} (default: all)")
    add("--dry-run", action="store_true", help="trace the demo's models on a CPU instead")
    data = os.environ.get("DW2D3D_TEST_DATA") or None
    add("--data", type=existing, default=data, metavar="DIR", help="default: $DW2D3D_TEST_DATA")
    add("--scans", metavar="DATASET", help="for the detectors that read no image, in DIR's place")
    add("--only-dw", action="store_true", help="leave out the runs without DW")
    add("--patience", type=float, default=300, metavar="SECONDS", help="for compiling (300)")
    add("--logs", type=Path, metavar="DIR", help="keep each run's log and slowest kernels here")
    options = parser.parse_args(words)
    if unknown := set(options.names) - set(DETECTORS):
        parser.error(f"there is no detector {min(unknown)!r}; choose from {', '.join(DETECTORS)}")
    if not options.data and not options.dry_run:
        parser.error("give the real frames as --data, or ask for a --dry-run")
    return options


def _arms(options: argparse.Namespace, logs: Path) -> Iterator[Arm]:
    """Those that hold a CUDA graph's memory come first, to be gone when the 2D ones need it."""
    for name in sorted(options.names or DETECTORS, key=lambda name: DETECTORS[name] == "coco"):
        data = options.data and DATA[DETECTORS[name]].format(options.data)
        data = options.scans if options.scans and name in _SCANS_ONLY else data
        for dw in (True,) if options.only_dw or options.dry_run else (True, False):
            yield Arm(name, dw, data, options.dry_run, logs)


def _dry_run(arms: list[Arm], patience: float) -> dict[str, Figures]:
    """One at a time, since a small machine has neither the cores nor the memory for more."""
    return {name: row for arm in arms for name, row in _measure([arm], patience).items()}


def _measure(arms: list[Arm], patience: float) -> dict[str, Figures]:
    # The arms share the cores, so each gets few threads and few of Inductor's workers.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    workers = max(2 * len(os.sched_getaffinity(0)) // len(arms), 2)
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(min(workers, 16)))
    context = multiprocessing.get_context("spawn")
    gpu, started = context.Semaphore(_AT_ONCE), []
    for arm in arms:
        ours, theirs = context.Pipe()
        process = context.Process(target=run_arm, args=(arm, gpu, theirs))
        process.start()
        theirs.close()
        started.append((arm, process, ours))
    deadline = time.monotonic() + patience
    figures = {arm: _receive(pipe, deadline - time.monotonic()) for arm, _, pipe in started}
    for arm, process, _ in started:
        if "failure" in figures[arm]:
            process.kill()
    rows: dict[str, Figures] = {}
    for arm, process, pipe in started:
        if "failure" not in figures[arm]:
            pipe.send("your turn")
            figures[arm] |= _receive(pipe, patience)
        process.kill()
        process.join()
        rows.setdefault(arm.name, {}).update(figures[arm] if arm.dw else _of_baseline(figures[arm]))
        if arm.name in TARGETS and not arm.dry_run:
            rows[arm.name]["target"] = TARGETS[arm.name]
    return rows


def _receive(pipe: Connection, seconds: float) -> Figures:
    with suppress(EOFError):
        return pipe.recv() if pipe.poll(max(seconds, 0)) else {"failure": "it took too long"}
    return {"failure": "its process died"}


def _of_baseline(figures: Figures) -> Figures:
    if "failure" in figures:
        return {"failure": f"without DW: {figures['failure']}"}
    return {"without_dw": figures["compiled"]}


def _print_table(rows: dict[str, Figures]) -> None:
    keys = [key for key in _COLUMNS if any(key in row for row in rows.values())]
    print_cells("Detector", *(_COLUMNS[key][0] for key in keys))
    print_cells("---", *["--:"] * len(keys))
    for name in filter(rows.__contains__, DETECTORS):
        row = rows[name]
        print_cells(name, *(format(row[k], _COLUMNS[k][1]) if k in row else "" for k in keys))
