"""What the suites share. It needs only the standard library, so that a peer's Python can load it.

A suite is a module with `rows(options) -> Iterator[Row]`, listed in `__main__.SUITES`.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[1]
DATA = {
    "coco": "coco:{}/coco/annotations/instances_train2017.json",
    "kitti": "kitti:{}/kitti:train",
    "sunrgbd": "sunrgbd:{}/sunrgbd/sunrgbd_trainval",
}
DETECTORS = {  # and the data of each
    **dict.fromkeys(["fcos", "retinanet", "faster_rcnn"], "coco"),
    **dict.fromkeys(["pointpillars", "second", "parta2", "mvxnet", "imvoxelnet"], "kitti"),
    **dict.fromkeys(["centerpoint", "centerpoint_voxels"], "kitti"),
    **dict.fromkeys(["votenet", "imvotenet"], "sunrgbd"),
}
# CPU time leaves other work on the machine out, but would add up threads, and their idle spinning.
CLOCK = time.process_time if os.environ.get("OMP_NUM_THREADS") == "1" else time.perf_counter

_CALL = """
import importlib, json, pathlib, sys
module, name, arguments, answer = sys.argv[1:]
result = getattr(importlib.import_module(module), name)(*json.loads(arguments))
pathlib.Path(answer).write_text(json.dumps(result))
"""


class Row(NamedTuple):
    """Our cost against a peer's, or against a limit. A cost of None was not measured."""

    case: str
    peer: str
    ours: float | None = None
    theirs: float | None = None
    target: float | None = None  # the least that theirs / ours should be
    unit: str = "s"


def race(
    *calls: Callable[[], object],
    budget: float = 1.0,
    clock: Callable[[], float] = CLOCK,
) -> list[float]:
    """The least seconds that each call took, so the run that was least warming up or disturbed.

    The calls take turns, each until it has used up `budget` seconds: a slow one runs only once.
    """
    times: list[list[float]] = [[] for _ in calls]
    while waiting := [(call, own) for call, own in zip(calls, times) if sum(own) < budget]:
        for call, own in waiting:
            start = clock()
            call()
            own.append(clock() - start)
        if max(map(len, times)) == 200:
            break
    return [min(own) for own in times]


def run(python: str | Path, *arguments: object) -> None:
    """Run a Python in the repository's root. What it prints is kept out of the table."""
    command = [str(Path(python).absolute()), *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    subprocess.run(command, check=True, cwd=ROOT, env=environment, stdout=subprocess.DEVNULL)


def call_in(python: str | Path, function: Callable[..., Any], *arguments: object) -> Any:
    """Call a suite's function in a new process of that Python, with JSON in and out.

    That Python must be able to import the suite, so import what it lacks inside functions.
    """
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.json")
        run(
            python,
            "-c",
            _CALL,
            function.__module__,
            function.__name__,
            json.dumps(arguments),
            answer,
        )
        return json.loads(answer.read_text())


def existing(text: str) -> Path:
    """An argument that names a file or folder."""
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).absolute()


def print_cells(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)
