"""Score result files against labels."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

from dw2d3d.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    benchmarks = parser.add_subparsers(dest="benchmark", required=True)
    summary = "KITTI's 2D, BEV, 3D and orientation AP."
    add = benchmarks.add_parser("kitti", help=summary, description=summary).add_argument
    add("--labels", type=Path, required=True, metavar="DIR", help="label files, such as label_2")
    add("--results", type=Path, required=True, metavar="DIR", help="a result file for each frame")
    frames = "the frames to score, or `train` or `val` for KITTI's (default: all labelled ones)"
    add("--split", type=Path, metavar="FILE", help=frames)
    add("--classes", nargs="+", metavar="NAME", help="default: Car Pedestrian Cyclist")
    add("--json", type=Path, metavar="FILE", help="also write the figures to this file")


def run(args: argparse.Namespace) -> None:
    from dw2d3d.evaluation.kitti import evaluate_kitti, format_kitti
    from dw2d3d.evaluation.kitti.files import read_submission
    from dw2d3d.structures.kitti_objects import CLASSES
    from dw2d3d.structures.kitti_splits import STANDARD_SPLITS

    if args.json and args.json.exists() and b'/AP40": ' not in args.json.read_bytes():
        raise UserError(f"--json names the file to write, and would replace {args.json}")
    classes = args.classes or CLASSES
    split = args.split
    if split and not split.is_file():
        split = STANDARD_SPLITS.get(str(split), split)
    labels, results, notes = read_submission(args.labels, args.results, split, classes)
    metrics = evaluate_kitti(labels, results, classes)
    print(f"Frames: {len(labels)}\n\n{format_kitti(metrics)}")
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    if args.json:
        args.json.parent.mkdir(parents=True, exist_ok=True)
        args.json.write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")
