"""The 3D detectors learn the same from a batch however much it is padded, even if it is empty."""

import copy

import pytest
import torch
from torch.nn import functional as F

from dw2d3d.config import load_config
from dw2d3d.modeling.build import build_detector, spec_of
from dw2d3d.ops.fixed_shapes import trace
from dw2d3d.structures import Scenes
from dw2d3d.structures.batches import map_tensors

DETECTORS = ["pointpillars", "second", "parta2", "mvxnet", "imvoxelnet", "votenet", "imvotenet"]
SPARSE = ["second", "parta2", "mvxnet"]
SETTINGS = "MODEL.DEVICE cpu MODEL.DW.IOU_THRESHOLD 0.1 MODEL.DW.PARTA2_ROIS True"


class Case:
    """A demo's model and a batch of two frames."""

    def __init__(self, name, data):
        cfg = load_config(f"{name}_dw", SETTINGS.split(), demo=True)
        torch.manual_seed(0)
        self.spec, self.model = spec_of(cfg), build_detector(cfg).train()
        pipeline = self.spec.pipeline(cfg)
        batch = pipeline.training_batches(pipeline.load(data).frames)[range(2)]
        self.batch = self.spec.prepare(self.model, batch)
        if name in SPARSE:
            self.batch = map_tensors(as_float64, self.batch)
            self.model.double()
        self.start = copy.deepcopy(self.model.state_dict())
        if isinstance(batch, Scenes):  # untrained votes stay too far from the objects' centres
            batch.boxes[..., :3] = batch.points[:, : batch.boxes.shape[1]]
        if name == "parta2":
            self._propose_the_ground_truth()

    def _propose_the_ground_truth(self):
        """An untrained first stage would give the second no positive."""
        boxes, labels = self.spec.pipeline.augment(self.batch)[0][2:4]
        boxes = torch.where(labels[..., None] >= 0, boxes + 0.03, torch.nan)
        self.model.head.decode_best = lambda *_: (boxes, torch.eye(3).to(boxes)[labels], None)

    def step(self, batch, capacities=None):
        """The losses, statistics, gradients and buffers after one step; and its demands."""
        self.model.load_state_dict(self.start), self.model.zero_grad(), torch.manual_seed(0)
        (losses, statistics), demands = trace(
            lambda: self.spec.losses(self.model, batch), capacities
        )
        sum(losses.values()).backward()
        gradients = {k: v.grad for k, v in self.model.named_parameters() if v.grad is not None}
        buffers = {k: v.clone() for k, v in self.model.named_buffers()}
        return (losses, statistics, gradients, buffers), demands

    def check_padding(self, batch):
        """The exact step's losses, once a padded step of fixed shapes has agreed with it."""
        (losses, statistics, gradients, buffers), demands = self.step(batch)
        capacities = [int(demand.count * 1.5) + 50 for demand in demands]
        padded, _ = self.step(with_padding(batch), capacities)
        torch.testing.assert_close(padded[:2], (losses, statistics), rtol=1e-4, atol=1e-6)
        torch.testing.assert_close(padded[3], buffers, rtol=1e-4, atol=1e-6)
        # A bias before a batch norm has only rounding for a gradient.
        floor = 1e-6 * max(gradient.norm() for gradient in gradients.values())
        for name, gradient in gradients.items():
            assert (padded[2][name] - gradient).norm() <= 1e-4 * gradient.norm() + floor, name
        return losses


@pytest.fixture(scope="module", params=DETECTORS)
def case(request, streets, rooms):
    data = f"sunrgbd:{rooms}" if "votenet" in request.param else f"kitti:{streets}"
    case = Case(request.param, f"{data}:train")
    with pytest.MonkeyPatch.context() as patch:
        # Masked batch norm rounds differently, which in float32 flips enough ReLUs to hide a leak.
        if request.param in SPARSE:
            patch.setattr(torch.Tensor, "float", torch.Tensor.double)
        yield case


def as_float64(tensor):
    return tensor.double() if tensor.is_floating_point() else tensor


def with_padding(batch, boxes=3, points=500):
    """The padding lies among the real boxes and points, where it would matter if it leaked."""

    def longer(values, count):
        return torch.cat([values, values[:, :count] + 0.05], 1)

    def masked(labels, count):
        return F.pad(labels, (0, count), value=-1)

    if isinstance(batch, Scenes):
        return batch._replace(boxes=longer(batch.boxes, boxes), labels=masked(batch.labels, boxes))
    return batch._replace(
        points=longer(batch.points, points),
        owners=masked(batch.owners, points),
        order=torch.cat([len(batch.order) + torch.arange(points), batch.order]),
        drawn_boxes=torch.cat([batch.drawn_boxes, batch.own_boxes[:, :boxes] + 0.05], 1),
        drawn_labels=masked(batch.drawn_labels, boxes),
        noise=None if batch.noise is None else longer(batch.noise, boxes),
    )


def without_boxes(batch, frames):
    names = ["labels"] if isinstance(batch, Scenes) else ["own_labels", "drawn_labels"]
    batch = copy.deepcopy(batch)
    for name in names:
        getattr(batch, name)[frames] = -1
    return batch


def without_points(batch, frames):
    """Above the range. An indoor scan has no range, and an empty one is loaded as zeros."""
    points = batch.points.clone()
    points[frames] = 0 if isinstance(batch, Scenes) else points[frames] + 1000
    return batch._replace(points=points)


def test_padding_changes_nothing(case):
    assert all(loss > 0 for loss in case.check_padding(case.batch).values())


@pytest.mark.parametrize(
    ("no_boxes", "no_points"),
    [([0], [1]), ([0, 1], []), ([], [0, 1])],
    ids=["one of each", "no box", "no point"],
)
def test_empty_frames_train_in_both_paths(case, no_boxes, no_points):
    losses = case.check_padding(without_points(without_boxes(case.batch, no_boxes), no_points))
    assert sum(losses.values()).isfinite()


@pytest.mark.parametrize("case", ["pointpillars", *SPARSE], indirect=True)
def test_an_overflow_shows_in_the_demands_and_reads_nothing_out_of_bounds(case):
    with torch.no_grad():
        _, demands = trace(lambda: case.spec.losses(case.model, case.batch))
    capacities = [int(demand.count) // 2 + 1 for demand in demands]
    _, demands = case.step(case.batch, capacities)
    assert any(demand.count > capacity for demand, capacity in zip(demands, capacities))
