"""The time of one row of ULTRA, against that of the seven dense matmuls in it."""

import torch
from common import graph, options, show, timed

import torch_kgcr as kgcr

args = options(__doc__, graphs=["fb15k-237", "wn18rr"], rows=32)
model, table = kgcr.load_model(args.data / "weights" / "ultra_4g.pth", args.device), []
torch.set_grad_enabled(False)
for name in args.graphs:
    kg = graph(args, name)
    scorer, order = model.bind(kg.train), torch.randperm(kg.test.num_edges, generator=torch.Generator().manual_seed(0))
    head, rel = kg.test.edge_index[0, order], kg.test.edge_type[order]
    alike = (rel == rel[0]).nonzero()[: args.rows, 0]
    x, weight, out = (
        torch.randn(shape, device=args.device) for shape in ((kg.num_nodes, 128), (128, 64), (kg.num_nodes, 64))
    )
    work = {
        "matmuls": lambda: [torch.mm(x, weight, out=out) for _ in range(7 * args.rows)],  # noqa: B023
        "a row alone": lambda: [scorer.score_tails(head[i, None], rel[i, None]).shape for i in range(args.rows)],  # noqa: B023
        "among rows of its relation": lambda: scorer.score_tails(head[alike], rel[alike]),  # noqa: B023
    }
    table.append({"graph": name} | {key: 1000 * timed(job, repeats=2)[1] / args.rows for key, job in work.items()})
show("Milliseconds a row", table, digits=1)
