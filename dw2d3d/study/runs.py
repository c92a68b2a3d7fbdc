"""A study's runs on disk. Each has a folder, in which plan.json says exactly what it is."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from detectron2.config import CfgNode
from filelock import FileLock, Timeout

from dw2d3d.config.defaults import default_config
from dw2d3d.config.values import Source, default_values, flatten, set_key
from dw2d3d.data.io.atomic import write_text
from dw2d3d.engine.folder.files import remove_run
from dw2d3d.errors import UserError
from dw2d3d.structures.text import parse_json

FORMAT = 1  # of plan.json, outcome.json and report.json

# In outcome.json. It rises when a change of ours moves what the same config and data score.
REVISION = 2

# These do not change what a run learns.
_FREE = (
    *("OUTPUT_DIR", "MODEL.DEVICE", "DATALOADER.NUM_WORKERS", "SOLVER.COMPILE"),
    *("SOLVER.CHECKPOINT_PERIOD", "TEST.EVAL_PERIOD", "DATASETS.ALLOW_OVERLAP", "CUDNN_BENCHMARK"),
    *("SOLVER.REFERENCE_WORLD_SIZE", "SOLVER.MAX_IMS_PER_BATCH"),  # a run is scaled already
)
# Keys that have joined, or left, those which DATASETS.KEEP lists.
_KEPT_SINCE = re.compile(r"MODEL\.(RPN|RETINANET)\.|.*\.MAX_(PILLARS|VOXELS)_TEST")


class Run(NamedTuple):
    folder: Path
    detector: str
    arm: str | None  # None for a run that the arms start from
    config: dict[str, Any]  # by dotted key
    start_from: Run | None = None
    inputs: dict[str, Any] | None = None  # the digests that it was planned with

    def __str__(self) -> str:
        role = "shared run" if self.arm is None else f"{self.arm}, seed {self.config['SEED']}"
        return f"{self.detector}, {role}"

    @property
    def steps(self) -> int:
        return self.config["SOLVER.MAX_ITER"]

    @property
    def finished(self) -> bool:
        return self.outcome().get("status") == "finished"

    def cfg(self) -> CfgNode:
        cfg = default_config()
        for key, value in self.config.items():
            set_key(cfg, key, value, Source.SAVED)
        cfg.OUTPUT_DIR = str(self.folder)
        if self.start_from:
            cfg.MODEL.WEIGHTS = str(self.start_from.folder / "model_final.pth")
        return cfg

    def outcome(self) -> dict[str, Any]:
        """Read outcome.json, which is empty until the run has finished or failed."""
        path = self.folder / "outcome.json"
        return _read(path) if path.exists() else {}

    def record(self, status: str, **details: Any) -> None:
        write_json(self.folder / "outcome.json", {"status": status, **details})

    def forget_outcome(self) -> None:
        (self.folder / "outcome.json").unlink(missing_ok=True)

    def steps_logged(self) -> int:
        return max((int(line["iteration"]) + 1 for line in self.log()), default=0)

    def log(self) -> list[dict[str, float]]:
        """Read metrics.json, without the lines that a kill cut short or a resume repeated."""
        path, lines = self.folder / "metrics.json", {}
        for text in path.read_bytes().splitlines() if path.exists() else []:
            with suppress(ValueError):
                line = parse_json(text, path)
                lines[line["iteration"]] = line
        return [lines[step] for step in sorted(lines)]


class RunFolders:
    """Gives equal runs one folder, and different runs different ones, whatever they are called."""

    def __init__(self, root: Path) -> None:
        self.root = root
        plans = sorted(root.glob("*/plan.json"))
        stored = {path.parent: _read(path) for path in plans}
        self.known = {_identity(plan): folder for folder, plan in stored.items()}
        self.undigested = {  # from before the files' contents and imported code were known
            _identity(_as_released(plan)): folder
            for folder, plan in stored.items()
            if "files" not in plan["inputs"]
        }
        self.unsaved: dict[Path, dict[str, Any]] = {}
        self.outdated: list[Path] = []  # undigested runs whose files may have changed since

    def find(
        self, label: str, config: dict[str, Any], inputs: dict[str, Any], edited: float
    ) -> Path:
        """Return a run's folder. `inputs` are digests of its data, weights and imported code.

        A stored run that has no digests is kept, unless those were `edited` after its plan.
        """
        plan = {"config": config, "inputs": inputs}
        identity = _identity(plan)
        if identity not in self.known:
            name = re.sub(r"[^a-z0-9]+", "_", label.lower()).strip("_")[-80:]
            folder = self.root / f"{name}-{identity[:10]}"
            if earlier := self.undigested.pop(_identity(_as_released(plan)), None):
                if edited <= (earlier / "plan.json").stat().st_ctime:
                    folder = earlier
                else:
                    self.outdated.append(earlier)
            self.known[identity], self.unsaved[folder] = folder, plan
        return self.known[identity]

    def empty(self, runs: Sequence[Run]) -> None:
        """Delete what these runs have trained, and likewise any run that started from one."""
        names = {run.folder.name for run in runs}
        for folder in set(self.known.values()):
            if names & {folder.name, _read(folder / "plan.json")["inputs"].get("start_from")}:
                with claim(folder, f"a job is still at work in {folder}: stop it first"):
                    # First, so that a half-emptied run is not finished.
                    (folder / "outcome.json").unlink(missing_ok=True)
                    remove_run(folder)  # a job that is still in Slurm's queue stays its job
                    remove_run(folder / "first_stage")

    def save(self) -> None:
        for folder, plan in self.unsaved.items():
            folder.mkdir(parents=True, exist_ok=True)
            write_json(folder / "plan.json", plan)
        self.unsaved = {}


def lock_of(folder: Path) -> FileLock:
    """The lock that is held by the study, or the job, at work in a folder."""
    return FileLock(folder / ".lock")


def claim(folder: Path, refusal: str) -> AbstractContextManager[Any]:
    """Take the folder's lock without waiting for it."""
    try:
        return lock_of(folder).acquire(timeout=0)
    except Timeout:
        raise UserError(refusal) from None


def plain_config(cfg: CfgNode) -> dict[str, Any]:
    """Flatten a config to dotted keys, with values of JSON's types."""
    return json.loads(json.dumps(dict(flatten(cfg))))


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format": FORMAT, **content}, indent=1, ensure_ascii=False) + "\n")


def _read(path: Path) -> dict[str, Any]:
    content = parse_json(path.read_bytes(), path)
    if content["format"] > FORMAT:
        raise UserError(f"{path} is from a newer dw2d3d (format {content['format']}): upgrade")
    return content


def _as_released(plan: dict[str, Any]) -> dict[str, Any]:
    """Reduce a plan to what the first release stored, which had no digests of files or imports."""
    inputs = {key: v for key, v in plan["inputs"].items() if key not in ("files", "imports")}
    kept = [key for key in plan["config"].get("DATASETS.KEEP", []) if not _KEPT_SINCE.match(key)]
    return {"config": {**plan["config"], "DATASETS.KEEP": kept}, "inputs": inputs}


def _identity(plan: dict[str, Any]) -> str:
    """A key that is newer than the plan counts at its default, so upgrades keep finished runs."""
    config = {k: plan["config"].get(k, v) for k, v in default_values().items() if k not in _FREE}
    return hashlib.sha256(json.dumps([config, plan["inputs"]], sort_keys=True).encode()).hexdigest()
