"""Generate street scenes in KITTI's layout."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

_OPTIONS = [
    ("--train", "N", 800, "training frames"),
    ("--val", "N", 200, "validation frames"),
    ("--seed", "S", 0, "the same seed gives the same frames"),
    ("--reach", "M", 60.0, "how far ahead objects may be, in metres"),
    ("--image-width", "W", 1242, "in pixels"),
]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("output", type=Path, metavar="OUTPUT", help="a new or empty folder")
    for flag, metavar, default, meaning in _OPTIONS:
        text = f"{meaning} (default: {default})"
        parser.add_argument(flag, type=type(default), default=default, metavar=metavar, help=text)


def run(args: Namespace) -> None:
    from dw2d3d.data.synth import write_streets

    write_streets(
        args.output,
        train=args.train,
        val=args.val,
        seed=args.seed,
        reach=args.reach,
        image_width=args.image_width,
    )
    train, val = (shlex.quote(f"kitti:{args.output}:{split}") for split in ("train", "val"))
    print(f"Wrote {args.train} training and {args.val} validation frames to {args.output}.")
    print(f"To train on them, add: DATASETS.TRAIN {train} DATASETS.TEST {val}")
