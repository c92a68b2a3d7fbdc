"""Where jobs run. Slurm's commands are stand-ins, and a test plays the scheduler."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch

from dw2d3d.config import load_config
from dw2d3d.errors import UserError
from dw2d3d.study import launchers
from dw2d3d.study.runs import Run, plain_config
from dw2d3d.study.schedule import run_all
from tests.engine.commands import PATIENCE, checkpoint, wait_for

ROOT = Path(__file__).parents[2]
SLURM = {
    "sbatch": 'job=$(($(wc -l < states))); cp "$1" $job.sh; echo "$job|PENDING|" >> states\n'
    'echo "Submitted batch job $job"',
    "sacct": "cat states",
    "scontrol": 'echo "$@" >> controlled',
    "srun": 'shift 3; cd "$OLDPWD"; exec "$@"',  # after --unbuffered --output FILE
}


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "states").write_text("JobID|State|NodeList\n")
        for name, script in SLURM.items():
            (folder / name).write_text(f'#!/bin/sh\ncd "$(dirname "$0")"\n{script}\n')
            (folder / name).chmod(0o755)

    def scripts(self):
        return [path.read_text() for path in sorted(self.folder.glob("*.sh"))]

    def set_state(self, job, state):
        lines = (self.folder / "states").read_text().splitlines()
        lines[job] = f"{job}|{state}|" if state else "|"
        (self.folder / "states").write_text("\n".join([*lines, ""]))

    def run(self, job):
        variables = {**os.environ, "SLURM_JOB_ID": str(job)}
        return subprocess.run(["bash", self.folder / f"{job}.sh"], env=variables, timeout=PATIENCE)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "slurm"), prepend=os.pathsep)
    monkeypatch.setattr(launchers._SlurmJob, "watcher", launchers._SlurmWatcher(delay_s=0))
    return Cluster(tmp_path / "slurm")


@pytest.fixture
def new_run(quick, tmp_path):
    def new(name, *overrides, start_from=None):
        (tmp_path / name).mkdir()
        config = plain_config(load_config("fcos", [*quick, "SEED", "0", *overrides], demo=True))
        return Run(tmp_path / name, name, None, config, start_from)

    return new


def slurm(imports=(), **options):
    return launchers.Slurm(imports, options, None)


def test_a_job_is_taken_up_again_for_as_long_as_slurm_has_it(cluster, new_run):
    run = new_run("a")
    assert slurm().start(run).job_id == "1"
    for state in (None, "PENDING", "RUNNING", "SUSPENDED", "REQUEUED"):
        cluster.set_state(1, state)
        job = slurm().start(run)
        assert job.job_id == "1" and not job.done()
    cluster.set_state(1, "NODE_FAIL")
    assert slurm().start(run).job_id == "2"
    cluster.set_state(2, None)  # long forgotten
    os.utime(run.folder / "slurm_job", (0, 0))
    assert slurm().start(run).job_id == "3" and len(cluster.scripts()) == 3


def test_a_cancelled_job_fails_with_the_runs_that_wait_for_it(cluster, new_run):
    class Cancelling(launchers.Slurm):
        def start(self, run):
            job = super().start(run)
            cluster.set_state(1, "CANCELLED by 1000")
            return job

    shared = new_run("shared")
    arm = new_run("arm", start_from=shared)
    run_all([shared, arm], Cancelling([], {}, None))
    assert "job 1 ended without a result: CANCELLED" in shared.outcome()["error"]
    assert "shared run" in arm.outcome()["error"] and len(cluster.scripts()) == 1


@pytest.mark.parametrize(
    ("options", "asked", "not_asked"),
    [
        ({}, "--gpus-per-node=1", "--partition"),
        ({"gpus_per_node": 0}, "--mem=48G", "--gpus"),
        ({"gres": "gpu:a100:1"}, "--gres=gpu:a100:1", "--gpus"),
        ({"mem_per_cpu": "2G"}, "--mem-per-cpu=2G", "--mem="),
        ({"setup": "module load cuda"}, "\nmodule load cuda\n", "--setup"),
    ],
)
def test_options_replace_the_defaults(cluster, new_run, options, asked, not_asked):
    slurm(**options).start(new_run("a"))
    (script,) = cluster.scripts()
    assert asked in script and not_asked not in script
    with pytest.raises(UserError, match=r"cannot submit to Slurm.*partitions"):
        slurm(partitions="gpu").start(new_run("b"))


def test_the_command_submits_each_run_with_its_options(cluster, compare):
    (cluster.folder / "sacct").write_text(
        f"#!/bin/sh\nsed s/PENDING/CANCELLED/ '{cluster.folder / 'states'}'\n"
    )
    options = ["--sbatch", "partition=gpu", "--sbatch", "time=600", "--sbatch", "mem-per-cpu=4G"]
    with pytest.raises(SystemExit, match="runs that failed: 2"):
        compare("detectors: [fcos_dw]\nseeds: 1", "--slurm", *options)
    baseline, dw = cluster.scripts()
    for asked in ("--partition=gpu", "--time=600", "--mem-per-cpu=4G"):
        assert asked in baseline and asked in dw


def test_at_its_time_limit_a_job_saves_and_is_queued_again(cluster, new_run, tmp_path):
    (tmp_path / "limit.py").write_text(
        "import signal\n"
        "from dw2d3d.engine.trainer import Trainer\n"
        "Trainer.before_step = lambda self: self.iter == 2 and signal.raise_signal(signal.SIGUSR2)"
    )
    run = new_run("a", "SOLVER.MAX_ITER", "5")
    job = slurm([str(tmp_path / "limit.py")], gpus_per_node=0).start(run)
    cluster.run(1)
    assert (cluster.folder / "controlled").read_text() == "requeue 1\n"
    assert checkpoint(run.folder, "model_latest")["iteration"] == 2
    assert not job.done() and not run.outcome()
    cluster.run(1)
    assert job.done() and run.finished
    assert "from iteration 3" in (run.folder / "log.txt").read_text()


def test_each_job_compiles_in_a_cache_of_its_own(cluster, new_run, monkeypatch):
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    monkeypatch.setenv("TMPDIR", str(cluster.folder))  # the node's own disk
    show = 'cd "$TORCHINDUCTOR_CACHE_DIR" && echo $PWD $TRITON_CACHE_DIR >> "$TMPDIR/seen"; exit'
    for job in (1, 2):
        slurm(setup=show).start(new_run(f"run{job}"))
        cluster.run(job)
    caches = [Path(each) for each in (cluster.folder / "seen").read_text().split()]
    assert len(set(caches)) == 4
    assert all(cache.is_relative_to(cluster.folder) and not cache.exists() for cache in caches)


def test_local_jobs_get_different_gpus_of_those_visible(new_run, tmp_path, monkeypatch):
    (tmp_path / "which.py").write_text(
        "import os\nraise OSError(os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    runs = [new_run("a"), new_run("b")]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-3f")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    run_all(runs, launchers.Local([str(tmp_path / "which.py")], "cuda", None))
    assert [run.outcome()["error"] for run in runs] == ["5", "GPU-3f"]
    assert launchers.Local([], "cuda:1", 2).gpus == ["GPU-3f"] * 2


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGKILL), (os.killpg, signal.SIGINT)]
)
def test_local_jobs_save_and_stop_with_their_study(quick, tmp_path, send, number):
    # Its steps outlast the second that submitit grants a job.
    (tmp_path / "slow.py").write_text(
        "import time\n"
        "from dw2d3d.engine.trainer import Trainer\n"
        "Trainer.before_step = lambda self: time.sleep(1.5)"
    )
    command = [sys.executable, "-m", "dw2d3d", "compare", "--config-file", "fcos_dw", "--demo"]
    command += ["--output", tmp_path, "--import", tmp_path / "slow.py", *quick]
    study = subprocess.Popen(
        [*command, "SOLVER.MAX_ITER", "1000"],
        cwd=ROOT,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: (os.setsid(), signal.signal(signal.SIGINT, signal.SIG_DFL)),
    )
    try:
        wait_for(lambda: list(tmp_path.glob("runs/*/metrics.json")))
        send(study.pid, number)
        assert study.wait(PATIENCE) in (130, -signal.SIGKILL)
        # A job's controller keeps the study's stderr open until the job has ended.
        assert b"Traceback" not in study.communicate(timeout=PATIENCE)[1]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(study.pid, signal.SIGKILL)
    (log,) = tmp_path.glob("runs/*/log.txt")
    assert "Stopped after step" in log.read_text() and (log.parent / "model_latest.pth").exists()
    assert not list(tmp_path.glob("runs/*/outcome.json"))
