"""Train detectors with and without DW on several seeds, and tell a gain from noise."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dw2d3d.cli.train import add_import_argument
from dw2d3d.errors import MissingData, UserError

if TYPE_CHECKING:
    from dw2d3d.study.definition import Study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (STUDY.yaml | --config-file YAML) [options] [KEY VALUE ...]"
    add = parser.add_argument
    add("--config-file", metavar="YAML", help="set this config against itself with DW off")
    add_options(parser)
    add("overrides", nargs="*", metavar="STUDY, KEY VALUE", help="a study file, then config keys")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--seeds", type=_count, metavar="N", help="for each arm (default: the study's, or 5)")
    add("--output", type=Path, metavar="DIR", help="for the runs and the report")
    add("--demo", action="store_true", help="generated data, small models and short schedules")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--smoke", action="store_true", help="two steps on generated frames, to find mistakes")
    mode("--report-only", action="store_true", help="report on the runs that have ended")
    mode("--overwrite", action="store_true", help="train all runs again")
    add("--jobs", type=_count, metavar="N", help="runs at a time (default: one, or one a GPU)")
    add("--slurm", action="store_true", help="submit the runs to Slurm")
    add(
        "--sbatch",
        type=_option,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="with --slurm, such as partition=gpu or time=600 (minutes); may be repeated",
    )
    add_import_argument(parser)


def run(args: argparse.Namespace) -> None:
    from dw2d3d.study.compare import report_study, run_study, smoke_test
    from dw2d3d.study.report.wording import summary

    if args.sbatch and not args.slurm:
        raise UserError("--sbatch needs --slurm")
    study, overrides = _study(args)
    suffix = "_demo" * args.demo + "_smoke" * args.smoke
    folder = args.output or Path("output", f"compare_{study.name}{suffix}")
    slurm = dict(args.sbatch) if args.slurm else None
    try:
        if args.smoke:
            figures, folder = smoke_test(study, folder, overrides)
        elif args.report_only:
            figures = report_study(study, folder, overrides)
        else:
            figures = run_study(
                study, folder, overrides, jobs=args.jobs, slurm=slurm, overwrite=args.overwrite
            )
    except MissingData as error:
        hint = "\nTo try the study on generated data, add --demo." * (not args.demo)
        raise UserError(f"{error}{hint}") from None
    print(f"\n{summary(figures['comparisons'])}\n")
    for remark in figures["remarks"]:
        print(f"note: {remark}")
    print(f"Open {(folder.expanduser() / 'report.html').resolve().as_uri()}")
    if failed := figures["failed"]:
        sys.exit(
            f"error: runs that failed: {len(failed)}. The same command tries them again. "
            f"The first says:\n{failed[0]['error']}"
        )
    unscored = [row for row in figures["comparisons"] if None in (*row["baseline"], *row["values"])]
    if unscored and not figures["unfinished"]:
        sys.exit("error: {detector} has no score on {dataset} to compare".format(**unscored[0]))


def _study(args: argparse.Namespace) -> tuple[Study, list[str]]:
    from dw2d3d.config import import_modules, load_config
    from dw2d3d.study.definition import read_study, study_of_config

    overrides = args.overrides
    import_modules(args.imports)
    if args.config_file:
        weighting = load_config(args.config_file, overrides).MODEL.DW.WEIGHTING
        study = study_of_config(args.config_file, weighting)
    elif overrides:
        study, overrides = read_study(overrides[0], importing=True), overrides[1:]
    else:
        raise UserError("name a study file, or give --config-file")
    study = study._replace(
        seeds=range(args.seeds) if args.seeds else study.seeds,
        imports=[*study.imports, *args.imports],
        demo_on_top=args.demo,
    )
    return study, overrides


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 10_000:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to 10000, not {text!r}")
    return int(text)


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or (name == "time" and not value.isdecimal()):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, with time in minutes: {text!r}")
    return name.replace("-", "_"), int(value) if value.isdecimal() else value
