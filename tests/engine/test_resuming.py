"""Runs that are killed, fill the disk or diverge, and what --resume makes of them."""

import os
import random
import resource
import signal
import sys
import threading
import time
from functools import partial

import pytest
import torch

from dw2d3d.data.pipelines.loading import _Catching
from tests.engine.commands import (
    NO_TEST,
    assert_same_training,
    checkpoint,
    checkpoints,
    in_step,
    logged,
    results,
)

DETECTORS = ["fcos_dw", "retinanet_dw", "faster_rcnn_dw", "pointpillars_dw", "second_dw"]
DETECTORS += ["parta2_dw", "mvxnet_dw", "imvoxelnet_dw", "votenet_dw", "imvotenet_dw"]


def die():
    signal.raise_signal(signal.SIGKILL)


def kill_in_steps(first, share):
    """At that share of about two steps from the start of `first`; at the latest, after those."""
    started = []
    in_step(first - 1, lambda: started.append(time.monotonic()))
    in_step(
        first, lambda: threading.Timer(2 * share * (time.monotonic() - started[0]), die).start()
    )
    in_step(first + 2, die)


def print_what_is_loaded():
    load = _Catching.__getitem__
    _Catching.__getitem__ = lambda self, key: print("loads", key, flush=True) or load(self, key)


@pytest.mark.parametrize("config", DETECTORS)
def test_a_killed_run_resumes_to_an_unbroken_one_bit_for_bit(start, tmp_path, config):
    settings = [config, "SOLVER.CHECKPOINT_PERIOD", 2, "SOLVER.WARMUP_ITERS", 2, *NO_TEST]
    settings += ["MODEL.DW.IOU_THRESHOLD", 0.1, "SOLVER.IMS_PER_BATCH", 4, "SOLVER.ACCUMULATE", 2]
    settings += ["SOLVER.OPTIMIZER", "SGD" if "rcnn" in config else "AdamW"]
    unbroken, run = start(*settings, output="unbroken"), tmp_path / "run"
    first = 4 + 6 * (config == "imvotenet_dw")  # after its first stage
    kill = partial(kill_in_steps, first, random.Random(config).random())
    start(*settings, prepare=kill).end(-signal.SIGKILL)
    done = 1 + checkpoint(run, (run / "last_checkpoint").read_text()[:-4])["iteration"]
    # Neither the seed, which the checkpoint has, nor the number of workers matters now.
    changes = ["SEED", -1, "DATALOADER.NUM_WORKERS", 1, "--resume"]
    text = start(*settings, *changes, prepare=print_what_is_loaded).end()
    loaded = [line for line in text.splitlines() if line.startswith("loads")]
    assert loaded == [f"loads {range(first, first + 2)}" for first in range(4 * done, 24, 2)]
    unbroken.end()
    assert_same_training(run, tmp_path / "unbroken")


def test_another_seed_gives_other_weights(train_net):
    one, other = (train_net("fcos", "SEED", seed, *NO_TEST, output=seed) for seed in "01")
    pairs = zip(checkpoint(one)["model"].values(), checkpoint(other)["model"].values())
    assert not all(torch.equal(*pair) for pair in pairs)


def kill_before(event, name):
    """The first time that a file of this name is renamed or removed."""

    def hook(happened, arguments):
        if happened == event and any(str(path).endswith(f"/{name}") for path in arguments[:2]):
            die()

    sys.addaudithook(hook)


