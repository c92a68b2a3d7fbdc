"""Speed and accuracy of the exact IoU against whichever of PyTorch3D and Detectron2 is installed.

Run from the repository's root: python -m benchmarks.iou
"""

from __future__ import annotations

import math
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor

from dw2d3d import ops

SIZES = (100, 5000)
CAR, PEDESTRIAN = (3.9, 1.6, 1.56), (0.8, 0.6, 1.73)
BOXES_PER_OBJECT = 20
ACCURACY_PAIRS = 3000

Race = tuple[str, Callable[[], object], Callable[[], object]]  # the task, ours, the peer's


def objects(count: int, size: Sequence[float] = CAR) -> Tensor:
    """(count, 7) boxes of about that size, strewn over KITTI's range."""
    low = torch.tensor([0, -40, -1.5, *(0.8 * side for side in size), -math.pi])
    high = torch.tensor([70, 40, -0.5, *(1.2 * side for side in size), math.pi])
    return low + (high - low) * torch.rand(count, 7)


def predictions(targets: Tensor, noise: float = 0.1) -> Tensor:
    """Gaussian errors: `noise` times the size on centre and size, and `noise` radians on yaw."""
    errors = noise * torch.randn_like(targets)
    errors[:, :6] *= targets[:, 3:6].repeat(1, 2)
    errors[:, 0], errors[:, 1] = ops.rotate(errors[:, 0], errors[:, 1], targets[:, 6])
    return targets + errors


def detections(count: int) -> tuple[Tensor, Tensor]:
    """(count, 7) predictions and their targets, many to an object as a dense head gives them."""
    targets = objects(count // BOXES_PER_OBJECT).repeat_interleave(BOXES_PER_OBJECT, 0)
    return predictions(targets), targets


def pytorch3d_races(count: int) -> Iterator[Race]:
    paired = partial(ops.paired_iou_3d, *detections(count))
    yield "paired 3D IoU", paired, partial(paired, backend="pytorch3d")


def detectron2_races(count: int) -> Iterator[Race]:
    from detectron2.layers import nms_rotated
    from detectron2.layers.rotated_boxes import pairwise_iou_rotated

    boxes, scores = detections(count)[0], torch.rand(count)
    rotated = torch.cat([boxes[:, [0, 1, 3, 4]], -boxes[:, 6:].rad2deg()], 1)
    yield (
        "pairwise BEV IoU",
        partial(ops.pairwise_iou_bev, boxes, boxes),
        partial(pairwise_iou_rotated, rotated, rotated),
    )
    for threshold in (0.01, 0.7):
        yield (
            f"rotated NMS at {threshold}",
            partial(ops.rotated_nms, boxes, scores, threshold),
            partial(nms_rotated, rotated, scores, threshold),
        )


def milliseconds(call: Callable[[], object]) -> float:
    """The best of 20 calls, or of as many as start within 10 s: the least disturbed one."""
    times: list[float] = []
    while len(times) < 20 and sum(times) < 10:
        times.append(timeit.timeit(call, number=1))
    return 1000 * min(times)


def print_speed(peer: str, races: Callable[[int], Iterator[Race]]) -> None:
    print_header("Task", "Boxes", "Exact, ms", f"{peer}, ms", f"{peer} / exact")
    for count in SIZES:
        torch.manual_seed(0)
        for task, *calls in races(count):
            ours, theirs = map(milliseconds, calls)
            print_row(task, f"{count:,}", f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}")


def print_pytorch3d_errors() -> None:
    print_header("Pairs", "Mean IoU", "IoU by", "Off by over 0.01", "Worst error", "Verdict flips")
    for name, size, noise, threshold in [
        ("cars", CAR, 0.1, 0.7),
        ("cars", CAR, 0.03, 0.7),
        ("pedestrians", PEDESTRIAN, 0.03, 0.5),
    ]:
        torch.manual_seed(0)
        targets = objects(ACCURACY_PAIRS, size)
        boxes = predictions(targets, noise)
        truth = ops.paired_iou_3d(boxes.double(), targets.double())
        for backend in ("pytorch3d", "exact"):
            ious = ops.paired_iou_3d(boxes, targets, backend)
            errors = (ious - truth).abs()
            off = (errors > 0.01).float().mean()
            flips = ((ious >= threshold) != (truth >= threshold)).float().mean()
            cells = f"{off:.1%}", f"{errors.max():.2g}", f"{flips:.1%}"
            print_row(name, f"{truth.mean():.2f}", backend, *cells)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells: str) -> None:
    print("|", " | ".join(f"{cell:19}" for cell in cells), "|", flush=True)


def main() -> None:
    if not (find_spec("pytorch3d") or find_spec("detectron2")):
        raise SystemExit("Nothing to compare with: install PyTorch3D or Detectron2.")
    torch.set_num_threads(1)
    print(f"PyTorch {torch.__version__}, float32, one CPU thread")
    if find_spec("detectron2"):
        print_speed("Detectron2", detectron2_races)
    if find_spec("pytorch3d"):
        print_speed("PyTorch3D", pytorch3d_races)
        print_pytorch3d_errors()


if __name__ == "__main__":
    main()
