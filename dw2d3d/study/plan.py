"""From a study to the config and folder of each of its runs, checked before any starts."""

from __future__ import annotations

import math
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances

from dw2d3d.checkpoint.image_side import image_keys
from dw2d3d.config.checks import check_config
from dw2d3d.config.defaults import default_config
from dw2d3d.config.loading import apply_overrides, import_modules, lay_demo_over, load_config
from dw2d3d.config.values import Source, set_key, sources_of
from dw2d3d.data.dataset import Dataset
from dw2d3d.engine.data_checks import check_overlap
from dw2d3d.engine.first_stage import first_stage_config, needs_first_stage
from dw2d3d.engine.hooks import LOG_PERIOD
from dw2d3d.engine.resolve import Purpose, resolve
from dw2d3d.engine.scaling import check_batches, scale_to_processes
from dw2d3d.errors import MissingData, UserError
from dw2d3d.modeling.build import build_detector, spec_of
from dw2d3d.structures import Boxes3D
from dw2d3d.study.definition import BASELINE, MAX_RUNS, OF_THE_STUDY, Recipe, Settings, Study
from dw2d3d.study.inputs import Inputs
from dw2d3d.study.runs import Run, RunFolders, plain_config

_CHECKPOINTS = 10  # so a kill costs a tenth of a run at most
_OWN = ("DATASETS.", "MODEL.DW.ENABLED")  # a shared run has these only if it sets them itself


class Plan:
    """A study's runs. Making it checks each config and reads each data set, but writes nothing.

    Args:
        adapt: makes the last edits to each config.

    Attributes:
        runs: by detector and arm, one for each seed.
    """

    def __init__(
        self,
        study: Study,
        folder: Path,
        overrides: Sequence[str] = (),
        adapt: Callable[[CfgNode], None] = lambda cfg: None,
    ) -> None:
        count = len(study.detectors) * (len(study.arms) + 1) * len(study.seeds)
        if count > MAX_RUNS:
            raise UserError(f"the study has {count:,} runs, and the limit is {MAX_RUNS:,}")
        if set(overrides[::2]) & set(OF_THE_STUDY):
            raise UserError("a study sets each run's SEED and OUTPUT_DIR: use --seeds and --output")
        import_modules(study.imports)
        self.study, self.overrides, self.adapt = study, overrides, adapt
        self.inputs, self.folders = Inputs(study.imports), RunFolders(folder / "runs")
        self.runs = {name: self._runs_of(name) for name in study.detectors}

    def in_order(self) -> list[Run]:
        """List each run once, seed by seed, so mistakes show early and arms advance together."""
        cells = [runs for arms in self.runs.values() for runs in arms.values()]
        ordered: dict[Path, Run] = {}
        for runs_of_seed in zip(*cells):
            for run in runs_of_seed:
                for each in filter(None, (run.start_from, run)):
                    ordered.setdefault(each.folder, each)
        return list(ordered.values())

    def _runs_of(self, name: str) -> dict[str, list[Run]]:
        detector, runs = self.study.detectors[name], {}
        with _blaming(name, BASELINE):
            base = self._load(detector.recipe)
            if not base.DATASETS.TRAIN or not base.DATASETS.TEST:
                raise UserError("DATASETS.TRAIN and DATASETS.TEST must each name a data set")
            baseline = self._arm_config(base, {"MODEL.DW.ENABLED": False})
            shared = self._shared_run(name, baseline)
            runs[BASELINE] = self._runs(name, BASELINE, baseline, shared)
        for arm, settings in self.study.arms.items():
            with _blaming(name, arm):
                of_start = {"MODEL.WEIGHTS", "MODEL.FIRST_STAGE", *image_keys(base)}
                if shared and (keys := sorted(of_start & set(settings))):
                    raise UserError(f"{keys[0]} comes from the run that all arms start from")
                runs[arm] = self._runs(name, arm, self._arm_config(base, settings), shared)
        return runs

    def _load(self, recipe: Recipe) -> CfgNode:
        cfg = load_config(recipe.config, demo=self.study.demo)
        _set(cfg, self.study.settings)
        _set(cfg, recipe.settings)
        if self.study.demo_on_top and not self.study.demo:
            lay_demo_over(cfg)
        apply_overrides(cfg, self.overrides, Source.FILE)
        return scale_to_processes(cfg, 1)

    def _arm_config(self, base: CfgNode, settings: Settings) -> CfgNode:
        cfg = base.clone()
        _set(cfg, {"MODEL.DW.ENABLED": True, **settings})
        check_config(cfg)
        check_batches(cfg)
        self.adapt(cfg)
        return cfg

    def _shared_run(self, name: str, baseline: CfgNode) -> Run | None:
        if recipe := self.study.detectors[name].start_from:
            cfg = self._load(recipe)
            cfg.DATASETS, cfg.MODEL.DW.ENABLED = baseline.DATASETS.clone(), False
            _set(cfg, {key: v for key, v in recipe.settings.items() if key.startswith(_OWN)})
            self.adapt(cfg)
        elif needs_first_stage(baseline):
            cfg = first_stage_config(baseline)
        else:
            return None
        return self._runs(name, None, cfg, start_from=None)[0]

    def _runs(
        self, detector: str, arm: str | None, cfg: CfgNode, start_from: Run | None
    ) -> list[Run]:
        if not cfg.MODEL.DW.ENABLED:  # so that one baseline serves every setting of DW
            unused = default_config().MODEL.DW
            del unused["IOU_THRESHOLD"], unused["IOU_BACKEND"]  # the logged statistics use these
            cfg.MODEL.DW.update(unused)
        if start_from:
            cfg.MODEL.WEIGHTS = ""
        steps, solver = cfg.SOLVER.MAX_ITER, cfg.SOLVER
        solver.CHECKPOINT_PERIOD = min(solver.CHECKPOINT_PERIOD, _period(steps, _CHECKPOINTS))
        if arm is not None:
            cfg.TEST.EVAL_PERIOD = cfg.TEST.EVAL_PERIOD or _period(steps, self.study.evaluations)
        inputs, edited = self.inputs.digests(cfg)
        if start_from:
            inputs["start_from"] = start_from.folder.name
        runs, plain = [], {**plain_config(cfg), "OUTPUT_DIR": ""}
        for seed in [0] if arm is None else self.study.seeds:
            config = {**plain, "SEED": seed}
            label = f"{detector} shared" if arm is None else f"{detector} {arm} seed{seed}"
            folder = self.folders.find(label, config, inputs, edited)
            runs.append(Run(folder, detector, arm, config, start_from, inputs))
        return runs


