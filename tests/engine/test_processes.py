"""Runs in two processes, over gloo on the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import detectron2.engine
import pytest
import torch

import dw2d3d.config
from dw2d3d.cli import train
from dw2d3d.engine.processes import torchrun_group
from dw2d3d.evaluation.coco import CocoEvaluator
from tests.engine.commands import (
    NO_TEST,
    PATIENCE,
    assert_same_training,
    before,
    checkpoint,
    checkpoints,
    in_step,
    logged,
    results,
    send,
    wait_for,
)

TRAIN_NET = Path(__file__).parents[2] / "train_net.py"
GENEROUS = ["MODEL.FCOS.SCORE_THRESH_TEST", 0.001, "MODEL.ANCHOR_HEAD.SCORE_THRESH_TEST", 0.001]
FLOAT32 = ["SOLVER.AMP.ENABLED", False]


def meeting_place():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}


@pytest.fixture
def pair(start):
    """Runs two processes with the variables that torchrun sets. Returns their outputs."""

    def run(*arguments, status=0, prepare=(None, None), outputs=("run", "run"), **places):
        common = {**meeting_place(), "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "test"}
        commands = [
            start(*arguments, prepare=own, variables={**common, "RANK": r}, output=output, **places)
            for r, own, output in zip("01", prepare, outputs)
        ]
        return [command.end(status) for command in commands]

    return run


def detections(folder):
    return {path.name: path.read_text() for path in (folder / "inference").iterdir()}


def test_two_processes_train_as_two_accumulated_micro_batches_do(pair, train_net, tmp_path):
    one = train_net("pointpillars_dw", "SOLVER.ACCUMULATE", 2, "SEED", 0, *FLOAT32, output="one")
    pair("pointpillars_dw", "SOLVER.MAX_ITER", 2, *FLOAT32)
    for key in ("total_loss", "grad_norm", "num_pos_anchors", "Car/hard/objects"):
        assert logged(tmp_path / "run")[-1][key] == pytest.approx(logged(one)[-1][key], rel=2e-2)


@pytest.mark.parametrize(
    ("config", "test_frames"), [("fcos_dw", 3), ("faster_rcnn_dw", 1), ("pointpillars_dw", 1)]
)
def test_uneven_shares_train_and_score_as_the_checkpoint_does_alone(
    pair, start, own_streets, tmp_path, config, test_frames
):
    # Of the two training frames, one for each process, only one has objects.
    (own_streets / "ImageSets/train.txt").write_text("000000\n000001")
    (own_streets / "training/label_2/000001.txt").write_text("")
    (own_streets / "ImageSets/val.txt").write_text(
        "\n".join(f"00000{7 + number}" for number in range(test_frames))
    )
    settings = [config, "DATALOADER.FILTER_EMPTY_ANNOTATIONS", False, *GENEROUS]
    settings += ["INPUT.LIDAR.PASTE_COUNT", 0, "SOLVER.MAX_ITER", 3]
    pair(*settings, data=own_streets)
    start(*settings, "--eval-only", data=own_streets).end()
    run = tmp_path / "run"
    assert all(tensor.isfinite().all() for tensor in checkpoint(run)["model"].values())
    assert detections(run) == detections(run / "eval") and results(run) == results(run / "eval")
    assert len("".join(detections(run).values())) > 100


@pytest.mark.parametrize("config", ["fcos_dw", "pointpillars_dw"])
def test_a_signal_to_one_stops_both_and_they_resume_exactly(pair, tmp_path, config):
    settings = [config, "MODEL.DW.WEIGHTING", "ghm", "TEST.EVAL_PERIOD", 2, *NO_TEST]
    pair(*settings, outputs=["unbroken"] * 2)
    stop = partial(in_step, 3, partial(send, signal.SIGTERM, True))
    text, _ = pair(*settings, "DATALOADER.NUM_WORKERS", 1, prepare=(None, stop), status=143)
    assert "Stopped after step 3." in text and checkpoints(tmp_path / "run") == ["model_latest.pth"]
    pair(*settings, "--resume")
    assert_same_training(tmp_path / "run", tmp_path / "unbroken")


def test_a_signal_to_one_during_an_evaluation_stops_both(pair, start, tmp_path):
    stop = partial(before, CocoEvaluator, "process", 1, partial(send, signal.SIGINT))
    pair("fcos_dw", "TEST.EVAL_PERIOD", 2, prepare=(None, stop), status=130)
    assert not (tmp_path / "run/results.json").exists()
    assert "from iteration 2" in start("fcos_dw", "--resume").end()  # in one process, too


def test_both_refuse_a_folder_that_they_do_not_share(pair, train_net):
    train_net("fcos", *NO_TEST)
    for text in pair("fcos", "--resume", outputs=["run", "elsewhere"], status=1):
        assert "must be shared by all" in text


def pretend_two_gpus():
    """Detectron2's `launch` insists on CUDA. This one starts its processes in the same way."""
    load = dw2d3d.config.load_config

    def load_for_gpus(*arguments, **options):
        cfg = load(*arguments, **options)
        cfg.MODEL.DEVICE = "cuda"
        return cfg

    def process(rank, cfg, args):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # as if spawned, and not forked
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.environ.update(RANK=str(rank), WORLD_SIZE="2")
        cfg.MODEL.DEVICE = "cpu"
        with torchrun_group("cpu"):
            train._run_process(cfg, args)

    def launch(_, count, dist_url, args):
        torch.multiprocessing.start_processes(process, args, count, start_method="fork")

    dw2d3d.config.load_config, detectron2.engine.launch = load_for_gpus, launch
    torch.cuda.device_count = lambda: 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_num_gpus_passes_a_signal_on_and_waits(start, tmp_path, number):
    settings = ["fcos", "--num-gpus", 2, "SOLVER.MAX_ITER", 500]
    command = start(*settings, prepare=pretend_two_gpus, variables=meeting_place())
    wait_for((tmp_path / "run/metrics.json").exists)
    os.kill(command.process.pid, number)
    assert "Stopped after step" in command.end(128 + number)


def test_torchrun_trains_on_two_nodes_with_a_users_module(quick_words, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from dw2d3d import register_weighting\n"
        "register_weighting('mine')(lambda positives, verdict: 1 + verdict.prob)"
    )
    place = meeting_place()
    words = ["--nnodes", "2", "--master-addr", "127.0.0.1", "--master-port", place["MASTER_PORT"]]
    words += [TRAIN_NET, "--import", tmp_path / "mine.py"]
    words += quick_words("fcos_dw", "MODEL.DW.WEIGHTING", "mine", *GENEROUS)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--node-rank"]
    variables = {**os.environ, **place, "OMP_NUM_THREADS": "1"}
    nodes = [subprocess.Popen([*torchrun, rank, *words], env=variables) for rank in "01"]
    try:
        assert [node.wait(PATIENCE) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert len(checkpoint(tmp_path / "run")["trainer"]["other_processes"]) == 1
    (found,) = detections(tmp_path / "run").values()
    assert len({detection["image_id"] for detection in json.loads(found)}) == 3
