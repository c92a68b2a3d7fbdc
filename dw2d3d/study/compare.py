"""A whole study: from its definition to its report."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dw2d3d.config.modules import import_modules
from dw2d3d.engine.folder.written import set_aside
from dw2d3d.errors import UserError
from dw2d3d.structures.text import parse_json
from dw2d3d.study.checks import check_plan
from dw2d3d.study.definition import Study
from dw2d3d.study.findings import findings
from dw2d3d.study.job import carry_out
from dw2d3d.study.launchers import Local, Slurm
from dw2d3d.study.plan import Plan, plan_study
from dw2d3d.study.progress import Progress
from dw2d3d.study.report import writing as report
from dw2d3d.study.schedule import fails_with_its_start, run_all

Figures = dict[str, Any]  # as in report.json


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
    import_modules(study.imports)
    folder = folder.expanduser().resolve()
    foreign = _foreign_reports(folder)
    if not overwrite:
        _refuse_to_replace(foreign)
    plan = plan_study(study, folder, overrides)
    check_plan(plan)
    if outdated := plan.folders.outdated:
        print(
            f"note: {len(outdated)} runs, such as {outdated[0].name}, are older than their data or "
            "code and have no digest of it, so they are trained again"
        )
    runs = plan.in_order()
    device = max(run.config["MODEL.DEVICE"] for run in runs)  # a GPU, if any run has one
    with _claimed(folder):
        for path in foreign:
            set_aside(path)
        plan.folders.save()
        if overwrite:
            plan.folders.empty(runs)
        if slurm is None:
            run_all(runs, Local(study.imports, device, jobs))
        else:
            run_all(runs, Slurm(study.imports, slurm, jobs))
        return _report(plan, folder, smoke=False)


def report_study(study: Study, folder: Path, overrides: Sequence[str] = ()) -> Figures:
    """Write the report of the runs that have ended, even while the study goes on."""
    import_modules(study.imports)
    folder = folder.expanduser().resolve()
    plan = plan_study(study, folder, overrides)
    if not any(run.folder.exists() for run in plan.in_order()):
        raise UserError(
            f"{folder} has no run of this study: give the options, data and code that it had"
        )
    _refuse_to_replace(_foreign_reports(folder))
    return _report(plan, folder, smoke=False)


def smoke_test(study: Study, folder: Path, overrides: Sequence[str] = ()) -> tuple[Figures, Path]:
    """Two steps of one seed, in this process. Only the report is kept, and where is returned."""
    from dw2d3d.study.smoke import toy_plan  # Numba takes a while to import

    import_modules(study.imports)
    folder = folder.expanduser().resolve()
    folder = folder / "smoke" if (folder / "runs").exists() else folder
    _refuse_to_replace(_foreign_reports(folder))
    with tempfile.TemporaryDirectory() as scratch:
        plan = toy_plan(study, Path(scratch), overrides)
        plan.folders.save()
        progress = Progress(runs := plan.in_order())
        for run in runs:
            if not fails_with_its_start(run):
                carry_out(run, study.imports, run.config["MODEL.DEVICE"])
            progress.ended(run)
        folder.mkdir(parents=True, exist_ok=True)
        return _report(plan, folder, smoke=True), folder


def _report(plan: Plan, folder: Path, smoke: bool) -> Figures:
    figures = {"smoke": smoke, **findings(plan)}
    report.write_report(plan, figures, folder)
    return figures


def _foreign_reports(folder: Path) -> list[Path]:
    """A study's report can be written again from its runs, but nothing else can."""
    found = [folder / name for name in report.FILES if (folder / name).exists()]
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


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"another study is running in {folder}") from None
    try:
        yield
    finally:
        lock.release()
