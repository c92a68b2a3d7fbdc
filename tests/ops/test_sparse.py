"""Sparse layers against PyTorch's dense ones."""

import pytest
import torch
from torch.nn import functional as F

from dw2d3d.ops import Sites, sparse, sparse_conv, sparse_max_pool

WINDOWS = [  # kernel, stride, padding
    ((3, 3, 3), (2, 2, 2), (1, 1, 1)),
    ((3, 3, 3), (2, 2, 2), (0, 1, 1)),
    ((3, 1, 1), (2, 1, 1), (0, 0, 0)),
    ((2, 2, 2), (2, 2, 2), (0, 0, 0)),
    ((1, 3, 2), (1, 3, 1), (0, 1, 1)),
]


@pytest.fixture(params=[0.0, 0.02, 0.3, 1.0], ids="{:.0%} active".format)
def sites(request, monkeypatch):
    monkeypatch.setattr(sparse, "_CPU_BLOCK", 4000)  # several blocks, and a short last one
    torch.manual_seed(0)
    active = torch.rand(2, 7, 8, 9) < request.param
    return Sites.of(active.nonzero(as_tuple=True), active.shape)[0]


def random(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def dense(sites, features, empty=0.0):
    volume = features.new_full((*sites.shape, features.shape[1]), empty)
    return volume.index_put(sites.places, features).movedim(4, 1)


def at(sites, volume):
    return volume.movedim(1, 4)[sites.places]


def as_dense_kernel(weight, kernel):
    return weight.unflatten(0, kernel).permute(4, 3, 0, 1, 2)


def assert_same_values_and_gradients(ours, expected, *inputs):
    torch.testing.assert_close(ours, expected)
    direction = torch.randn_like(ours)
    gradients = [torch.autograd.grad(output, inputs, direction) for output in (ours, expected)]
    torch.testing.assert_close(*gradients)


def test_submanifold_convolution(sites):
    features, weight = random(len(sites), 4), random(27, 4, 5)
    expected = F.conv3d(dense(sites, features), as_dense_kernel(weight, (3, 3, 3)), padding=1)
    ours = sparse_conv(features, weight, sites.neighbours)
    assert_same_values_and_gradients(ours, at(sites, expected), features, weight)


@pytest.mark.parametrize("window", WINDOWS)
def test_strided_convolution_activates_every_window_that_holds_an_input(sites, window):
    coarse, neighbours = sites.downsample(*window)
    features, weight = random(len(sites), 4), random(neighbours.inputs.shape[1], 4, 5)
    kernel = as_dense_kernel(weight, window[0])
    expected = F.conv3d(dense(sites, features), kernel, None, *window[1:])
    assert coarse.shape == expected[:, 0].shape
    assert coarse.keys.equal(expected[:, 0].flatten().nonzero()[:, 0])
    ours = sparse_conv(features, weight, neighbours)
    assert_same_values_and_gradients(ours, at(coarse, expected), features, weight)


@pytest.mark.parametrize("window", WINDOWS)
def test_inverse_convolution_is_a_transposed_one_on_the_original_sites(sites, window):
    coarse, neighbours = sites.downsample(*window)
    features, weight = random(len(coarse), 4), random(neighbours.inputs.shape[1], 4, 5)
    kernel = as_dense_kernel(weight, window[0]).transpose(0, 1)
    spare = [stride - 1 for stride in window[1]]
    expected = F.conv_transpose3d(dense(coarse, features), kernel, None, *window[1:], spare)
    ours = sparse_conv(features, weight, neighbours.inverse())
    assert_same_values_and_gradients(ours, at(sites, expected), features, weight)


@pytest.mark.parametrize("window", WINDOWS)
def test_max_pooling_ignores_inactive_cells(sites, window):
    coarse, neighbours = sites.downsample(*window)
    features = random(len(sites), 4)
    expected = F.max_pool3d(dense(sites, features, -torch.inf), *window)
    ours = sparse_max_pool(features, neighbours)
    assert_same_values_and_gradients(ours, at(coarse, expected), features)


def test_the_view_from_above_stacks_heights_within_each_channel(sites):
    features = random(len(sites), 3)
    assert sites.from_above(features).equal(dense(sites, features).flatten(1, 2))


def test_bf16_features_give_float32_weights_their_gradient(sites):
    features, weight = torch.randn(len(sites), 8), torch.randn(27, 8, 8, requires_grad=True)
    outputs = [sparse_conv(x, weight, sites.neighbours) for x in (features, features.bfloat16())]
    assert outputs[1].dtype == torch.bfloat16
    exact, rounded = (torch.autograd.grad(x.float().square().sum(), weight)[0] for x in outputs)
    assert (exact - rounded).norm() <= 0.01 * exact.norm()


def test_a_second_derivative_is_refused(sites):
    features, weight = random(len(sites), 2), random(27, 2, 3)
    loss = sparse_conv(features, weight, sites.neighbours).square().sum()
    (gradient,) = torch.autograd.grad(loss, features, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        gradient.sum().backward()
