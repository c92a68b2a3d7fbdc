"""A trained detector from its checkpoint alone."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from dw2d3d.checkpoint.checkpointer import Checkpointer
from dw2d3d.checkpoint.saved_config import saved_config
from dw2d3d.checkpoint.weights import read_weights
from dw2d3d.config.defaults import default_config
from dw2d3d.config.loading import apply_overrides
from dw2d3d.config.values import Source, default_values, get_key, set_key
from dw2d3d.engine.folder.files import last_checkpoint
from dw2d3d.engine.resolve import Purpose, Resolved, resolve
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import build_detector, spec_of

_TAKEN = ("MODEL.", "INPUT.", "TEST.", "DATASETS.DERIVED", "DATASETS.KEEP")
# The weighting and its IoU only serve training, and may need modules that are not here.
_LEFT = ("MODEL.DEVICE", "MODEL.DW.")


def load_trained(
    source: str | Path, overrides: Sequence[str] = (), score: float | None = None
) -> tuple[Resolved, nn.Module]:
    """The config and model of a checkpoint, or of a run folder's last one.

    Args:
        overrides: KEY VALUE pairs, laid over the config that it was trained with.
        score: the model's score threshold is lowered to this, if it is higher.
    """
    source, cfg = _file_of(source), default_config()
    checkpoint, known = read_weights(source, cfg), default_values()
    if not (saved := saved_config(checkpoint)):
        raise UserError(
            f"{source} holds weights, but no config and classes. Give a checkpoint that "
            "`dw2d3d train` or `dw2d3d import-checkpoint` wrote."
        )
    for key, value in saved.items():
        # Another version of Detectron2 has other keys.
        if key in known and key.startswith(_TAKEN) and not key.startswith(_LEFT):
            set_key(cfg, key, value, Source.SAVED)
    if cfg.MODEL.META_ARCHITECTURE == "ProposalNetwork":
        raise UserError(f"{source} is a ProposalNetwork, which names no classes")
    apply_overrides(cfg, overrides)
    for key in spec_of(cfg).score_keys if score is not None else ():
        least = max((score or 0) - 1e-6, 0.0)  # the heads keep only what is above their threshold
        set_key(cfg, key, min(get_key(cfg, key), least), Source.OVERRIDE)
    resolved = resolve(cfg, Purpose.TEST, lambda: checkpoint)
    with torch.random.fork_rng(devices=[]):  # the caller's random numbers stay as they are
        model = build_detector(resolved.cfg)
    Checkpointer(model, resolved.cfg).restore(checkpoint, source, whole=True)
    return resolved, model.eval()


def _file_of(source: str | Path) -> str:
    folder = Path(source).expanduser()
    if not folder.is_dir():
        return str(source)
    if not (last := last_checkpoint(folder)):
        raise UserError(f"{folder} holds no run's checkpoint: name the .pth file")
    return str(last)
