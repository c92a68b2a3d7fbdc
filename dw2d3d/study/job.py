"""What one job does: train a run to its end, and record how that went."""

from __future__ import annotations

import platform
import subprocess
import time
import traceback
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import detectron2
import torch

import dw2d3d
from dw2d3d.config import import_modules, load_config
from dw2d3d.engine import train
from dw2d3d.engine.folder.files import remove_checkpoints, remove_run
from dw2d3d.errors import UserError
from dw2d3d.study.inputs import Inputs
from dw2d3d.study.report.pictures import sample_detections
from dw2d3d.study.runs import REVISION, Run, lock_of


def carry_out(run: Run, imports: Sequence[str], device: str) -> None:
    with lock_of(run.folder):  # a job of an earlier start may still be at work here
        if run.finished:
            return
        try:
            import_modules(imports)
            outcome = _train_as_planned(run, imports, device)
        except (UserError, OSError) as error:
            run.record("failed", error=str(error))
        except Exception:
            run.record("failed", error=traceback.format_exc())
        else:
            run.record("finished", **outcome)
            remove_checkpoints(run.folder, keeping="model_final.pth")


def _train_as_planned(run: Run, imports: Sequence[str], device: str) -> dict[str, Any]:
    """A job may start days after its plan was made, and reads its data for as long as it runs."""
    cfg = run._replace(start_from=None).cfg()
    if _differ(run, Inputs(imports).digests(cfg).inputs):
        raise UserError("its data, weights or imported code changed after the study began")
    outcome = _train(run, device)
    if _differ(run, Inputs(()).data_digests(cfg).inputs):
        remove_run(run.folder)  # or it would be resumed, if the data were changed back
        raise UserError("its data changed while it trained")
    return outcome


def _differ(run: Run, inputs: dict[str, Any]) -> bool:
    return run.inputs is not None and any(run.inputs.get(key) != inputs[key] for key in inputs)


def _train(run: Run, device: str) -> dict[str, Any]:
    cfg = run.cfg()
    cfg.MODEL.DEVICE = device
    start, steps = time.perf_counter(), run.steps - run.steps_logged()
    results = train(cfg, resume=True)
    trained = load_config(run.folder / "config.yaml", ["MODEL.DEVICE", device])
    return {
        "results": results,
        "revision": REVISION,
        "versions": _versions(device),
        "seconds_per_step": (time.perf_counter() - start) / steps if steps > 0 else None,
        "classes": list(trained.DATASETS.CLASSES),
        "point_range": list(trained.MODEL.POINT_RANGE),
        "detections": [] if run.arm is None else sample_detections(trained, run.folder),
    }


def _versions(device: str) -> dict[str, str]:
    processor = f"{platform.machine()} CPU, threads: {torch.get_num_threads()}"
    return {
        "dw2d3d": " ".join([version("dw2d3d"), *_commit()]),
        "Python": platform.python_version(),
        "PyTorch": str(torch.__version__),
        "Detectron2": detectron2.__version__,
        "device": processor if device == "cpu" else torch.cuda.get_device_name(),
    }


def _commit() -> list[str]:
    """Describe the commit of a clone, with "-dirty" if it has changes."""
    root = Path(dw2d3d.__file__).parents[1]
    if not (root / ".git").exists():
        return []
    command = ["git", "--no-optional-locks", "-C", str(root), "describe", "--always", "--dirty"]
    return subprocess.run(command, capture_output=True, text=True).stdout.split()
