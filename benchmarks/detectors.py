"""The slim detectors through train_net.py on a CPU, on real frames, with DW on."""

from __future__ import annotations

import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator

from benchmarks.harness import DATA, DETECTORS, Row, call_in
from benchmarks.training import measure
from dw2d3d.config import load_config
from dw2d3d.engine import train

FLOAT32 = ["SOLVER.AMP.ENABLED", "False"]


def rows(options: Namespace) -> Iterator[Row]:
    peer = "its float32 step"
    if not options.data:
        yield Row("The slim detectors", peer)
        return
    for name in options.detectors or DETECTORS:
        config = f"{name}_dw_small"
        keys = ["DATASETS.TRAIN", DATA[DETECTORS[name]].format(options.data), "MODEL.DEVICE", "cpu"]
        with tempfile.TemporaryDirectory() as folder:
            keys += _first_stage(config, keys, folder)
            ours, plain = (measure(config, keys + more, steps=24) for more in ([], FLOAT32))
        seconds = 1 / ours.frames_per_second, 1 / plain.frames_per_second
        yield Row(f"`{config}` on a CPU, a frame", peer, *seconds)
        yield Row(f"`{config}`, memory", peer, ours.megabytes, plain.megabytes, None, "MB")


def _first_stage(config: str, keys: list[str], folder: str) -> list[str]:
    """Keys that start from a stage of one step, so that training it is not timed."""
    if not load_config(config).MODEL.FIRST_STAGE:
        return []
    call_in(sys.executable, train_one_step, config, [*keys, "OUTPUT_DIR", folder])
    return ["MODEL.WEIGHTS", f"{folder}/first_stage/model_final.pth"]


def train_one_step(config: str, keys: list[str]) -> None:
    train(load_config(config, [*keys, "DATASETS.TEST", "", "SOLVER.MAX_ITER", "1"]))
