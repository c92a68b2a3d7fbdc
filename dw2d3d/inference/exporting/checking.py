"""Holding an exported graph, as onnxruntime runs it, to the model in PyTorch.

Made-up frames give a trained model nothing to detect, and an untrained one only ties. So they check
the network's outputs, and random outputs in their place check what makes detections of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch.utils._pytree import tree_map

from dw2d3d.errors import UserError

RESULTS = ["boxes", "scores", "labels"]

_TOLERANCE = 1e-3  # of the largest value; float32's rounding stays well below it


def check_graph(exported: onnx.ModelProto, graph: Any, frames: Sequence[np.ndarray]) -> float:
    """The largest relative difference. `exported` has the head's outputs after the RESULTS."""
    of_head = [output.name for output in exported.graph.output[len(RESULTS) :]]
    second_half = onnx.utils.Extractor(exported).extract_model(
        [graph.input_name, *of_head], RESULTS
    )
    whole, ending = (_session(model) for model in (exported, second_half))
    differences: list[float] = []
    for frame in frames:
        feed, (outputs, drawn, expected) = {graph.input_name: frame}, _in_pytorch(graph, frame)
        differences += map(_difference, whole.run(of_head, feed), outputs)
        found = ending.run(RESULTS, {**feed, **dict(zip(of_head, drawn))})
        differences += map(_difference, _in_order(*found), _in_order(*expected))
    if not (worst := float(np.max(differences))) <= _TOLERANCE:
        raise UserError(
            f"in onnxruntime, the exported model differs from PyTorch's by {worst:.2g} of its "
            "values, so nothing was written"
        )
    return worst


def _session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


@torch.no_grad()
def _in_pytorch(graph: Any, frame: np.ndarray) -> tuple[list[np.ndarray], ...]:
    """The head's outputs, random ones of their shapes, and the RESULTS that those give."""
    outputs, drawn, generator = [], [], torch.Generator().manual_seed(0)

    def swap(output: torch.Tensor) -> torch.Tensor:
        outputs.append(output.numpy())
        drawn.append((torch.randn(output.shape, generator=generator) + 1).numpy())
        return torch.tensor(drawn[-1])

    with graph.model.head.register_forward_hook(lambda *call: tree_map(swap, call[-1])):
        found = graph.model([graph.model_input(frame)])[0]["instances"]
    results = (found.pred_boxes.tensor, found.scores, found.pred_classes)
    return outputs, drawn, [field.numpy() for field in results]


def _in_order(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """By place, since rounding may swap two nearly equal scores."""
    order = np.lexsort([boxes.sum(1), labels])
    return [boxes[order], scores[order], labels[order]]


def _difference(found: np.ndarray, expected: np.ndarray) -> float:
    if found.shape != expected.shape:
        return np.inf
    return np.abs(found - expected).max(initial=0) / np.abs(expected).max(initial=1)
