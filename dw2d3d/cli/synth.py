"""Generate streets in KITTI's layout, or indoor scenes in SUN RGB-D's."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from dw2d3d.errors import UserError

_LAYOUTS = {"streets": "kitti", "rooms": "sunrgbd"}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("output", type=Path, metavar="OUTPUT", help="a new or empty folder")
    add("--scene", choices=_LAYOUTS, default="streets", help="what to generate (default: streets)")
    add("--train", type=int, default=800, metavar="N", help="training frames (default: 800)")
    add("--val", type=int, default=200, metavar="N", help="validation frames (default: 200)")
    add("--seed", type=int, default=0, metavar="S", help="each gives its own frames (default: 0)")
    add("--reach", type=float, metavar="M", help="metres to the farthest objects (default: 60)")
    add("--image-width", type=int, metavar="W", help="default: 1242 for streets, 730 for rooms")


def run(args: Namespace) -> None:
    if args.scene == "rooms" and args.reach is not None:
        raise UserError("--reach applies only to streets: leave it out")
    from dw2d3d.data.synth import write_rooms, write_streets

    write = write_rooms if args.scene == "rooms" else write_streets
    sizes = {"reach": args.reach, "image_width": args.image_width}
    given = {name: value for name, value in sizes.items() if value is not None}
    write(args.output, train=args.train, val=args.val, seed=args.seed, **given)
    prefix = f"{_LAYOUTS[args.scene]}:{args.output}"
    train, val = (shlex.quote(f"{prefix}:{split}") for split in ("train", "val"))
    print(f"Wrote {args.train} training and {args.val} validation frames to {args.output}.")
    print(f"To train on them, add: DATASETS.TRAIN {train} DATASETS.TEST {val}")
