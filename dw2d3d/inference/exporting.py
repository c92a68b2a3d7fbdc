"""From a checkpoint to an ONNX file, which is checked in onnxruntime against PyTorch.

Made-up frames give a trained model nothing to detect, and an untrained one only ties. So they check
the network's outputs, and random outputs in their place check what makes detections of them.
"""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnxscript import opset18
from torch.utils._pytree import tree_map

from dw2d3d.data.io.atomic import replacing
from dw2d3d.errors import UserError
from dw2d3d.inference.predictor import load_trained
from dw2d3d.modeling.build import spec_of

RESULTS = ["boxes", "scores", "labels"]

_TOLERANCE = 1e-3  # of the largest value; float32's rounding stays well below it
OPSET = 18

op: Any = opset18  # its annotations leave out the constants that it takes


def export_onnx(
    checkpoint: str | Path, output: Path, overrides: Sequence[str] = (), *, overwrite: bool = False
) -> float:
    """Write the file if onnxruntime agrees with PyTorch. Returns their largest relative gap."""
    if output.suffix.lower() != ".onnx":
        raise UserError(f"the output's name must end in .onnx, which {output} does not")
    if output.exists() and not overwrite:
        raise UserError(f"{output} exists. Add --overwrite to replace it.")
    (cfg, *_), model = load_trained(checkpoint, [*overrides, "MODEL.DEVICE", "cpu"])
    detector = cfg.MODEL.META_ARCHITECTURE.removeprefix("DW")
    if not (build_graph := spec_of(cfg).onnx_graph):
        raise UserError(
            f"{checkpoint} is a {detector}, and only PointPillars and FCOS are exported"
        )
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise UserError(f"{checkpoint} has weights that are not finite")
    graph: Any = build_graph(cfg, model).eval().requires_grad_(False)
    traced, *others = graph.samples(np.random.default_rng(0))
    with redirect_stdout(io.StringIO()):  # the optimiser counts its rewrites aloud
        exported = _trace(graph, traced)
    gap = check_graph(exported, graph, others)

    del exported.graph.output[len(RESULTS) :]
    for result in exported.graph.output:
        result.type.tensor_type.shape.dim[0].dim_param = "detections"
    described = {
        "detector": detector,
        "classes": json.dumps(list(cfg.DATASETS.CLASSES)),
        "preprocessing": json.dumps(graph.preprocessing()),
        "box_format": graph.box_format,
    }
    onnx.helper.set_model_props(exported, described)
    onnx.checker.check_model(exported)
    output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(output) as file:
        file.write(exported.SerializeToString())
    return gap


def _trace(graph: Any, frame: np.ndarray) -> onnx.ModelProto:
    program = torch.onnx.export(
        graph,
        (torch.tensor(frame),),
        input_names=[graph.input_name],
        output_names=RESULTS,
        opset_version=OPSET,
        dynamo=True,
        dynamic_shapes=[dict(enumerate(graph.free_axes))],
        custom_translation_table=_TRANSLATIONS,
        verbose=False,
    )
    assert program is not None
    exported = program.model_proto
    # The exporter's notes hold stack traces, with this machine's paths.
    for part in (exported.graph, *exported.graph.node, *exported.graph.value_info):
        del part.metadata_props[:]
    return exported


def check_graph(exported: onnx.ModelProto, graph: Any, frames: Sequence[np.ndarray]) -> float:
    """Return the largest relative difference. `exported` has the head's outputs after RESULTS."""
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
    """Return the head's outputs, random ones of their shapes, and the RESULTS that those give."""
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
    """Sort detections by position, since rounding may swap two nearly equal scores."""
    order = np.lexsort([boxes.sum(1), labels])
    return [boxes[order], scores[order], labels[order]]


def _difference(found: np.ndarray, expected: np.ndarray) -> float:
    if found.shape != expected.shape:
        return np.inf
    return np.abs(found - expected).max(initial=0) / np.abs(expected).max(initial=1)


def _stable_sort(self: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    """Sort with TopK, which is stable: of equal values, it takes the earlier first."""
    count = op.Gather(op.Shape(self), [dim])
    return op.TopK(self, count, axis=dim, largest=descending, sorted=True)


def _search_itself(sorted_sequence: Any, self: Any) -> Any:
    """`searchsorted` of one (1, N) row for its own values: where each one's run starts."""
    _, starts, runs, _ = op.Unique(op.Cast(sorted_sequence, to=7))  # to int64
    return op.Reshape(op.Gather(starts, runs), op.Shape(self))


def _add_rows(self: Any, dim: int, index: Any, source: Any) -> Any:
    """The exporter would use ScatterND, whose threads race on a repeated index in onnxruntime."""
    index = op.Expand(op.Reshape(index, [-1] + [1] * (len(source.shape) - 1)), op.Shape(source))
    return op.ScatterElements(self, index, source, axis=dim, reduction="add")


def _remainder(self: Any, other: Any) -> Any:
    """Take integers' remainder. onnxscript 0.7 refuses a divisor that depends on the input."""
    return op.Mod(self, op.CastLike(other, self))


def _hypot(self: Any, other: Any) -> Any:
    return op.Sqrt(op.Add(op.Mul(self, self), op.Mul(other, other)))


# The operators that PyTorch's exporter lacks. Their parameters must be named as in its schemas.
_TRANSLATIONS: dict[Callable, Any] = {
    torch.ops.aten.sort.stable: _stable_sort,
    torch.ops.aten.searchsorted.Tensor: _search_itself,
    torch.ops.aten.index_add.default: _add_rows,
    torch.ops.aten.remainder.Scalar: _remainder,
    torch.ops.aten.hypot.default: _hypot,
}
