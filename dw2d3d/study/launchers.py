"""Where jobs run: on this machine or on Slurm, both through submitit."""

from __future__ import annotations

import os
import shlex
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import submitit
import torch
from submitit.slurm.slurm import SlurmInfoWatcher

import dw2d3d
from dw2d3d.data.io.atomic import write_text
from dw2d3d.data.pipelines.loading import signals_blocked
from dw2d3d.errors import UserError
from dw2d3d.study.definition import MAX_RUNS
from dw2d3d.study.job import carry_out
from dw2d3d.study.runs import Run

_YEAR = 365 * 24 * 60  # in minutes; submitit's local jobs must have a time limit
_SLURM_DEFAULTS = {
    "job_name": "dw2d3d",
    "time": 24 * 60,
    "gpus_per_node": 1,
    "cpus_per_task": 8,
    "mem": "48G",
}
_GPU_REQUESTS = {"gpus_per_node", "gpus_per_task", "gres"}
_ALTERNATIVES = {  # which Slurm refuses beside our default
    "gpus_per_node": _GPU_REQUESTS,
    "cpus_per_task": {"cpus_per_gpu"},
    "mem": {"mem_per_cpu", "mem_per_gpu"},
}
# On the node's own disk, since compilers that share a cache over NFS trip over each other's files.
_OWN_COMPILE_CACHE = (
    'compiled=$(mktemp -d "${TMPDIR:-/tmp}/dw2d3d-$SLURM_JOB_ID-XXXXXX") || exit',
    """trap 'rm -rf "$compiled"' EXIT""",
    'export TORCHINDUCTOR_CACHE_DIR="$compiled" TRITON_CACHE_DIR="$compiled/triton"',
)
_LISTS = ("setup", "teardown", "srun_args")
_PAUSED = ("SUSPENDED", "RESIZING", "CONFIGURING", "REQUEUE_HOLD")  # which submitit takes for ended
_ACCOUNTING_LAG = 600  # seconds; a job that sacct does not know by then is gone


class Local:
    """One job at a time on the CPU, or one on each GPU, unless `slots` asks for more."""

    def __init__(self, imports: Sequence[str], device: str, slots: int | None) -> None:
        gpus = _gpus(device)
        self.imports, self.slots = imports, slots or max(len(gpus), 1)
        self.gpus = list(islice(cycle(gpus or [""]), self.slots))
        self.jobs: list[submitit.Job | None] = [None] * self.slots

    def start(self, run: Run) -> submitit.Job:
        slot = next(i for i, job in enumerate(self.jobs) if job is None or job.done())
        variables = {"CUDA_VISIBLE_DEVICES": self.gpus[slot]}
        if self.slots > 1:
            variables["OMP_NUM_THREADS"] = str(max(torch.get_num_threads() // self.slots, 1))
        executor = submitit.LocalExecutor(run.folder / "jobs", python=_python(variables))
        executor.update_parameters(timeout_min=_YEAR, stderr_to_stdout=True)
        device = run.config["MODEL.DEVICE"].partition(":")[0]
        # On Ctrl-C, submitit's controller would kill the job a second later, checkpoint or not.
        with signals_blocked([signal.SIGINT]):
            job = self.jobs[slot] = executor.submit(_Job(), run, self.imports, device, os.getpid())
        return job

    def leave(self) -> None:
        """Stop the jobs, and wait for their checkpoints."""
        running = [job for job in self.jobs if job and not job.done()]
        for job in running:
            os.kill(int(job.job_id), signal.SIGTERM)  # its controller passes that on
        while not all(job.done() for job in running):
            time.sleep(0.1)


class Slurm:
    """Submits each run to Slurm. Jobs outlive the command, whose next start takes them up again."""

    def __init__(
        self, imports: Sequence[str], options: Mapping[str, Any], slots: int | None
    ) -> None:
        self.imports, self.slots = imports, slots or MAX_RUNS
        defaults = {
            name: value
            for name, value in _SLURM_DEFAULTS.items()
            if not options.keys() & _ALTERNATIVES.get(name, set())
        }
        lists = {name: [options[name]] for name in _LISTS if isinstance(options.get(name), str)}
        options = {**defaults, **options, **lists, "stderr_to_stdout": True}
        # Sites without GPUs refuse even a request for none.
        self.options = {k: v for k, v in options.items() if (k, v) != ("gpus_per_node", 0)}
        self.device = "cuda" if self.options.keys() & _GPU_REQUESTS else "cpu"
        usual = f"{tempfile.gettempdir()}/torchinductor_"  # as importing PyTorch's compiler sets it
        if os.environ.get("TORCHINDUCTOR_CACHE_DIR", usual).startswith(usual):
            self.options["setup"] = [*_OWN_COMPILE_CACHE, *self.options.get("setup", [])]
        self.python = _python({})

    def start(self, run: Run) -> submitit.Job:
        logs, note = run.folder / "jobs", run.folder / "slurm_job"
        if note.exists():
            earlier = _SlurmJob(logs, note.read_text())
            if not earlier.done(force_check=True):
                is_recent = time.time() - note.stat().st_mtime < _ACCOUNTING_LAG
                if is_recent or earlier.state != "UNKNOWN":
                    return earlier
        try:
            executor = submitit.SlurmExecutor(logs, max_num_timeout=100, python=self.python)
            executor.update_parameters(**self.options)
            job = executor.submit(_Job(), run, self.imports, self.device, None)
        except (NameError, RuntimeError, ValueError) as error:  # as submitit raises them
            raise UserError(f"cannot submit to Slurm: {error}") from None
        write_text(note, job.job_id)
        return _SlurmJob(logs, job.job_id)

    def leave(self) -> None:
        print("The submitted jobs go on. The same command takes them up again.", file=sys.stderr)


class _SlurmWatcher(SlurmInfoWatcher):
    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        return super().is_done(job_id, mode) and self.get_state(job_id, "cache") not in _PAUSED


class _SlurmJob(submitit.SlurmJob):
    watcher = _SlurmWatcher(delay_s=60)


class _Job(submitit.helpers.Checkpointable):
    """Checkpointable: Slurm queues it again at its time limit, and the run resumes."""

    def __call__(self, run: Run, imports: Sequence[str], device: str, study: int | None) -> None:
        if study:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit's handler would go on
            threading.Thread(target=_stop_with, args=(study,), daemon=True).start()
        carry_out(run, imports, device)


def _stop_with(process: int) -> None:
    """submitit's local jobs would outlive a study that is killed."""
    with suppress(OSError):
        while True:
            os.kill(process, 0)
            time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)


def _gpus(device: str) -> list[str]:
    """The GPUs that MODEL.DEVICE allows, as CUDA_VISIBLE_DEVICES names them."""
    kind, _, index = device.partition(":")
    count = torch.cuda.device_count() if kind == "cuda" else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    gpus = visible.split(",")[:count]
    return [gpus[int(index)]] if index and gpus else gpus


def _python(variables: Mapping[str, str]) -> str:
    """The command for this interpreter, with this copy of dw2d3d even if it is not installed."""
    paths = [*filter(None, [os.environ.get("PYTHONPATH")]), str(Path(dw2d3d.__file__).parents[1])]
    variables = {**variables, "PYTHONPATH": os.pathsep.join(paths)}
    return shlex.join(["env", *map("=".join, variables.items()), sys.executable])
