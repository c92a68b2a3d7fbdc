import pytest
import torch

from dw2d3d.ops.fixed_shapes import running_count


@pytest.mark.parametrize("length", [1, 511, 512, 513, 5000])
def test_equals_cumsum(length):
    mask = torch.rand(3, length, generator=torch.Generator().manual_seed(length)) < 0.4
    assert running_count(mask).equal(mask.cumsum(1))
