"""The 2D training steps on a CPU against stock Detectron2's, and DW's share of a step."""

from __future__ import annotations

import cProfile
import pstats
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from copy import copy
from itertools import count, repeat
from typing import Any

from detectron2.engine import AMPTrainer, SimpleTrainer
from detectron2.modeling import build_model
from detectron2.modeling.meta_arch.fcos import FCOS
from detectron2.solver import build_optimizer
from detectron2.utils.events import EventStorage

from benchmarks.harness import DATA, Row, call_in, race
from dw2d3d.config import load_config
from dw2d3d.data.pipelines.images import ImageBatches
from dw2d3d.engine.run import set_up_training
from dw2d3d.engine.trainer import Trainer
from dw2d3d.modeling.image.dense import head_norm
from dw2d3d.modeling.image.fcos import DWFCOS

DETECTORS = {"fcos": "FCOS", "retinanet": "RetinaNet", "faster_rcnn": "Faster R-CNN"}
# The recipe, its batch, and the seconds to spend on each side: enough for a second, warm step.
SIZES = {"R50 at 800 px": ("_dw", 1, 20.0), "R18 at 384 px": ("_dw_small", 4, 3.0)}
_OF_DW = {("seam.py", "forward"), ("iou.py", "paired_iou_2d"), ("iou.py", "paired_iou_3d")}


class Stepper:
    """Each call loads the run's first batch and trains on it, as the trainer does."""

    def __init__(self, config: str, data: str, batch: int, *overrides: str) -> None:
        keys = ["DATASETS.TRAIN", data, "DATASETS.TEST", "", "MODEL.DEVICE", "cpu"]
        keys += ["SOLVER.IMS_PER_BATCH", str(batch), "SOLVER.BASE_LR", "1e-6", *overrides]
        self.trainer = set_up_training(load_config(config, keys))
        self.positions, self.steps = range(batch), count()
        self.precision = "bf16" if self.trainer.step.bf16 else "float32"

    def __call__(self) -> None:
        report = self.trainer.step(self.trainer.batches[self.positions])
        self.trainer.solver.update(next(self.steps), report.values[0])


def rows(options: Namespace) -> Iterator[Row]:
    peer = "stock Detectron2, float32"
    if not options.data:
        yield Row("2D steps on a CPU", peer)
        return
    data = DATA["coco"].format(options.data)
    for name, title in DETECTORS.items():
        for size, (suffix, batch, budget) in SIZES.items():
            times = call_in(sys.executable, race_stock, name + suffix, data, batch, budget)
            case = f"{title} step on a CPU, {size}, batch {batch}"
            for precision, seconds in times["ours"].items():
                yield Row(f"{case}, {precision}", peer, seconds, times["stock"], 1)
            yield Row(f"DW's share of that, {title}, {size}", "limit", times["dw"], 3, 1, "%")


def race_stock(config: str, data: str, batch: int, budget: float) -> dict[str, Any]:
    default, plain = (Stepper(config, data, batch, "SOLVER.AMP.ENABLED", amp) for amp in "10")
    *ours, stock = race(default, plain, stock_step(plain.trainer, range(batch)), budget=budget)
    precisions = [default.precision, plain.precision]
    return {"ours": dict(zip(precisions, ours)), "stock": stock, "dw": share_of_dw(default)}


def share_of_dw(step: Stepper) -> float:
    """The percentage of a step in DW's IoU, weights, weighted sums and statistics."""
    profile = cProfile.Profile(time.process_time)
    profile.runcall(step)
    stats: Any = pstats.Stats(profile)
    own = [
        timing[3]
        for (file, _, function), timing in stats.stats.items()
        if (file.rpartition("/")[2], function) in _OF_DW
    ]
    assert len(own) >= 2, "the functions of DW have moved"
    return 100 * sum(own) / stats.total_tt


def stock_step(ours: Trainer, positions: range, amp: bool = False) -> Callable[[], None]:
    """Detectron2's own model, optimiser and step, with our weights and batch, already loaded."""
    cfg = ours.cfg.clone()
    cfg.defrost()
    cfg.SOLVER.CLIP_GRADIENTS.ENABLED = False  # it has no clipping of the whole model
    if cfg.MODEL.META_ARCHITECTURE == "FCOS":  # which it cannot build from YAML
        parts = DWFCOS.from_config(cfg)
        del parts["weighting"]
        model = FCOS(**parts).to(cfg.MODEL.DEVICE)
    else:
        cfg.MODEL.RETINANET["NORM"] = head_norm(cfg.MODEL.RETINANET.NORM)
        model = build_model(cfg)
    model.load_state_dict(ours.model.state_dict())
    assert isinstance(ours.batches, ImageBatches)
    as_dicts = copy(ours.batches)
    as_dicts.multiple = 0  # with no padding, a batch is Detectron2's list of dicts
    batches = repeat(as_dicts[positions])
    kind = AMPTrainer if amp else SimpleTrainer
    trainer = kind(model.train(), batches, build_optimizer(cfg, model))

    def step() -> None:
        with EventStorage():
            trainer.run_step()

    return step
