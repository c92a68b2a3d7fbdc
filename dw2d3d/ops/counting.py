import torch
from torch import Tensor
from torch.nn import functional as F

_BLOCK = 512


def running_count(mask: Tensor) -> Tensor:
    """`mask.cumsum(1)` of a (B, N) mask, as two short sums.

    PyTorch 2.11's compiler splits one long sum across a GPU, and fails if a gather feeds it.
    """
    length = mask.shape[1]
    blocks = F.pad(mask.to(torch.int64), (0, -length % _BLOCK)).unflatten(1, (-1, _BLOCK))
    within = blocks.cumsum(2)
    totals = within[..., -1:]
    return (within + totals.cumsum(1) - totals).flatten(1)[:, :length].contiguous()
