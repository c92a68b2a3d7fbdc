"""Train or evaluate a detector."""

from __future__ import annotations

import argparse
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from dw2d3d.errors import MissingData, UserError

if TYPE_CHECKING:
    from detectron2.config import CfgNode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config-file", required=True, help="a YAML file, or a shipped config such as fcos_dw")
    add("--demo", action="store_true", help="generated data, a small model and a short schedule")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--resume", action="store_true", help="go on from OUTPUT_DIR's last checkpoint")
    mode("--overwrite", action="store_true", help="replace the run in OUTPUT_DIR")
    add("--eval-only", action="store_true", help="score MODEL.WEIGHTS, or the last checkpoint")
    add("--num-gpus", type=int, default=1, metavar="N", help="GPUs to share each batch")
    add_import_argument(parser)
    add("overrides", nargs="*", metavar="KEY VALUE", help="config keys to set")


def add_import_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        action="append",
        default=[],
        dest="imports",
        metavar="MODULE",
        help="a .py file or module that registers your own detectors or formats; may be repeated",
    )


def run(args: argparse.Namespace) -> None:
    import torch

    from dw2d3d.config import import_modules, load_config
    from dw2d3d.engine.processes import torchrun_group

    import_modules(args.imports)
    cfg = load_config(args.config_file, args.overrides, demo=args.demo)
    if torch.distributed.is_torchelastic_launched():
        if args.num_gpus > 1 or cfg.MODEL.DEVICE not in ("cpu", "cuda"):
            raise UserError("torchrun chooses the GPUs: drop --num-gpus and MODEL.DEVICE's number")
        with torchrun_group(cfg.MODEL.DEVICE):
            _run_process(cfg, args)
    elif args.num_gpus > 1:
        gpus = torch.cuda.device_count()
        if args.num_gpus > gpus or cfg.MODEL.DEVICE != "cuda":
            raise UserError(
                f"--num-gpus needs MODEL.DEVICE cuda and that many GPUs; there are {gpus}"
            )
        _run_on_each_gpu(cfg, args)
    else:
        _run_process(cfg, args)


def _run_on_each_gpu(cfg: CfgNode, args: argparse.Namespace) -> None:
    from detectron2.engine import launch
    from torch.multiprocessing import ProcessExitedException

    from dw2d3d.engine.signals import passed_to_children

    with passed_to_children() as signals:
        try:
            launch(_run_process, args.num_gpus, dist_url="auto", args=(cfg, args))
        except ProcessExitedException as error:
            if not signals:
                raise UserError(str(error)) from None
    if signals:
        sys.exit(128 + signals[0])


def _run_process(cfg: CfgNode, args: argparse.Namespace) -> None:
    from dw2d3d import engine
    from dw2d3d.config import import_modules
    from dw2d3d.engine.logs import console_log

    import_modules(args.imports)  # with several GPUs, this is a new process
    # Errors end here, since `launch` would wrap them in a traceback.
    try:
        with console_log():
            if args.eval_only:
                engine.evaluate(cfg)
            else:
                engine.train(cfg, resume=args.resume, overwrite=args.overwrite)
    except MissingData as error:
        program = "python train_net.py" if Path("train_net.py").exists() else "dw2d3d train"
        sys.exit(
            f"error: {error}\nCatalog names are looked up under $DETECTRON2_DATASETS, by default "
            "./datasets. To try the detector on generated data:\n"
            f"  {program} --config-file {shlex.quote(args.config_file)} --demo"
        )
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
