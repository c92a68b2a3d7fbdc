"""PointPillars and SECOND on a CPU against MMDetection3D, on the same real KITTI frames.

Both sides are untrained, have their full three-class recipes, and run in a process of their own.
MMDetection3D gets its frames ready in memory, while our step also loads and augments them.
"""

from __future__ import annotations

import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.harness import DATA, Row, call_in, race

BATCH, BUDGET = 2, 8.0
THEIR_CONFIGS = {
    "pointpillars": "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py",
    "second": "second/second_hv_secfpn_8xb6-80e_kitti-3d-3class.py",
}
THEIR_CLASSES = ["Pedestrian", "Cyclist", "Car"]


def rows(options: Namespace) -> Iterator[Row]:
    peer, python = "MMDetection3D, float32", options.mmdet3d_python
    if not (python and options.data):
        yield Row("PointPillars and SECOND on a CPU", peer)
        return
    data = DATA["kitti"].format(options.data)
    with tempfile.TemporaryDirectory() as folder:
        frames = str(Path(folder, "frames.npz"))
        call_in(sys.executable, save_frames, data, frames)
        theirs = call_in(python, their_step, frames)
        for amp in (True, False):
            ours, precision = call_in(sys.executable, our_step, data, amp)
            case = f"PointPillars step on a CPU, {BATCH} frames, {precision}"
            yield Row(case, peer, ours, theirs, 2 if amp else None)
        for name, title in (("pointpillars", "PointPillars"), ("second", "SECOND")):
            ours = call_in(sys.executable, our_detection, name, frames)
            theirs = call_in(python, their_detection, name, frames)
            yield Row(f"{title} detecting in a scan on a CPU, float32", peer, ours, theirs, 2)


def save_frames(data: str, file: str) -> None:
    from dw2d3d.data.catalog import load_dataset
    from dw2d3d.data.io.scans import read_scan
    from dw2d3d.structures import Sensors

    arrays: dict[str, Any] = {}
    for number, frame in enumerate(load_dataset(data, Sensors.LIDAR).frames[-BATCH:]):
        truth = frame.labels.of_classes(THEIR_CLASSES)
        arrays[f"points{number}"], arrays[f"boxes{number}"] = read_scan(frame), truth.boxes
        arrays[f"labels{number}"] = [THEIR_CLASSES.index(name) for name in truth.names]
    np.savez(file, **arrays)


def our_step(data: str, amp: bool) -> tuple[float, str]:
    from benchmarks.steps import Stepper

    step = Stepper("pointpillars_dw", data, BATCH, "SOLVER.AMP.ENABLED", str(amp))
    return race(step, budget=BUDGET)[0], step.precision


@torch.no_grad()
def our_detection(name: str, frames: str) -> float:
    from dw2d3d.config import load_config
    from dw2d3d.engine.memory import keep_freed_memory
    from dw2d3d.modeling.build import build_detector

    keep_freed_memory()  # as the commands do

    # Untrained scores are all low. With no threshold, both sides give NMS their full load.
    keys = ["MODEL.DEVICE", "cpu", "MODEL.ANCHOR_HEAD.SCORE_THRESH_TEST", "0"]
    model = build_detector(load_config(name, keys)).eval()
    inputs = [{"points": torch.tensor(np.load(frames)["points0"])}]
    return race(lambda: model(inputs), budget=BUDGET / 2)[0]


def their_step(frames: str) -> float:
    from mmengine.optim import build_optim_wrapper

    config, model = _their_model("pointpillars")
    optimizer, batch = build_optim_wrapper(model, config.optim_wrapper), _their_batch(frames, BATCH)
    return race(lambda: model.train_step(batch, optimizer), budget=2 * BUDGET)[0]


@torch.no_grad()
def their_detection(name: str, frames: str) -> float:
    model, batch = _their_model(name)[1].eval(), _their_batch(frames, 1)
    return race(lambda: model.test_step(batch), budget=BUDGET / 2)[0]


def _their_model(name: str) -> tuple[Any, Any]:
    import mmdet3d
    from mmdet3d.registry import MODELS
    from mmdet3d.utils import register_all_modules
    from mmengine import Config

    register_all_modules()
    config = Config.fromfile(Path(mmdet3d.__file__).parent / ".mim/configs" / THEIR_CONFIGS[name])
    config.model.test_cfg.score_thr = 0
    return config, MODELS.build(config.model)


def _their_batch(frames: str, size: int) -> dict[str, Any]:
    from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes
    from mmengine.structures import InstanceData

    arrays = {name: torch.tensor(array) for name, array in np.load(frames).items()}
    samples = [Det3DDataSample(metainfo={"box_type_3d": LiDARInstance3DBoxes}) for _ in range(size)]
    for number, sample in enumerate(samples):
        boxes = LiDARInstance3DBoxes(arrays[f"boxes{number}"].float(), origin=(0.5, 0.5, 0.5))
        sample.gt_instances_3d = InstanceData(bboxes_3d=boxes, labels_3d=arrays[f"labels{number}"])
    points = [arrays[f"points{number}"] for number in range(size)]
    return {"inputs": {"points": points}, "data_samples": samples}
