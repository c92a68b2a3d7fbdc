"""Locking a run's output folder, and writing and removing its files."""

from __future__ import annotations

import errno
import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from dw2d3d.data.io.atomic import draft_of
from dw2d3d.engine.folder.written import CONFIG_HEADER, LISTING, Written, has_our_config
from dw2d3d.errors import UserError

LATEST = "model_latest"

_RESULTS = ("model_*.pth", "metrics.json", "results.json", "inference/*")


def write_config(folder: Path, text: str) -> None:
    Written(folder).write("config.yaml", CONFIG_HEADER + text)


def write_results(folder: Path, results: Mapping[str, Mapping[str, float]]) -> None:
    Written(folder).write("results.json", json.dumps(results, indent=1) + "\n")


def remove_results(folder: Path) -> None:
    written = Written(folder)
    written.claim("results.json")
    written.remove(["results.json"])


def save_checkpoints(folder: Path, names: Sequence[str], write: Callable[[Path], None]) -> None:
    """Write one under each name. Once all are whole, the first becomes the last checkpoint."""
    Written(folder).claim(*(f"{name}.pth" for name in names))
    for name in names:
        write(folder / f"{name}.pth")
    Written(folder).write("last_checkpoint", f"{names[0]}.pth")
    remove_leftovers(folder)


def claim_log(folder: Path) -> None:
    """List a new log.txt as the run's. One that is there already is only appended to."""
    if not (folder / "log.txt").exists():
        Written(folder).claim("log.txt")


def start_detections(folder: Path) -> None:
    """Delete an earlier evaluation's detections, which may have had other frames."""
    written = Written(folder)
    written.remove([name for name in written.names if name.startswith("inference/")])
    shutil.rmtree(detections_draft(folder), ignore_errors=True)


def detections_draft(folder: Path) -> Path:
    """Where evaluators write, so that their files can be told from any others."""
    return draft_of(folder / "inference")


def keep_detections(folder: Path) -> None:
    draft = detections_draft(folder)
    drafts = {f"inference/{x.relative_to(draft)}": x for x in draft.rglob("*") if x.is_file()}
    Written(folder).claim(*drafts)
    for name, file in drafts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(file, folder / name)
    shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def explaining_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            f"cannot write in {folder}: {error.strerror}. Earlier checkpoints are kept: free some "
            "space, and go on with --resume."
        ) from None


def lock(folder: Path, until: ExitStack) -> bool:
    """Keep other runs out of the folder; False if one is in it. A process that dies lets go."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        until.enter_context(FileLock(folder / ".run.lock", timeout=0))
    except Timeout:
        return False
    return True


def fingerprint(folder: Path) -> dict[str, int]:
    """A value that changes when a run starts here, saves a checkpoint or writes its results."""
    paths = [folder / name for name in ("config.yaml", "last_checkpoint", "results.json")]
    return {path.name: path.stat().st_mtime_ns for path in paths if path.exists()}


def holds_a_run(folder: Path) -> bool:
    return any(path.stat().st_size for pattern in _RESULTS for path in folder.glob(pattern))


def check_new_run(folder: Path, weights: str, *, resume: bool, overwrite: bool) -> None:
    """Refuse to train from the first step where that would destroy what the user wants kept."""
    if not has_our_config(folder) and ((folder / "config.yaml").exists() or holds_a_run(folder)):
        raise UserError(
            f"{folder} holds a config.yaml or results that no dw2d3d training run wrote, and which "
            "this one would replace. Set another OUTPUT_DIR."
        )
    if holds_a_run(folder) and not resume and not overwrite:
        raise UserError(
            f"{folder} already holds a run. Add --resume to go on with it or --overwrite to "
            "replace it, or set another OUTPUT_DIR."
        )
    deleted = {(folder / name).resolve() for name in Written(folder).names if overwrite}
    if Path(weights).expanduser().resolve() in deleted:
        raise UserError(f"--overwrite would delete MODEL.WEIGHTS {weights}: set another OUTPUT_DIR")


def remove_run(folder: Path) -> None:
    """Delete what a run and its evaluations wrote, except config.yaml, which marks it as ours."""
    if not has_our_config(folder):
        return
    for inner in folder.iterdir():
        if re.fullmatch(r"eval(_\d+)?", inner.name) and inner.is_dir() and not inner.is_symlink():
            _remove_evaluation(inner)
    written = Written(folder)
    written.remove(written.names - {"config.yaml"})


def _remove_evaluation(folder: Path) -> None:
    """Delete its files, unless the user renamed or copied the folder, or it is another run's."""
    written = Written(folder)
    if written.names and written.first_name == folder.name and "config.yaml" not in written.names:
        written.remove(written.names)


def remove_checkpoints(folder: Path, *, keeping: str) -> None:
    written = Written(folder)
    written.remove([name for name in written.names if name.endswith(".pth") and name != keeping])


def remove_leftovers(folder: Path) -> None:
    """Delete checkpoints that a kill cut short, and a LATEST that another has superseded."""
    written, last = Written(folder), last_checkpoint(folder)
    checkpoints = [folder / name for name in written.names if name.endswith(".pth")]
    for path in checkpoints:
        draft_of(path).unlink(missing_ok=True)
    written.remove(
        path.name
        for path in checkpoints
        if not path.exists() or (path.stem == LATEST and path != last)
    )


def lock_scoring_folder(folder: Path, until: ExitStack) -> Path:
    """Lock and return the first that is free of the folder itself, its eval, its eval_2, …"""
    options = (folder / {0: "", 1: "eval"}.get(number, f"eval_{number}") for number in count())
    unused = (option for option in options if not holds_a_run(option))
    return next(option for option in unused if lock(option, until) and not holds_a_run(option))


def last_checkpoint(folder: Path) -> Path | None:
    tag = folder / "last_checkpoint"
    if tag.is_file() and (name := tag.read_text("utf-8-sig", "replace").strip("\0 \t\n")):
        return folder / name
    found = set(folder.glob("model_*.pth"))
    if (folder / LISTING).exists():  # the others are not this run's
        found &= {folder / name for name in Written(folder).names}
    return max(found, default=None)  # "final" sorts after the numbers
