"""What PyTorch's profiler shows of some steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.profiler import ProfilerActivity

# A result, or a result's shape, that the host reads from the device.
_READS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount", "_unique"}
_READS |= {"_unique2", "unique_dim", "unique_consecutive"}
# On a GPU each of these is a kernel, whatever its CPU version does within.
_KERNELS = ("dw2d3d::", "aten::_fused_")


class Event(NamedTuple):
    start: int  # in nanoseconds
    end: int
    name: str
    on_gpu: bool


@contextmanager
def profile(device: str) -> Iterator[list[Event]]:
    """The list is filled on leaving, in order of time. "cpu" takes the calls to CUDA as well."""
    events: list[Event] = []
    activities = [ProfilerActivity.CPU] * (device == "cpu")
    activities += [ProfilerActivity.CUDA] * torch.cuda.is_initialized()
    profiler: Any = torch.profiler.profile(activities=activities)
    with profiler, torch.profiler.record_function("steps"):
        yield events
    results = profiler.profiler.kineto_results  # its parsed events would take many seconds
    for event in results.events():
        on_gpu = event.device_type() == torch.autograd.DeviceType.CUDA
        if not (on_gpu and event.is_user_annotation()):
            events.append(Event(event.start_ns(), event.end_ns(), event.name(), on_gpu))
    events.sort()


def busy_share(events: list[Event]) -> float:
    """The share of time, from the first kernel to the last, in which the GPU ran or copied."""
    kernels = [event for event in events if event.on_gpu]
    busy, until = 0, kernels[0].start
    for kernel in kernels:
        busy += max(kernel.end - max(kernel.start, until), 0)
        until = max(until, kernel.end)
    return busy / (until - kernels[0].start)


def slowest_kernels(events: list[Event], steps: int) -> str:
    """Each kernel's milliseconds and calls in a step."""
    times: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    for event in events:
        if event.on_gpu:
            times.update(dict.fromkeys(("all", event.name), event.end - event.start))
            calls.update(("all", event.name))
    return "".join(
        f"{nanoseconds / steps / 1e6:8.3f} ms {calls[name] / steps:7.1f}  {name[:200]}\n"
        for name, nanoseconds in times.most_common()
    )


def host_waits(events: list[Event], device: torch.device) -> list[str]:
    """The calls in which the host waited for a GPU. On a CPU, those in which it would have."""
    (steps,) = (event for event in events if event.name == "steps")
    events = [event for event in events if event.start < steps.end and not event.on_gpu]
    if device.type == "cuda":
        return [event.name for event in events if event.name.endswith("Synchronize")]
    waits, until = [], 0
    for event in events:
        if event.name.startswith(_KERNELS):
            until = max(until, event.end)
        elif event.start >= until and event.name.removeprefix("aten::") in _READS:
            waits.append(event.name)
    return waits
