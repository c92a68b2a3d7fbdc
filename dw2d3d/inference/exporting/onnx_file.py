"""From a checkpoint to a checked ONNX file."""

from __future__ import annotations

import io
import json
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from dw2d3d.data.io.atomic import replacing
from dw2d3d.errors import UserError
from dw2d3d.inference.exporting.checking import RESULTS, check_graph
from dw2d3d.inference.exporting.operators import OPSET, TRANSLATIONS
from dw2d3d.inference.trained import load_trained
from dw2d3d.modeling.build import spec_of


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
        custom_translation_table=TRANSLATIONS,
        verbose=False,
    )
    assert program is not None
    exported = program.model_proto
    # The exporter's notes hold stack traces, with this machine's paths.
    for part in (exported.graph, *exported.graph.node, *exported.graph.value_info):
        del part.metadata_props[:]
    return exported
