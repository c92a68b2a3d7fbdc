"""A machine with an NVIDIA GPU, whose PyTorch is a CPU build."""

import subprocess

import pytest
import torch

from dw2d3d.cli import main
from dw2d3d.config import load_config
from dw2d3d.config.checks import warn_of_unused_gpu
from dw2d3d.errors import UserError

ONE_GPU = "echo 'GPU 0: NVIDIA L4 (UUID: GPU-0)'"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Sets what nvidia-smi does, if it exists, and what PyTorch was built for."""

    def set_up(script=ONE_GPU, cuda=None, hip=None):
        if script:
            (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    return set_up


def test_asking_for_the_gpu_names_the_build(machine):
    machine()
    with pytest.raises(UserError, match=r"is cuda:1, but PyTorch \S+ is a CPU build"):
        load_config("fcos_dw", ["MODEL.DEVICE", "cuda:1"])


def test_one_line_warns_unless_the_cpu_was_asked_for(machine, caplog):
    machine()
    warn_of_unused_gpu(load_config("fcos_dw", ["MODEL.DEVICE", "cpu"]))
    assert not caplog.messages
    warn_of_unused_gpu(load_config("fcos_dw", ["SEED", "1"]))
    (line,) = caplog.text.splitlines()
    assert "Training on the CPU" in line and "is a CPU build" in line


@pytest.mark.parametrize(
    "settings",
    [
        {"script": None},
        {"script": "echo 'No devices were found'; exit 6"},
        {"script": "echo 'Failed to initialize NVML: GPU access blocked'; exit 17"},
        {"cuda": "12.9"},
        {"hip": "7.0"},
    ],
)
def test_the_build_is_not_blamed_otherwise(machine, caplog, settings):
    machine(**settings)
    warn_of_unused_gpu(load_config("fcos_dw"))
    assert not caplog.messages
    with pytest.raises(UserError, match="finds no GPU"):
        load_config("fcos_dw", ["MODEL.DEVICE", "cuda"])


def test_a_driver_that_hangs_does_not_stop_training(machine, monkeypatch, caplog):
    def hang(command, *, timeout, **_):
        raise subprocess.TimeoutExpired(command, timeout)

    machine()
    cfg = load_config("fcos_dw")
    monkeypatch.setattr(subprocess, "run", hang)
    warn_of_unused_gpu(cfg)
    assert not caplog.messages


def test_a_run_logs_the_warning_once(machine, streets, tmp_path, capsys):
    machine()
    keys = ["DATASETS.TRAIN", f"kitti:{streets}:train", "DATASETS.TEST", ""]
    keys += ["SOLVER.MAX_ITER", "1", "OUTPUT_DIR", str(tmp_path / "run")]
    main(["train", "--config-file", "pointpillars_dw", "--demo", *keys])
    assert capsys.readouterr().out.count("is a CPU build") == 1
    assert "is a CPU build" in (tmp_path / "run" / "log.txt").read_text()
