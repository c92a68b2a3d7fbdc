"""Count a data set's objects, draw some, and look for what would give a low AP."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from dw2d3d.cli.train import add_import_argument
from dw2d3d.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", metavar="FORMAT:PATH[:SPLIT]", help="or a catalog name, as in DATASETS.TRAIN")
    add("--config-file", help="the detector to check against (default: one that suits the format)")
    add("--json", type=Path, metavar="FILE", help="also write the findings to this file")
    folder = Path("output/check-data")
    add("--pictures", type=Path, default=folder, metavar="DIR", help=f"default: {folder}")
    add_import_argument(parser)
    add("overrides", nargs="*", metavar="KEY VALUE", help="config keys to set")


def run(args: argparse.Namespace) -> None:
    from dw2d3d.config import import_modules, load_config
    from dw2d3d.engine.logs import console_log
    from dw2d3d.tools.check_data.check import check_data, default_recipe

    import_modules(args.imports)
    if args.json and args.json.exists() and b'\n  "problems": {' not in args.json.read_bytes():
        raise UserError(f"--json names the file to write, and would replace {args.json}")
    recipe = args.config_file or default_recipe(args.dataset)
    cfg = load_config(recipe, ["MODEL.DEVICE", "cpu", *args.overrides])
    cfg.DATASETS.TRAIN = (args.dataset,)
    with console_log():
        report = check_data(cfg, args.pictures)
    print(f"\nChecked against {recipe}.\n{report}")
    if report.pictures:
        print(f"Look at the pictures in {args.pictures}: each box should hold its object.")
    if args.json:
        args.json.parent.mkdir(parents=True, exist_ok=True)
        args.json.write_text(json.dumps(asdict(report), indent=2) + "\n", encoding="utf-8")