def test_kills_between_the_files_of_a_checkpoint_leave_nothing_behind(start, tmp_path):
    settings = ["fcos_dw", "SOLVER.CHECKPOINT_PERIOD", 3, "TEST.EVAL_PERIOD", 2, *NO_TEST]
    unbroken, run = start(*settings, output="unbroken"), tmp_path / "run"
    for name in ["last_checkpoint", "model_0000002.pth", "model_final.pth", "model_0000005.pth"]:
        kill = partial(kill_before, "os.rename", name)
        start(*settings, "--resume", prepare=kill).end(-signal.SIGKILL)
        assert len(list(run.glob(".model_*.partial"))) <= 1
        with (run / "metrics.json").open("a") as file:
            file.write('{"iteration": 1, "total_')
    # With another period, the checkpoint that was cut short is never written again.
    start(*settings, "--resume", "SOLVER.CHECKPOINT_PERIOD", 100).end()
    unbroken.end()
    assert_same_training(run, tmp_path / "unbroken")
    assert checkpoints(run) == ["model_0000002.pth", "model_final.pth"]
    steps = [line["iteration"] for line in logged(run)]
    assert steps == sorted(set(steps)) and steps[-2:] == [3, 5]
    assert not list(run.glob(".*.partial"))


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize("full", ["checkpoint", "logs"])
def test_a_full_disk_stops_the_run_at_its_last_checkpoint(start, tmp_path, full):
    settings = ["fcos_dw", "TEST.EVAL_PERIOD", 2, *NO_TEST]
    unbroken, run = start(*settings, output="unbroken"), tmp_path / "run"
    fill = partial(limit_files, 100_000) if full == "checkpoint" else partial(fill_logs, run)
    text = start(*settings, prepare=partial(in_step, 3, fill)).end(1)
    assert f"error: cannot write in {run}: File too large" in text and "--resume" in text
    assert checkpoints(run) == ["model_latest.pth"]
    assert checkpoint(run, "model_latest")["iteration"] == (1 if full == "checkpoint" else 3)
    start(*settings, "--resume").end()
    unbroken.end()
    assert_same_training(run, tmp_path / "unbroken")


def fill_logs(folder):
    """Only log.txt and TensorBoard's file, which another thread writes, can grow no further."""
    size = 100_000_000
    for path in [folder / "log.txt", *folder.glob("events.out.*")]:
        os.truncate(path, size)
    limit_files(size)


def test_a_finished_run_can_be_made_longer(train_net):
    settings = ["SOLVER.LR_SCHEDULER_NAME", "WarmupMultiStepLR", *NO_TEST]
    unbroken = checkpoint(train_net("fcos_dw", *settings, "SOLVER.MAX_ITER", 4, output="unbroken"))
    train_net("fcos_dw", *settings)
    longer = checkpoint(train_net("fcos_dw", *settings, "SOLVER.MAX_ITER", 4, "--resume"))
    torch.testing.assert_close(longer["model"], unbroken["model"], rtol=0, atol=0)


@pytest.mark.parametrize("config", DETECTORS[:-1])
def test_a_run_that_diverges_stops_before_the_next_checkpoint(train_net, tmp_path, config):
    settings = ["SOLVER.OPTIMIZER", "SGD", "SOLVER.BASE_LR", 1e30, "SOLVER.CHECKPOINT_PERIOD", 1]
    with pytest.raises(SystemExit, match=r"step 1: (loss_.* is not finite|.*NaN)"):
        train_net(config, *settings, "SOLVER.MAX_ITER", 9)
    assert [path.name for path in (tmp_path / "run").glob("*.pth")] == ["model_0000000.pth"]


def test_a_forgotten_override_does_not_change_the_model_or_the_run(train_net):
    anchors = ["MODEL.ANCHOR_HEAD.SIZE.Car", "5,2,2"]
    run = train_net("pointpillars_dw", *anchors, "MODEL.DW.BETA", 2)
    with pytest.raises(SystemExit, match=r"another config:\n +MODEL.ANCHOR_HEAD.SIZE was"):
        train_net("pointpillars_dw", "--eval-only")
    with pytest.raises(SystemExit, match=r"MODEL.DW.BETA was 2.0 and is now 1.0"):
        train_net("pointpillars_dw", *anchors, "--resume")
    stored = (run / "config.yaml").read_text()
    train_net("pointpillars_dw", *anchors, "MODEL.DW.BETA", 3, "--resume")  # with no step left
    assert (run / "config.yaml").read_text() == stored and results(run / "eval") == results(run)
