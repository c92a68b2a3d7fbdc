"""What the rest of the package needs to know of a detector."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Union

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.modeling.postprocessing import detector_postprocess
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from dw2d3d.config.keys import DEMOS, Keys, register_keys
from dw2d3d.config.loading import SHIPPED
from dw2d3d.data.dataset import Datasets, frames_of, spread_sample
from dw2d3d.data.io.scans import read_scan
from dw2d3d.data.pipelines.base import Input, Pipeline
from dw2d3d.data.transforms.origin import origin_of, scan_centre
from dw2d3d.errors import UserError
from dw2d3d.modeling.detections import Detections
from dw2d3d.structures import Boxes3D, Frame

Logged = Mapping[str, Union[Tensor, float]]

_FAR = 1000  # metres


class Derivation:
    """How a detector's settings follow from its data. This base leaves them as they are.

    Attributes:
        usual_crowd: the most objects in a frame that the recipe's limits are meant for.
        per_object: for a fuller frame, what each of these keys must allow for one object.
    """

    usual_crowd = 0
    per_object: Mapping[str, int] = {}

    def replaces_classes(self, cfg: CfgNode, training: Datasets) -> bool:
        """Whether DATASETS.CLASSES is only the recipe's, and gives way to the data's."""
        return False

    def derive(self, cfg: CfgNode, training: Datasets) -> None:
        """Fit the settings that the user has not set to the data. The classes are known by now."""

    def adopt(self, cfg: CfgNode, saved: Mapping[str, Any]) -> None:
        """Take the values that were derived for a checkpoint, unless the user has set them."""

    def check(self, cfg: CfgNode, datasets: Datasets) -> None:
        """Refuse data in which the detector could find nothing: here, scans that lie far away."""
        for frame in spread_sample(frames_of(datasets), 8):
            scan = read_scan(frame)
            if not frame.indoor and np.abs(scan_centre(scan) - origin_of(scan, cfg)).max() > _FAR:
                raise UserError(
                    f"{frame.file} is in map coordinates, and this detector derives no origin. To "
                    "centre each scan, set INPUT.LIDAR.ALIGN_SCANS True and "
                    "INPUT.LIDAR.SCAN_CENTRE 0,0,0."
                )

    def notes_on(self, cfg: CfgNode, frame: Frame) -> dict[str, str]:
        """Check a frame to predict on: refuse it, or return warnings about it, by kind."""
        return {}

    def settings(self, cfg: CfgNode) -> dict[str, Any]:
        """The values that `check-data` checks the boxes against."""
        return {}

    def matches_anchors(self, cfg: CfgNode, name: str, boxes: np.ndarray) -> np.ndarray | None:
        """(N,) which of a class's boxes, as the model sees them, match an anchor, if it has any."""
        return None


@dataclass(frozen=True)
class DetectorSpec:
    """One detector. docs/extending.md gives the contract that its model meets.

    Attributes:
        model: built as `model(cfg)`. MODEL.META_ARCHITECTURE is the name of this class.
        pipeline: makes its batches, from the sensors that it reads.
        image_parts: the modules that it takes from its first stage, a Faster R-CNN.
        demo: the file that `--demo` lays over its config; ours are in configs/demo.
        onnx_graph: builds, from the config and the model, the module that `export` traces.
    """

    model: type[nn.Module]
    pipeline: type[Pipeline]
    keys: Sequence[Keys] = ()
    derivation: Derivation = field(default_factory=Derivation)
    image_parts: Sequence[str] = ()
    demo: str | Path | None = None
    onnx_graph: Callable[[CfgNode, Any], nn.Module] | None = None

    @property
    def score_keys(self) -> list[str]:
        """The keys of its score thresholds, below which it reports no detection."""
        name = "SCORE_THRESH_TEST"
        return [f"{keys.group}.{name}" for keys in self.keys if name in keys.defaults]

    def pads_batches(self, model: Any) -> bool:
        """Whether the model trains on padded batches, and so can be compiled."""
        return True

    def training_pipeline(self, cfg: CfgNode, model: Any) -> Pipeline:
        return self.pipeline(cfg)

    def prepare(self, model: Any, batch: Any) -> Any:
        """The batch, with anything added that the model cannot make in a compiled graph."""
        return model.prepare(batch) if hasattr(model, "prepare") else batch

    def losses(self, model: Any, batch: Any) -> tuple[dict[str, Tensor], Logged]:
        """Scalar losses, and scalar statistics to log, of a training batch on the device."""
        batch, counts = self.pipeline.augment(batch)
        result = model.losses(batch)
        if not isinstance(result, tuple):
            raise UserError("a model's `losses` must return two dicts: losses, and statistics")
        return result[0], {**result[1], **counts}

    def detect(self, model: Any, inputs: Sequence[Input]) -> list[dict[str, Instances]]:
        """Each test input's "instances", in the coordinates of its own image or scan."""
        batch = self.pipeline.collate(inputs, next(model.parameters()).device)
        found = model.detect(self.prepare(model, batch))
        restore = _in_scan if self.pipeline.sensors.is_3d else _in_image
        return [{"instances": restore(Detections(*x), given)} for x, given in zip(found, inputs)]


_SPECS: dict[type, DetectorSpec] = {}


def register_detector(spec: DetectorSpec) -> None:
    """Make it known to configs, training, `check-data`, `predict` and studies."""
    name = spec.model.__name__
    if dict(META_ARCH_REGISTRY).get(name) is not spec.model:
        META_ARCH_REGISTRY.register(spec.model)
    _SPECS[spec.model] = spec
    for keys in spec.keys:
        register_keys(keys)
    if spec.demo:
        DEMOS[name] = (SHIPPED / "configs" / "demo" / spec.demo).resolve()


def spec_of_class(model: type) -> DetectorSpec | None:
    """A subclass that has no spec of its own has that of its base."""
    return next((_SPECS[base] for base in model.__mro__ if base in _SPECS), None)


def _in_scan(found: Detections, given: Input) -> Instances:
    boxes = found.boxes
    if any(origin := given.get("origin", ())):  # map coordinates need float64
        boxes = boxes.double() + boxes.new_tensor([*origin, 0, 0, 0, 0], dtype=torch.float64)
    fields = {"scores": found.scores, "pred_classes": found.labels}
    return Instances((0, 0), pred_boxes=Boxes3D(boxes), **fields)


def _in_image(found: Detections, given: Input) -> Instances:
    fields = {"scores": found.scores, "pred_classes": found.labels}
    resized = Instances(given["image"].shape[1:], pred_boxes=Boxes(found.boxes.clone()), **fields)
    return detector_postprocess(resized, given["height"], given["width"])
