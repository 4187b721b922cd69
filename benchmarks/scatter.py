"""torch's scatter against torch-scatter's, on the reductions that our hot paths make. It needs torch-scatter."""

import torch
import torch_scatter
from common import options, show, timed

args = options(__doc__, needs_data=False)
torch.manual_seed(0)
with torch.device(args.device):
    slot = torch.randint(10**6, (10**7,))
    CASES = {
        "least label, in an audit": (torch.randint(9, slot.shape), slot, "min"),
        "best confidence, in a shortlist": (torch.rand(slot.shape), slot, "max"),
        "best row, with its gradient": (torch.rand(2048, 14541).requires_grad_(), torch.arange(2048) // 64, "max"),
    }


def by_torch(values, index, how, size):
    index = index.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
    return values.new_full((size, *values.shape[1:]), 9 if how == "min" else 0).scatter_reduce(
        0, index, values, f"a{how}"
    )


def by_torch_scatter(values, index, how, size):
    return torch_scatter.scatter(values, index, 0, dim_size=size, reduce=how)


def milliseconds(function, values, index, how):
    size = int(index.max()) + 1

    def work():
        out = function(values, index, how, size)
        return torch.autograd.grad(out.sum(), values) if values.requires_grad else out

    return 1000 * timed(work, repeats=5)[1]


for name, case in CASES.items():
    show(
        name, [{"torch, ms": milliseconds(by_torch, *case), "torch-scatter, ms": milliseconds(by_torch_scatter, *case)}]
    )
