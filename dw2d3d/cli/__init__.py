"""The `dw2d3d` command.

Each subcommand is a module with `add_arguments(parser)` and `run(args)`. Heavy imports belong
inside `run`, so that `--help` answers at once.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec

from dw2d3d.errors import UserError

COMMANDS = ["train", "predict", "export", "compare", "evaluate"]
COMMANDS += ["check-data", "synth", "demo", "import-checkpoint"]
_WITHOUT_DETECTRON2 = ("evaluate", "synth")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="dw2d3d", description="Detected Weight for 2D and 3D object detectors."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name in COMMANDS:
        module = import_module(f"dw2d3d.cli.{name.replace('-', '_')}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args, rest = parser.parse_known_args(argv)
    if rest:  # argparse stops taking KEY VALUE pairs at the first flag among them
        if "overrides" not in args or any(word.startswith("--") for word in rest):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        args.overrides += rest
    if args.command not in _WITHOUT_DETECTRON2 and find_spec("detectron2") is None:
        sys.exit(
            "error: training needs Detectron2, which is not on PyPI. Install it with\n"
            "  conda install -c conda-forge detectron2\n"
            "or build it from https://github.com/facebookresearch/detectron2"
        )
    try:
        args.run(args)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
