"""Generate streets in KITTI's layout, or indoor scenes in SUN RGB-D's."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from dw2d3d.errors import UserError

_LAYOUTS = {"streets": "kitti", "rooms": "sunrgbd"}
_OPTIONS = [
    ("--train", int, "N", 800, "training frames (default: 800)"),
    ("--val", int, "N", 200, "validation frames (default: 200)"),
    ("--seed", int, "S", 0, "the same seed gives the same frames (default: 0)"),
    ("--reach", float, "M", None, "the distance of a street's farthest objects (default: 60 m)"),
    ("--image-width", int, "W", None, "in pixels (default: 1242 for streets, 730 for rooms)"),
]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("output", type=Path, metavar="OUTPUT", help="a new or empty folder")
    add("--scene", choices=_LAYOUTS, default="streets", help="what to generate (default: streets)")
    for flag, kind, metavar, default, meaning in _OPTIONS:
        add(flag, type=kind, default=default, metavar=metavar, help=meaning)


def run(args: Namespace) -> None:
    if args.scene == "rooms" and args.reach is not None:
        raise UserError("--reach applies only to streets: leave it out")
    from dw2d3d.data.synth import write_rooms, write_streets

    write = write_rooms if args.scene == "rooms" else write_streets
    options = {
        name: getattr(args, name) for name in ("train", "val", "seed", "reach", "image_width")
    }
    write(args.output, **{name: value for name, value in options.items() if value is not None})
    prefix = f"{_LAYOUTS[args.scene]}:{args.output}"
    train, val = (shlex.quote(f"{prefix}:{split}") for split in ("train", "val"))
    print(f"Wrote {args.train} training and {args.val} validation frames to {args.output}.")
    print(f"To train on them, add: DATASETS.TRAIN {train} DATASETS.TEST {val}")
