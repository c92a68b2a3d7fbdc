"""The specs of Detectron2's models, which are called with its lists of dicts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import Instances
from detectron2.utils.events import EventStorage
from torch import Tensor, nn

from dw2d3d.config.keys import DEMOS, Keys
from dw2d3d.data.pipelines.base import Input, Pipeline
from dw2d3d.data.pipelines.images import ImagePipeline
from dw2d3d.errors import UserError
from dw2d3d.evaluation.coco import COCO_DETECTIONS
from dw2d3d.modeling.image import backbones, roi_heads  # noqa: F401  (which register themselves)
from dw2d3d.modeling.image.fcos import DWFCOS
from dw2d3d.modeling.image.padded import padded_losses, takes_padded_batches
from dw2d3d.modeling.image.retinanet import DWRetinaNet
from dw2d3d.modeling.onnx_graphs import FcosGraph
from dw2d3d.modeling.spec import Derivation, DetectorSpec, Logged, register_detector
from dw2d3d.structures import ImageBatch

# Each replacement has the stock part's parameters, and with DW off gives the same losses.
WITH_DW = {"RetinaNet": "DWRetinaNet", "FCOS": "DWFCOS"}
ROI_HEADS_WITH_DW = {f"{x}ROIHeads": f"DW{x}ROIHeads" for x in ("Standard", "Cascade", "Res5")}


class ImageDerivation(Derivation):
    """`matcher` names the group of MODEL whose IOU_THRESHOLDS match its anchors, if it has any."""

    usual_crowd = COCO_DETECTIONS

    def __init__(self, matcher: str = "") -> None:
        self.matcher = matcher
        self.per_object = {  # FCOS has no key here: its candidates follow the first key
            "TEST.DETECTIONS_PER_IMAGE": 2,
            "MODEL.RETINANET.TOPK_CANDIDATES_TEST": 20,
            "MODEL.RPN.PRE_NMS_TOPK_TEST": 20,
            "MODEL.RPN.POST_NMS_TOPK_TEST": 6,
        }

    def matches_anchors(self, cfg: CfgNode, name: str, boxes: np.ndarray) -> np.ndarray | None:
        """Matches by shape alone, as if an anchor of each shape stood at each box's centre."""
        if not self.matcher:
            return None
        generator, sides = cfg.MODEL.ANCHOR_GENERATOR, boxes[:, 2:] - boxes[:, :2]
        best = np.zeros(len(sides))
        for size, ratio in product({*chain(*generator.SIZES)}, {*chain(*generator.ASPECT_RATIOS)}):
            shared = np.minimum(sides, (size / ratio**0.5, size * ratio**0.5)).prod(1)
            best = np.maximum(best, shared / (sides.prod(1) + size**2 - shared))
        return best >= cfg.MODEL[self.matcher].IOU_THRESHOLDS[0]


@dataclass(frozen=True)
class Detectron2Spec(DetectorSpec):
    """For a model that takes Detectron2's lists of dicts. The stock ones train padded too."""

    pipeline: type[Pipeline] = ImagePipeline

    @property
    def score_keys(self) -> list[str]:
        return [f"MODEL.{head}.SCORE_THRESH_TEST" for head in ("FCOS", "RETINANET", "ROI_HEADS")]

    def pads_batches(self, model: Any) -> bool:
        return takes_padded_batches(model)

    def training_pipeline(self, cfg: CfgNode, model: Any) -> Pipeline:
        pipeline, pads = self.pipeline(cfg), self.pads_batches(model)
        pipeline.image_multiple = max(model.backbone.size_divisibility, 1) if pads else 0
        return pipeline

    def prepare(self, model: Any, batch: Any) -> Any:
        return batch

    def losses(self, model: Any, batch: Any) -> tuple[dict[str, Tensor], Logged]:
        if isinstance(batch, ImageBatch):
            return padded_losses(model, batch)
        with _Collector() as collector:
            return model(batch), collector.scalars

    def detect(self, model: Any, inputs: Sequence[Input]) -> list[dict[str, Instances]]:
        return model(inputs)


class _Collector(EventStorage):
    """Takes what a Detectron2 model logs, without waiting for the device to give its value."""

    def __init__(self) -> None:
        super().__init__()
        self.scalars: dict[str, Tensor | float] = {}

    def put_scalar(self, name: str, value: Tensor | float, *args: Any, **kwargs: Any) -> None:
        self.scalars[self._current_prefix + name] = value


def _refuse_unscored(cfg: CfgNode) -> None:
    detector = cfg.MODEL.META_ARCHITECTURE
    if detector in ("PanopticFPN", "SemanticSegmentor"):
        raise UserError(f"{detector} is not supported: semantic labels are neither read nor scored")
    if detector == "ProposalNetwork" and cfg.DATASETS.TEST:
        raise UserError('proposals are not scored: set DATASETS.TEST ""')


_FCOS = {
    "NUM_CLASSES": 80,
    "IN_FEATURES": ("p3", "p4", "p5", "p6", "p7"),
    "NUM_CONVS": 4,
    "NORM": "GN",
    "SCORE_THRESH_TEST": 0.2,
    "NMS_THRESH_TEST": 0.6,
}
_KEYS = [
    Keys("MODEL.FCOS", _FCOS),
    Keys("MODEL.RETINANET", {}, derived=["TOPK_CANDIDATES_TEST"]),
    Keys(
        "MODEL.RPN", {}, derived=["PRE_NMS_TOPK_TEST", "POST_NMS_TOPK_TEST"], check=_refuse_unscored
    ),
]

ANY_OTHER = Detectron2Spec(nn.Module, derivation=ImageDerivation())  # for a model with no spec
for model, matcher, demo, graph in [
    (DWFCOS, "", "fcos.yaml", FcosGraph),
    (DWRetinaNet, "RETINANET", "retinanet.yaml", None),
    (GeneralizedRCNN, "RPN", "generalizedrcnn.yaml", None),
]:
    derivation = ImageDerivation(matcher)
    register_detector(Detectron2Spec(model, ImagePipeline, _KEYS, derivation, (), demo, graph))
DEMOS.update({stock: DEMOS[ours] for stock, ours in WITH_DW.items()})
