import pytest
import torch
from detectron2.layers import Conv2d
from torch import nn

from dw2d3d.modeling.image.layers import use_quick_layers


@pytest.mark.parametrize("kind", [nn.Conv2d, Conv2d])
@pytest.mark.parametrize("width", [1, 2])
def test_bf16_gradients_are_right_on_a_narrow_map(kind, width):
    torch.manual_seed(0)
    layer, images = kind(64, 64, 3, 2, 1), torch.randn(2, 64, 8, width)
    (expected,) = torch.autograd.grad(layer(images).square().sum(), layer.weight)
    use_quick_layers(layer)
    for _ in range(5):  # the fault reads whatever memory holds
        with torch.autocast("cpu", torch.bfloat16):
            loss = layer(images).float().square().sum()
        (found,) = torch.autograd.grad(loss, layer.weight)
        assert (found - expected).norm() < 0.02 * expected.norm()


def test_a_narrow_map_is_convolved_in_float32():
    """The fault itself shows only on a CPU with bf16 instructions."""
    layer = nn.Conv2d(1, 1, 3, 2, 1)
    use_quick_layers(layer)
    with torch.autocast("cpu", torch.bfloat16):
        total = layer(torch.full((1, 1, 1, 1), 1.001)).sum()  # which bf16 would round to 1
    assert torch.autograd.grad(total, layer.weight)[0].sum().item() == pytest.approx(1.001)
