"""Detect objects in images and scans, and write the results and pictures of them."""

from __future__ import annotations

import argparse
import gc
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

from dw2d3d.cli.train import add_import_argument
from dw2d3d.errors import UserError

_FORMATS = ("json", "kitti", "png", "html")
_KEY = re.compile(r"(MODEL|INPUT|TEST|DATASETS|DATALOADER|SOLVER)\.[A-Z].*")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="such as model_final.pth, or its run's folder")
    add("inputs", nargs="+", metavar="INPUT", help="an image, a scan, a folder or a data set name")
    add("--output", type=Path, required=True, metavar="DIR", help="where the results go")
    any_of = f"any of {', '.join(_FORMATS)} (default: all that suit the frame)"
    add("--formats", nargs="+", default=[], metavar="FORMAT", help=any_of)
    add("--score", type=float, help="the least score (default: write all, and draw from 0.3)")
    add("--calib", type=Path, metavar="PATH", help="a calibration file, or a folder of them")
    add("--image", type=Path, metavar="PATH", help="a scan's image, or a folder of them")
    add("--overwrite", action="store_true", help="replace these frames' earlier results")
    add_import_argument(parser)
    add("overrides", nargs="*", metavar="KEY VALUE", help="config keys to set")


def run(args: argparse.Namespace) -> None:
    inputs, words = _split_at_key(args.inputs)
    formats, more = _split_at_key(args.formats)
    later_inputs, last = _split_at_key(args.overrides)
    formats = [name for word in formats for name in word.lower().split(",") if name]
    if not inputs + later_inputs:
        raise UserError("name an image, a scan, a folder or a data set as INPUT")
    overrides = _as_pairs([*words, *more, *last])

    with _collector_paused():
        from dw2d3d.config import import_modules
        from dw2d3d.engine.memory import keep_freed_memory
        from dw2d3d.inference.lone_frames import Parts
        from dw2d3d.inference.predicting import predict_into
        from dw2d3d.inference.predictor import Predictor

    import_modules(args.imports)
    keep_freed_memory()
    predictor = Predictor(args.checkpoint, overrides, score=args.score)
    given, folder = Parts(image=args.image, calibration=args.calib), args.output.expanduser()
    tally = predict_into(
        folder, predictor, inputs + later_inputs, given, formats, overwrite=args.overwrite
    )
    if tally.uncropped:
        print(
            f"note: {tally.uncropped} scan(s) had no calibration, and were used whole. The model "
            "learnt only what the camera sees: --calib cuts a scan to that, as evaluation does.",
            file=sys.stderr,
        )
    if tally.frames:
        print(f"Wrote {tally.detections} detection(s) in {tally.frames} frame(s) to {folder}")
    if tally.failed:
        raise UserError(f"{tally.failed} of {tally.failed + tally.frames} frame(s) failed")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Keep the garbage collector off the modules imported within, which saves over a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _as_pairs(words: list[str]) -> dict[str, str]:
    if len(words) % 2:
        raise UserError(f"overrides are KEY VALUE pairs, but found: {' '.join(words)}")
    return dict(zip(words[::2], words[1::2]))


def _split_at_key(words: list[str]) -> tuple[list[str], list[str]]:
    """Split a list from the KEY VALUE pairs that follow it, which argparse cannot do."""
    own = list(takewhile(lambda word: not _KEY.fullmatch(word) or Path(word).exists(), words))
    return own, words[len(own) :]
