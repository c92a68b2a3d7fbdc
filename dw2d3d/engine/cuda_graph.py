"""Recording a step's kernels once, so that the host launches them all with one call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from dw2d3d.engine.step import Report
from dw2d3d.structures.batches import map_tensors, tensors_of


class CudaGraph:
    """Replays `run` on batches of one shape. Making it runs the given batch once for real."""

    def __init__(self, run: Callable[[Any], Report], batch: Any) -> None:
        self.batch, self.graph = map_tensors(torch.clone, batch), torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # libraries set themselves up on a stream's first use
            run(self.batch)
        # "thread_local" lets the loader's thread go on pinning memory.
        with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
            self.report = run(self.batch)

    def __call__(self, batch: Any) -> Report:
        for fixed, tensor in zip(tensors_of(self.batch), tensors_of(batch)):
            fixed.copy_(tensor, non_blocking=True)
        self.graph.replay()
        return self.report._replace(values=self.report.values.clone())
