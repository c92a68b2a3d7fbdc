"""Write a trained PointPillars or FCOS as an ONNX file, and check it in onnxruntime."""

from __future__ import annotations

import argparse
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

from dw2d3d.cli.train import add_import_argument
from dw2d3d.errors import UserError

_PACKAGES = ("onnx", "onnxscript", "onnxruntime")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="such as model_final.pth, or its run's folder")
    add("output", type=Path, metavar="OUTPUT.onnx")
    add("--overwrite", action="store_true", help="replace OUTPUT.onnx")
    add_import_argument(parser)
    add("overrides", nargs="*", metavar="KEY VALUE", help="config keys to set")


def run(args: argparse.Namespace) -> None:
    if missing := [name for name in _PACKAGES if find_spec(name) is None]:
        raise UserError(f"exporting needs more packages: pip install {' '.join(missing)}")
    from dw2d3d.config import import_modules
    from dw2d3d.inference.exporting import export_onnx

    import_modules(args.imports)
    output = args.output.expanduser()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # its advice is for a model's authors
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        gap = export_onnx(args.checkpoint, output, args.overrides, overwrite=args.overwrite)
    print(f"Wrote {output}. On inputs of other sizes, onnxruntime is within {gap:.0e} of PyTorch.")
