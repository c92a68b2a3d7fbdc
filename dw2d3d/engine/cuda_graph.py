"""Recording a step's kernels once, so that the host launches them all with one call."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
        with torch.cuda.stream(stream), _refusing_to_wait():
            run(self.batch)  # libraries set themselves up on a stream's first use
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        spare_state = generator.clone_state()
        # "thread_local" lets the loader's thread go on pinning memory.
        recording = torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local")
        try:
            with torch.cuda.stream(stream), recording:
                self.report = run(self.batch)
        except RuntimeError:  # which can leave the generator recording, and so unusable
            generator.graphsafe_set_state(spare_state)
            raise

    def __call__(self, batch: Any) -> Report:
        for fixed, tensor in zip(tensors_of(self.batch), tensors_of(batch)):
            fixed.copy_(tensor, non_blocking=True)
        self.graph.replay()
        return self.report._replace(values=self.report.values.clone())


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """A wait for the device cannot be recorded, and a broken recording can spoil later steps."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that this mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
