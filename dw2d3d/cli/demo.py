"""Train FCOS and PointPillars, with and without DW, on generated scenes, and write a report."""

from __future__ import annotations

import argparse
from pathlib import Path

from dw2d3d.cli.train import require_detectron2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, default=Path("output/demo"), metavar="DIR")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier demo in DIR")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="set for every run")


def run(args: argparse.Namespace) -> None:
    require_detectron2()
    from dw2d3d.study.demo import run_demo

    page = run_demo(args.output, args.overrides, overwrite=args.overwrite)
    print(f"Open {page.resolve().as_uri()}")
