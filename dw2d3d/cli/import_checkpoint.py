"""Convert MMDetection3D 1.x weights of PointPillars, SECOND or ImVoxelNet."""

from __future__ import annotations

import argparse
import shlex
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE.pth", help="from its zoo, or from a training run")
    add("output", type=Path, metavar="OUTPUT.pth", help="its config goes beside it, as OUTPUT.yaml")
    add("--classes", metavar="A,B,C", help="name the file's classes, in the file's own order")
    add("--overwrite", action="store_true", help="replace OUTPUT.pth and OUTPUT.yaml")
    add("overrides", nargs="*", metavar="KEY VALUE", help="config keys to set")


def run(args: argparse.Namespace) -> None:
    from dw2d3d.checkpoint.mmdet3d.convert import import_checkpoint

    classes = [name.strip() for name in args.classes.split(",")] if args.classes else []
    cfg, config_file, notes = import_checkpoint(
        args.source, args.output, args.overrides, classes=classes, overwrite=args.overwrite
    )
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    model = f"{cfg.MODEL.META_ARCHITECTURE} for {', '.join(cfg.DATASETS.CLASSES)}"
    train = f"dw2d3d train --config-file {shlex.quote(str(config_file))}"
    # Training would refuse a folder that holds the results of scoring.
    scores = shlex.quote(f"{cfg.OUTPUT_DIR}_eval")
    print(f"Wrote {args.output} and {config_file}: {model}.")
    print(f"To score it:\n  {train} --eval-only OUTPUT_DIR {scores}")
    print(f"To fine-tune it{' with DW' * cfg.MODEL.DW.ENABLED}:\n  {train}")
