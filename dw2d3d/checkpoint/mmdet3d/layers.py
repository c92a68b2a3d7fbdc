"""Where each of MMDetection3D's tensors goes in our models."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from dw2d3d.modeling.detectors.base import BevDetector

_COUNTER = "num_batches_tracked"  # which nothing reads, and some files lack
_HEAD_PARTS = ("conv_cls", "conv_reg", "conv_dir_cls")

# The module that tells each detector, by its recipe's name.
MARKS = {
    "pointpillars": "voxel_encoder.pfn_layers.",
    "second": "middle_encoder.conv_input.",
    "imvoxelnet": "neck_3d.",
}

# From our names to theirs. Every rule that matches applies, in order.
_NAMES: list[tuple[str, Any]] = [
    # The pillar encoder
    (r"^encoder\.(linear|norm)", r"voxel_encoder.pfn_layers.0.\1"),
    # The sparse encoder
    (r"^(encoder\..*\.)norm\.", r"\g<1>1."),
    (r"^(encoder\.(entries\.\d+|stages\.\d+\.\d+|output)\.)weight", r"\g<1>0.weight"),
    (r"^encoder\.entries\.0", "middle_encoder.conv_input"),
    (r"^encoder\.output", "middle_encoder.conv_out"),
    (r"^encoder\.stages\.0\.0", lambda m: _sparse_layer(0, 0)),
    (r"^encoder\.entries\.(\d+)", lambda m: _sparse_layer(int(m[1]), 0)),
    (r"^encoder\.stages\.(\d+)\.(\d+)", lambda m: _sparse_layer(int(m[1]), int(m[2]) + 1)),
    # The bird's-eye network
    (
        r"^network\.blocks\.(\d+)\.(\d+)\.([01])",
        lambda m: f"backbone.blocks.{m[1]}.{3 * int(m[2]) + int(m[3])}",
    ),
    (r"^network\.upsamplers", "neck.deblocks"),
    # The volume network
    (
        r"^network\.blocks\.(\d+)\.(\d)",
        lambda m: f"neck_3d.model.{2 * int(m[1])}.conv{int(m[2]) // 3}.{int(m[2]) % 3}",
    ),
    (r"^network\.reducers\.(\d+)", lambda m: f"neck_3d.model.{2 * int(m[1]) + 1}"),
    (r"^(neck_3d.*)\.([01])(?=\.\w+$)", lambda m: f"{m[1]}.{('conv', 'bn')[int(m[2])]}"),
    # The ResNet and its FPN
    (r"^backbone\.fpn_lateral(\d)", lambda m: f"neck.lateral_convs.{int(m[1]) - 2}.conv"),
    (r"^backbone\.fpn_output(\d)", lambda m: f"neck.fpn_convs.{int(m[1]) - 2}.conv"),
    (r"bottom_up\.stem\.", ""),
    (r"bottom_up\.res(\d)", lambda m: f"layer{int(m[1]) - 1}"),
    (r"conv(\d)\.norm", r"bn\1"),
    (r"shortcut\.norm", "downsample.1"),
    (r"shortcut", "downsample.0"),
]


def fill(model: BevDetector, weights: Mapping[str, Tensor]) -> list[str]:
    """Copy the weights into a model with their classes. Returns a line for each that is unfit."""
    # The first layer has 4 inputs, which is what tells (out, z, y, x, in) from (z, y, x, in, out).
    first = weights.get(f"{MARKS['second']}0.weight")
    outputs_first = first is not None and first.shape[1:4] == (3, 3, 3)
    faults, left = [], {name for name in weights if not name.endswith(_COUNTER)}
    for name, shape, place in _places(model, outputs_first):
        left.discard(name)
        if name not in weights:
            faults.append(f"{name} is missing")
        elif weights[name].shape != shape:
            faults.append(f"{name} is {tuple(weights[name].shape)}, not {shape}")
        elif not place.copy_(weights[name].reshape(place.shape)).isfinite().all():
            faults.append(f"{name} is not finite")
    return faults + [f"{name} is not in the model" for name in sorted(left)]


def _places(
    model: BevDetector, outputs_first: bool
) -> Iterator[tuple[str, tuple[int, ...], Tensor]]:
    """Each tensor's name and shape in the file, and a view of the model in its order."""
    for name, own in model.state_dict().items():
        if name.startswith("head.conv."):
            parts = own.unflatten(0, (model.head.anchors.per_cell, -1)).split(model.head.widths, 1)
            for part, view in zip(_HEAD_PARTS, parts):
                shape = tuple(view.flatten(0, 1).shape)
                yield name.replace("head.conv", f"bbox_head.{part}"), shape, view
        elif not name.endswith(_COUNTER):
            if own.ndim == 3:  # sparse, as (taps, in, out)
                own = own.unflatten(0, (3, 3, 3) if len(own) == 27 else (3, 1, 1))
                own = own.movedim(4, 0) if outputs_first else own
            elif own.ndim == 5:  # their volume is (x, y, z), and ours (z, y, x)
                own = own.transpose(2, 4)
            for pattern, replacement in _NAMES:
                name = re.sub(pattern, replacement, name)
            yield name, tuple(own.shape), own


def _sparse_layer(stage: int, layer: int) -> str:
    return f"middle_encoder.encoder_layers.encoder_layer{stage + 1}.{layer}"