def _set(cfg: CfgNode, settings: Settings) -> None:
    for key, value in settings.items():
        set_key(cfg, key, value, Source.FILE)


def _period(steps: int, times: int) -> int:
    """Round to whole logging periods, so that a resumed run logs what an unbroken one does."""
    return LOG_PERIOD * math.ceil(steps / times / LOG_PERIOD)


@contextmanager
def _blaming(detector: str, arm: str) -> Iterator[None]:
    try:
        yield
    except MissingData:
        raise
    except UserError as error:
        place = detector if arm == BASELINE else f"{detector}, arm {arm}"
        raise UserError(f"{place}: {error}") from None


def check_plan(plan: Plan) -> None:
    """Check that the classes, the settings by class, the model and the metric suit the data."""
    for detector, arms in plan.runs.items():
        metric = plan.study.detectors[detector].metric
        for arm, runs in arms.items():
            is_scored, is_done = arm == BASELINE and metric, all(run.finished for run in runs)
            if arm != BASELINE and is_done:
                continue
            cfg = runs[0].cfg()
            cfg.MODEL.DEVICE = "cpu"
            # A misspelt class in a study's settings is as much a fault as in an override.
            sources_of(cfg).update(dict.fromkeys(cfg.DATASETS.KEEP, Source.OVERRIDE))
            with _blaming(detector, arm):
                cfg, _, _, testing = resolve(cfg, Purpose.TRAIN, load=plan.inputs.dataset)
                for name, dataset in testing.items():
                    _check_labels(name, dataset, cfg.DATASETS.CLASSES)
                if arm == BASELINE:  # all arms have its data
                    is_old = all(run.finished for each in arms.values() for run in each)
                    overlaps(plan, runs[0], allowed=is_old or cfg.DATASETS.ALLOW_OVERLAP)
                if not is_done:
                    build_detector(cfg)
                for name, dataset in testing.items() if is_scored else ():
                    _check_metric(str(metric), _metrics_of(cfg, dataset), name)


def overlaps(plan: Plan, run: Run, *, allowed: bool) -> list[str]:
    """Apply `check_overlap` to a run's training sets, and to those of the run it starts from."""

    def datasets(owner: Run, key: str) -> dict[str, Dataset]:
        return {name: plan.inputs.dataset(owner.cfg(), name) for name in owner.config[key]}

    testing, owners = datasets(run, "DATASETS.TEST"), filter(None, (run, run.start_from))
    return [
        remark
        for owner in owners
        for remark in check_overlap(datasets(owner, "DATASETS.TRAIN"), testing, allowed=allowed)
    ]


def _check_labels(name: str, dataset: Dataset, classes: Sequence[str]) -> None:
    if not dataset.labelled or dataset.labelled_classes().isdisjoint(classes):
        raise UserError(
            f"the test set {name} has no labels of {', '.join(classes)}, so it gives no scores to "
            "compare"
        )


def _check_metric(metric: str, known: list[str], dataset: str) -> None:
    if re.sub("^(segm|keypoints)/", "bbox/", metric) not in known:  # no detection has a mask
        nearest = ", ".join(get_close_matches(metric, known, n=5, cutoff=0))
        raise UserError(f"{dataset} gives no metric {metric}. The nearest are {nearest}.")


def _metrics_of(cfg: CfgNode, dataset: Dataset) -> list[str]:
    """List the metrics of its evaluator, by having it score no detections at all."""
    is_3d = spec_of(cfg).pipeline.sensors.is_3d
    boxes = Boxes3D(torch.zeros(0, 7)) if is_3d else Boxes(torch.zeros(0, 4))
    fields = {"pred_boxes": boxes, "scores": torch.zeros(0), "pred_classes": torch.zeros(0).long()}
    with tempfile.TemporaryDirectory() as folder:
        evaluator = dataset.evaluator(dataset, cfg, Path(folder))
        evaluator.reset()
        nothing = {"instances": Instances((0, 0), **fields)}
        for frame in dataset.frames:
            evaluator.process([{"image_id": frame.name}], [nothing])
        return list(evaluator.evaluate())
