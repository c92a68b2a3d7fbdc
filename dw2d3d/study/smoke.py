"""A study at toy size, so that its mistakes show at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from detectron2.config import CfgNode

from dw2d3d.config.keys import DEMOS, PER_CLASS_KEYS
from dw2d3d.config.loading import lay_demo_over
from dw2d3d.config.values import Source, flatten, set_classes, set_key
from dw2d3d.data.synth import write_rooms, write_streets
from dw2d3d.errors import MissingData
from dw2d3d.modeling.build import build_detector, spec_of
from dw2d3d.structures import Sensors
from dw2d3d.study.checks import check_plan
from dw2d3d.study.definition import Study
from dw2d3d.study.plan import Plan, plan_study

_STEPS = _BATCH = 2


def toy_plan(study: Study, folder: Path, overrides: Sequence[str]) -> Plan:
    """The study with one seed at toy size. Its true size is checked where its data is present."""
    study = study._replace(seeds=study.seeds[:1])
    for name, detector in study.detectors.items():
        try:
            check_plan(plan_study(study._replace(detectors={name: detector}), folder, overrides))
        except MissingData as error:
            print(f"note: {error.args[0]} is missing, so {name} is not checked against its data")
    toys = {name: detector._replace(metric=None) for name, detector in study.detectors.items()}
    return plan_study(study._replace(detectors=toys), folder, overrides, _Shrinker(folder))


class _Shrinker:
    """Builds a config's model at its true size, and then makes the config a toy."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.checked: set[str] = set()

    def __call__(self, cfg: CfgNode) -> None:
        pipeline, rooms = spec_of(cfg).pipeline(cfg), f"sunrgbd:{self.folder / 'rooms'}"
        # A run that an indoor detector starts from has that one's data already.
        indoors = Sensors.DEPTH in pipeline.sensors or f"{rooms}:train" in cfg.DATASETS.TRAIN
        data = rooms if indoors else f"kitti:{self.folder / 'streets'}"
        if self._is_new(data):
            self._generate(indoors)
        classes = pipeline.load(f"{data}:train").classes
        _fit_classes(cfg, classes)
        if self._is_new(repr({**cfg.MODEL, "DW": None})):
            build_detector(cfg)
        if cfg.MODEL.META_ARCHITECTURE in DEMOS:
            lay_demo_over(cfg)
            _fit_classes(cfg, classes)
        cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (f"{data}:train",), (f"{data}:val",)
        cfg.SOLVER.update(MAX_ITER=_STEPS, IMS_PER_BATCH=_BATCH, ACCUMULATE=1, COMPILE=False)
        cfg.DATALOADER.NUM_WORKERS = 0

    def _generate(self, indoors: bool) -> None:
        if indoors:
            write_rooms(self.folder / "rooms", train=4, val=2, image_width=128)
        else:
            streets = self.folder / "streets"
            write_streets(streets, train=4, val=2, reach=32, image_width=640, azimuth_step=0.8)

    def _is_new(self, thing: str) -> bool:
        new = thing not in self.checked
        self.checked.add(thing)
        return new


def _fit_classes(cfg: CfgNode, classes: Sequence[str]) -> None:
    """Generated frames have their own classes, which a setting by class may not name."""
    set_classes(cfg, classes)
    for key, value in list(flatten(cfg)):
        if key in PER_CLASS_KEYS and isinstance(value, Mapping) and set(value) != set(classes):
            set_key(cfg, key, next(iter(value.values())), Source.DATA)
