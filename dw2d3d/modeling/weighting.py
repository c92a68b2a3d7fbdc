"""Building a `Weighting` from MODEL.DW, and checking that a model applies the one asked for."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from detectron2.config import CfgNode
from torch import nn

from dw2d3d.config.checks import check_dw
from dw2d3d.core import DetectedScore, Weighting, make_weighting
from dw2d3d.core.weight import Threshold
from dw2d3d.core.weightings import FunctionWeight
from dw2d3d.errors import UserError
from dw2d3d.structures.classes import per_class

ADVICE = (
    "Make the head's weighting with dw2d3d.modeling.weighting.build_weighting(cfg), call it, and "
    "return the losses that it gives."
)


def build_weighting(cfg: CfgNode, least_threshold: float = 0.0, applies: bool = True) -> Weighting:
    """One head's weighting. Unless DW is on and `applies`, it only gathers the statistics."""
    check_dw(cfg)
    dw = cfg.MODEL.DW
    threshold: Threshold
    if isinstance(dw.IOU_THRESHOLD, Mapping):
        by_class = per_class(dw.IOU_THRESHOLD, cfg.DATASETS.CLASSES, "MODEL.DW.IOU_THRESHOLD")
        threshold = [max(value, least_threshold) for value in by_class]
    else:
        threshold = max(dw.IOU_THRESHOLD, least_threshold)
    if not (dw.ENABLED and applies):
        return Weighting(threshold)
    weighting = make_weighting(
        dw.WEIGHTING, threshold, alpha=dw.ALPHA, beta=dw.BETA, normalize=dw.NORMALIZE
    )
    weighting.follows_config = True
    return weighting


def build_detected_score(cfg: CfgNode, *, learns: bool = True) -> DetectedScore:
    """One head's, from MODEL.DETECTED_SCORE. Without `learns`, the head gets no extra output."""
    keys = cfg.MODEL.DETECTED_SCORE
    if not keys.ENABLED:
        return DetectedScore()
    return DetectedScore(
        keys.IOU_THRESHOLD or build_weighting(cfg, applies=False).thresholds,
        learns=keys.LEARN and learns,
        ramp=keys.RAMP,
        loss_weight=keys.LOSS_WEIGHT,
        power=keys.POWER_TEST,
        vote_iou=keys.VOTE_IOU_TEST,
    )


def weightings_of(module: nn.Module) -> list[Weighting]:
    """The weightings that a model's heads call, without the factors of a product."""
    if isinstance(module, Weighting):
        return [module]
    return [each for child in module.children() for each in weightings_of(child)]


def is_asked_for(weighting: Weighting, cfg: CfgNode) -> bool:
    """Tell whether the weighting matches MODEL.DW. A head may have raised its IoU threshold."""
    asked = build_weighting(cfg)
    same_thresholds = weighting.thresholds.tolist() == asked.thresholds.tolist()
    return _settings(weighting) == _settings(asked) and (
        weighting.follows_config or same_thresholds
    )


def refuse_other_weightings(model: nn.Module, cfg: CfgNode) -> None:
    """Make a weighting that ignores the config fail when called, and so only in training."""
    dw = cfg.MODEL.DW
    asked = f"the weighting {dw.WEIGHTING!r} with its settings" if dw.ENABLED else "no weighting"
    for weighting in weightings_of(model):
        if type(weighting) is not Weighting and not is_asked_for(weighting, cfg):
            message = (
                f"MODEL.DW asks for {asked}, but this {type(model).__name__} applies a "
                f"{type(weighting).__name__} of its own. {ADVICE}"
            )
            weighting.register_forward_pre_hook(partial(_refuse, message))


def _refuse(message: str, *_: Any) -> None:
    raise UserError(message)


def _settings(weighting: Weighting) -> list[Any]:
    parts = [part for part in weighting.modules() if isinstance(part, Weighting)]
    names = ("alpha", "beta", "normalize", "use_class", "use_iou")
    values = [getattr(part, name, None) for part in parts for name in names]
    kinds = [part.function if isinstance(part, FunctionWeight) else type(part) for part in parts]
    return [*kinds, *(value for value in values if isinstance(value, (int, float)))]
