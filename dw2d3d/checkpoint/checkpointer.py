"""Saving checkpoints, and putting weights into a model."""

from __future__ import annotations

import logging
import re
import shlex
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from torch import nn

from dw2d3d.checkpoint.saved_config import saved_config, warn_of_another_model
from dw2d3d.checkpoint.weights import FORMAT_KEY, FORMAT_VERSION, is_whole, read_weights
from dw2d3d.data.io.atomic import replacing
from dw2d3d.errors import UserError

logger = logging.getLogger(__name__)


class Checkpointer(DetectionCheckpointer):
    """Writes versioned checkpoints atomically, with the config and the class names."""

    def __init__(self, model: nn.Module, cfg: CfgNode) -> None:
        super().__init__(model, cfg.OUTPUT_DIR)
        self.cfg = cfg

    def write(self, path: Path, **extras: Any) -> None:
        checkpoint = {
            FORMAT_KEY: FORMAT_VERSION,
            "config": self.cfg.dump(),
            "classes": list(self.cfg.DATASETS.CLASSES),
            "model": self.model.state_dict(),
            **extras,
        }
        logger.info("Saving %s", path)
        try:
            with replacing(path) as file:
                torch.save(checkpoint, file)
        except RuntimeError as error:  # how PyTorch reports a full disk
            cause = error.__context__
            if not isinstance(cause, OSError):
                raise
            raise OSError(cause.errno, cause.strerror, str(path)) from None

    def restore(self, checkpoint: dict[str, Any], source: str, *, whole: bool) -> None:
        """Load what `read_weights` returned. With `whole`, every weight must be there and fit."""
        weights = checkpoint["model"]
        if checkpoint.get("backbone_only"):
            weights = self._place_backbone(weights, source)
        if hasattr(getattr(self.model, "head", None), "channels_of") and "classes" in checkpoint:
            weights = {**weights, **self._head_by_class(weights, checkpoint["classes"])}
        try:
            unfit = self._load_model({**checkpoint, "model": weights.copy()})
        except (ValueError, AttributeError):
            raise UserError(f"{source} holds no named weights") from None
        # A weighting's state only serves training: any of it may be absent, or another's.
        unfit = unfit._replace(
            missing_keys=[k for k in unfit.missing_keys if not _OF_WEIGHTING.search(k)],
            unexpected_keys=[k for k in unfit.unexpected_keys if not _OF_WEIGHTING.search(k)],
            incorrect_shapes=[x for x in unfit.incorrect_shapes if not _OF_WEIGHTING.search(x[0])],
        )
        if whole and (unfit.incorrect_shapes or unfit.missing_keys or unfit.unexpected_keys):
            reshaped = [f"{k} is {was}, not {now}" for k, was, now in unfit.incorrect_shapes]
            missing = set(unfit.missing_keys) - {k for k, _, _ in unfit.incorrect_shapes}
            faults = reshaped + [f"{k} is missing" for k in sorted(missing)]
            faults += [f"{k} is not in the model" for k in unfit.unexpected_keys]
            raise UserError(f"{source} does not fit this config: {_some(faults)}")
        if set(unfit.missing_keys) >= dict(self.model.named_parameters()).keys():
            raise UserError(f"{source} holds no weight that fits this model")
        if not checkpoint.get("backbone_only"):  # there, the rest is meant to be missing
            self._log_incompatible_keys(unfit)
        if not whole:
            warn_of_another_model(self.cfg, saved_config(checkpoint), source)
        logger.info("Loaded %s", source)

    def _head_by_class(self, weights: dict[str, Any], saved: list[str]) -> dict[str, Any]:
        """The head's saved outputs, moved to where this model has their classes.

        Those of a class that is new stay as they are.
        """
        classes, moved = list(self.cfg.DATASETS.CLASSES), {}
        shared = [name for name in classes if name in saved]
        head = self.model.head
        before, after = (head.channels_of(names, shared) for names in (saved, classes))
        for name, own in head.conv.state_dict(prefix="head.conv.").items():
            theirs = weights.get(name)
            shape = (len(head.channels_of(saved, saved)), *own.shape[1:])
            if theirs is not None and theirs.shape == shape:
                moved[name] = own.to(theirs, copy=True).index_copy_(0, after, theirs[before])
        return moved

    def _place_backbone(self, weights: dict[str, Any], source: str) -> dict[str, Any]:
        """A ResNet's weights under the model's full names. They must fill its ResNet."""
        placed, faults = {}, []
        for name, own in self.model.state_dict().items():
            parts = name.split(".")
            start = next((i for i, part in enumerate(parts) if part in _RESNET_STAGES), None)
            if start is None or parts[-1] == "num_batches_tracked" or "conv2_offset" in parts:
                continue
            tensor = weights.get(".".join(parts[start:]))
            if tensor is None or tensor.shape != own.shape:
                faults.append(name)
            placed[name] = tensor
        if faults:
            raise UserError(f"{source} is not the ResNet of this config, at {_some(faults)}")
        return placed


def read_last(last: Path, cfg: CfgNode) -> dict[str, Any]:
    """A run's last checkpoint. If it is damaged, the error says how to go back to a whole one."""
    try:
        return read_weights(str(last), cfg)
    except UserError:
        if is_whole(last):
            raise
    advice = "No earlier one is whole: --overwrite starts the run again."
    numbered = sorted(last.parent.glob(f"model_{'[0-9]' * 7}.pth"), reverse=True)
    if earlier := next(filter(is_whole, numbered), None):
        advice = (
            "To go on from the one before, run this and then the same command again:\n"
            f"  echo {earlier.name} > {shlex.quote(str(last.with_name('last_checkpoint')))}"
        )
    raise UserError(
        f"the checkpoint {last} is {'damaged' if last.exists() else 'missing'}. {advice}"
    )


_OF_WEIGHTING = re.compile(r"(^|[._])weighting\.")  # as the heads name theirs
_RESNET_STAGES = ("stem", "res2", "res3", "res4", "res5")


def _some(faults: list[str]) -> str:
    return "; ".join(faults[:4]) + (f"; and {len(faults) - 4} more" if len(faults) > 4 else "")
