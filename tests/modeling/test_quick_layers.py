"""Each quicker layer against the plain one that it stands for."""

import copy

import pytest
import torch
from detectron2.layers import Conv2d, get_norm
from torch import nn
from torch.nn import functional as F

from dw2d3d.modeling.backbones.bev_network import BevNetwork
from dw2d3d.modeling.image.layers import use_quick_layers
from dw2d3d.ops.convolution import matmul


def randomised(model):
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if "var" in name else -0.5, 1)
    return model


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("norm", ["FrozenBN", "BN", "GN", ""])
@pytest.mark.parametrize(("kernel", "stride", "padding"), [(1, 1, 0), (1, 2, 1), (3, 2, 1)])
def test_a_convolution_keeps_its_values_and_gradients(training, norm, kernel, stride, padding):
    plain = Conv2d(
        6, 64, kernel, stride, padding, groups=2, norm=get_norm(norm, 64), activation=F.relu
    )
    quick = copy.deepcopy(randomised(plain).train(training))
    use_quick_layers(quick)
    assert type(quick) is not Conv2d and quick.state_dict().keys() == plain.state_dict().keys()
    images = torch.randn(2, 6, 9, 7).to(memory_format=torch.channels_last).requires_grad_()
    results = []
    for layer in (plain, quick):
        output = layer(images)
        gradients = torch.autograd.grad(output.sin().mean(), [images, *layer.parameters()])
        results.append([output, *gradients, *layer.buffers()])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_the_birds_eye_network_folds_its_norms():
    network = BevNetwork(4, widths=(6, 8), depths=(2, 1), strides=(1, 2), up_width=5)
    features = images = torch.randn(2, 4, 8, 6)
    randomised(network).eval()
    expected = []
    for block, upsample in zip(network.blocks, network.upsamplers):
        features = nn.Sequential(*(layer for normed in block for layer in normed))(features)
        expected.append(nn.Sequential(*upsample)(features))
    assert min(part.count_nonzero() for part in expected) > 20
    torch.testing.assert_close(network(images), torch.cat(expected, 1), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("rows", [0, 1, 700])
def test_matmul(rows):
    torch.manual_seed(0)
    a, b = torch.randn(rows, 54), torch.randn(54, 5)
    torch.testing.assert_close(matmul(a, b), a @ b, rtol=1e-4, atol=1e-4)
