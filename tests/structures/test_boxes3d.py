import pytest
import torch
from detectron2.structures import Instances

from dw2d3d.structures import Boxes3D

TENSOR = torch.arange(49.0).reshape(7, 7)


@pytest.mark.parametrize(
    ("index", "rows"),
    [
        (-1, [6]),
        (slice(1, 3), [1, 2]),
        (slice(0), []),
        (torch.tensor([4, 0]), [4, 0]),
        (TENSOR[:, 0] > 30, [5, 6]),
    ],
)
def test_indexing_selects_boxes(index, rows):
    assert Boxes3D(TENSOR)[index].tensor.equal(TENSOR[rows])


def test_is_a_field_of_instances():
    instances = Instances((1, 1), boxes=Boxes3D(TENSOR))
    joined = Instances.cat([instances[5:], instances[0]])
    assert len(joined) == 3
    assert joined.boxes.tensor.equal(TENSOR[[5, 6, 0]])
    assert joined.to("meta").boxes.tensor.is_meta


@pytest.mark.parametrize("shape", [(7,), (3, 6), (1, 7, 7)])
def test_refuses_other_shapes(shape):
    with pytest.raises(ValueError, match=r"shape \(N, 7\)"):
        Boxes3D(torch.zeros(shape))
