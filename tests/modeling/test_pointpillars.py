import copy
from collections import defaultdict

import pytest
import torch

from dw2d3d.config import load_config
from dw2d3d.modeling.backbones.pillar_encoder import PillarEncoder
from dw2d3d.modeling.build import build_detector, spec_of
from dw2d3d.ops import VoxelGrid, voxelize
from dw2d3d.ops.fixed_shapes import trace

GRID = VoxelGrid((60, -2, -3), (63, 2, 1), (0.5, 0.5, 4))


def slow_encode(encoder, points, mask):
    """Pillar by pillar, through the real linear and batch-norm layers."""
    pillars = defaultdict(list)
    for frame, index in mask.nonzero().tolist():
        x, y = points[frame, index, :2].tolist()
        pillars[frame, int((y + 2) / 0.5), int((x - 60) / 0.5)].append(points[frame, index])
    described = []
    for (_, row, column), members in pillars.items():
        members = torch.stack(members[:5])
        xyz, centre = members[:, :3], torch.tensor([60.25 + column / 2, -1.75 + row / 2, -1])
        described.append(torch.cat([members, xyz - xyz.mean(0), xyz - centre], 1))
    features = encoder.norm(encoder.linear(torch.cat(described))).relu()
    canvas = torch.zeros(len(points), 16, 8, 6)
    for (frame, row, column), own in zip(pillars, features.split([len(d) for d in described])):
        canvas[frame, :, row, column] = own.amax(0)
    return canvas


@pytest.mark.parametrize("training", [True, False])
def test_the_pillar_encoder_equals_its_layers_run_on_the_real_points(training):
    torch.manual_seed(0)
    points = torch.rand(2, 200, 4) * torch.tensor([3, 4, 4, 1]) + torch.tensor([60, -2, -3, 0])
    mask = torch.rand(2, 200) < 0.7
    points[~mask] += 0.5 * torch.randn(4)  # padding may hold anything
    encoder = PillarEncoder(GRID, 16).train(training)
    for values in (encoder.norm.weight, encoder.norm.bias, encoder.norm.running_mean):
        values.data.normal_()
    twin = copy.deepcopy(encoder)
    canvas, expected = (
        encoder(voxelize(points, mask, GRID, 5, 100)),
        slow_encode(twin, points, mask),
    )
    torch.testing.assert_close(canvas, expected, rtol=1e-3, atol=2e-4)
    direction = torch.randn_like(expected)
    ((canvas + expected) * direction).sum().backward()
    for ours, theirs in zip(encoder.parameters(), twin.parameters()):
        assert (ours.grad - theirs.grad).norm() < 1e-3 * theirs.grad.norm()
    torch.testing.assert_close(encoder.norm.running_mean, twin.norm.running_mean)
    torch.testing.assert_close(encoder.norm.running_var, twin.norm.running_var)


def test_the_recipe_has_the_reference_layers():
    model = build_detector(load_config("pointpillars_dw", ["MODEL.DEVICE", "cpu"]))
    expected = 10 * 64 + 2 * 64 + (384 + 1) * 6 * (3 + 7 + 2)
    for before, width, depth, up in [(64, 64, 4, 1), (64, 128, 6, 2), (128, 256, 6, 4)]:
        expected += 9 * before * width + 9 * width * width * (depth - 1) + 2 * width * depth
        expected += up * up * width * 128 + 2 * 128
    assert sum(parameter.numel() for parameter in model.parameters()) == expected == 4_834_888
    assert model.head.anchors.count == 321_408
    assert model.encoder.norm.momentum == 0.01
    first_car, last = model.head.anchors(torch.tensor([0, 321_407]))
    torch.testing.assert_close(first_car, torch.tensor([0.16, -39.52, -1, 3.9, 1.6, 1.56, 0]))
    torch.testing.assert_close(last, torch.tensor([68.96, 39.52, 0.265, 1.76, 0.6, 1.73, 1.57]))


def test_the_training_step_is_one_graph_of_fixed_shapes(streets):
    cfg = load_config("pointpillars_dw", ["MODEL.DEVICE", "cpu"], demo=True)
    spec, model = spec_of(cfg), build_detector(cfg)
    pipeline = spec.pipeline(cfg)
    batches = pipeline.training_batches(pipeline.load(f"kitti:{streets}:train").frames)
    graphs = []

    def capture(graph, _):
        graphs.append(graph)
        return graph

    @torch.compile(backend=capture, fullgraph=True, dynamic=False)
    def traced(draws):
        return trace(lambda: spec.losses(model, draws), capacities=[1024])[0]

    for step in range(3):
        draws = batches[range(2 * step, 2 * step + 2)]
        torch.testing.assert_close(traced(draws), spec.losses(model, draws))
    assert len(graphs) == 1
    assert ".item(" not in graphs[0].code and "nonzero(" not in graphs[0].code


def test_detections_do_not_depend_on_the_rest_of_the_batch():
    overrides = ["MODEL.DEVICE", "cpu", "MODEL.ANCHOR_HEAD.SCORE_THRESH_TEST", "0"]
    torch.manual_seed(0)
    model = build_detector(load_config("pointpillars", overrides, demo=True)).eval()
    clouds = [
        {"points": torch.rand(count, 4) * torch.tensor([30, 15, -2, 1])} for count in (50, 900)
    ]
    empty = {"points": torch.zeros(0, 4)}
    with torch.no_grad():
        together = model([*clouds, empty])
        for cloud, output in zip([*clouds, empty], together):
            alone = model([cloud])[0]["instances"]
            assert len(alone) > 0
            torch.testing.assert_close(alone.scores[:3], output["instances"].scores[:3])
