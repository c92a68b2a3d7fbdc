"""A whole study, from its definition to its report, or its smoke test at toy size."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from dw2d3d.config.keys import DEMOS, PER_CLASS_KEYS
from dw2d3d.config.loading import lay_demo_over
from dw2d3d.config.values import Source, flatten, set_classes, set_key
from dw2d3d.engine.folder.written import set_aside
from dw2d3d.errors import MissingData, UserError
from dw2d3d.modeling.build import build_detector, spec_of
from dw2d3d.structures import Sensors
from dw2d3d.structures.text import parse_json
from dw2d3d.study.definition import Study
from dw2d3d.study.job import carry_out
from dw2d3d.study.launchers import Local, Slurm
from dw2d3d.study.plan import Plan, check_plan
from dw2d3d.study.report.writing import FILES, Figures, write_report
from dw2d3d.study.runs import claim
from dw2d3d.study.schedule import Progress, fails_with_its_start, run_all


def run_study(
    study: Study,
    folder: Path,
    overrides: Sequence[str] = (),
    *,
    jobs: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Figures:
    """Train the runs that the folder lacks, or with `overwrite` all, and write the report."""
    folder = folder.expanduser().resolve()
    foreign = _foreign_reports(folder)
    if not overwrite:
        _refuse_to_replace(foreign)
    plan = Plan(study, folder, overrides)
    check_plan(plan)
    if outdated := plan.folders.outdated:
        print(
            f"note: {len(outdated)} runs, such as {outdated[0].name}, are older than their data or "
            "code and have no digest of it, so they are trained again"
        )
    runs = plan.in_order()
    device = max(run.config["MODEL.DEVICE"] for run in runs)  # a GPU, if any run has one
    folder.mkdir(parents=True, exist_ok=True)
    with claim(folder, f"another study is running in {folder}"):
        for path in foreign:
            set_aside(path)
        plan.folders.save()
        if overwrite:
            plan.folders.empty(runs)
        if slurm is None:
            run_all(runs, Local(study.imports, device, jobs))
        else:
            run_all(runs, Slurm(study.imports, slurm, jobs))
        return write_report(plan, folder)


def report_study(study: Study, folder: Path, overrides: Sequence[str] = ()) -> Figures:
    """Write the report of the runs that have ended, even while the study goes on."""
    folder = folder.expanduser().resolve()
    plan = Plan(study, folder, overrides)
    if not any(run.folder.exists() for run in plan.in_order()):
        raise UserError(
            f"{folder} has no run of this study: give the options, data and code that it had"
        )
    _refuse_to_replace(_foreign_reports(folder))
    return write_report(plan, folder)


def smoke_test(study: Study, folder: Path, overrides: Sequence[str] = ()) -> tuple[Figures, Path]:
    """Train two steps of one seed, in this process. Return the figures and the report's folder."""
    folder = folder.expanduser().resolve()
    folder = folder / "smoke" if (folder / "runs").exists() else folder
    _refuse_to_replace(_foreign_reports(folder))
    with tempfile.TemporaryDirectory() as scratch:
        plan = _toy_plan(study, Path(scratch), overrides)
        plan.folders.save()
        progress = Progress(runs := plan.in_order())
        for run in runs:
            if not fails_with_its_start(run):
                carry_out(run, study.imports, run.config["MODEL.DEVICE"])
            progress.ended(run)
        folder.mkdir(parents=True, exist_ok=True)
        return write_report(plan, folder, smoke=True), folder


def _foreign_reports(folder: Path) -> list[Path]:
    """List the files under a report's names that no study's runs could make again."""
    found = [folder / name for name in FILES if (folder / name).exists()]
    with suppress(OSError, ValueError, LookupError, TypeError):
        is_smoke = parse_json((folder / "report.json").read_bytes(), folder)["smoke"]
        if is_smoke or any(folder.glob("runs/*/plan.json")):
            return []
    return found


def _refuse_to_replace(reports: Sequence[Path]) -> None:
    if reports:
        raise UserError(
            f"{reports[0]} cannot be made again from a study's runs: move it, or name another "
            "--output"
        )


def _toy_plan(study: Study, folder: Path, overrides: Sequence[str]) -> Plan:
    """Plan one seed at toy size, after checking the true size wherever its data is present."""
    study = study._replace(seeds=study.seeds[:1])
    for name, detector in study.detectors.items():
        try:
            check_plan(Plan(study._replace(detectors={name: detector}), folder, overrides))
        except MissingData as error:
            print(f"note: {error.args[0]} is missing, so {name} is not checked against its data")
    toys = {name: detector._replace(metric=None) for name, detector in study.detectors.items()}
    shrink = partial(_shrink, folder, set())
    return Plan(study._replace(detectors=toys), folder, overrides, shrink)


def _shrink(folder: Path, built: set[str], cfg: CfgNode) -> None:
    """Build the model at its true size, unless it is among those `built`, and make it a toy."""
    from dw2d3d.data.synth import write_rooms, write_streets  # Numba takes a while to import

    pipeline, rooms, streets = spec_of(cfg).pipeline(cfg), folder / "rooms", folder / "streets"
    # A run that an indoor detector starts from has that one's data already.
    indoors = Sensors.DEPTH in pipeline.sensors or f"sunrgbd:{rooms}:train" in cfg.DATASETS.TRAIN
    data = f"sunrgbd:{rooms}" if indoors else f"kitti:{streets}"
    if indoors and not rooms.exists():
        write_rooms(rooms, train=4, val=2, image_width=128)
    if not indoors and not streets.exists():
        write_streets(streets, train=4, val=2, reach=32, image_width=640, azimuth_step=0.8)
    classes = pipeline.load(f"{data}:train").classes
    _fit_classes(cfg, classes)
    if (model := repr({**cfg.MODEL, "DW": None})) not in built:
        built.add(model)
        build_detector(cfg)
    if cfg.MODEL.META_ARCHITECTURE in DEMOS:
        lay_demo_over(cfg)
        _fit_classes(cfg, classes)
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (f"{data}:train",), (f"{data}:val",)
    cfg.SOLVER.update(MAX_ITER=2, IMS_PER_BATCH=2, ACCUMULATE=1, COMPILE=False)
    cfg.DATALOADER.NUM_WORKERS = 0


def _fit_classes(cfg: CfgNode, classes: Sequence[str]) -> None:
    """Generated frames have their own classes, which a setting by class may not name."""
    set_classes(cfg, classes)
    for key, value in list(flatten(cfg)):
        if key in PER_CLASS_KEYS and isinstance(value, Mapping) and set(value) != set(classes):
            set_key(cfg, key, next(iter(value.values())), Source.DATA)
