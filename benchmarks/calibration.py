"""A reliability plot on the test links of FB15k-237: the fusion's probabilities beside its embedding's softmax.

It takes the model that ``fusion.py --graphs fb15k-237 --variants default`` leaves.
"""

import torch
from common import OUT, graph, options, show

import torch_kgcr as kgcr
from torch_kgcr.report.style import COLORS, GREY, new_figure

args = options(__doc__, rows=15_000)
model = kgcr.load_model(OUT / "fusion-fb15k-237-default-0.safetensors", args.device)
kg = model.record.align(graph(args, "fb15k-237"))
fusion, val, test = model.bind(kg.train), kgcr.TripleIndex(kg.val), kgcr.TripleIndex(kg.test)
share = 9 * kg.test.num_edges / kg.train.num_edges  # The test links are this share of "one link in ten".

# Rows as a beam meets them: the heads that have the relation at all, whether or not they have a test link.
keys = kgcr.TripleIndex(kg.full).keys
head, rel = test.split_key(keys[torch.randperm(len(keys), generator=torch.Generator().manual_seed(0))[: args.rows]])
edges = torch.logspace(-4, 0, 9, device=args.device)[:-1]
totals = {
    name: torch.zeros(3, len(edges) + 1, dtype=torch.float64, device=args.device) for name in ("fusion", "softmax")
}
with torch.no_grad():
    for rows in rel.argsort().split(256):
        softmax = model.model.score_tails(head[rows], rel[rows]).softmax(1)
        softmax[fusion.observed.lookup(head[rows], rel[rows])] = 0
        true = torch.zeros_like(softmax).index_put_(test.lookup(head[rows], rel[rows]), softmax.new_ones(()))
        odds = share * fusion.logits(head[rows], rel[rows], rerank=True).exp()
        for name, p in (("fusion", odds / (1 + odds)), ("softmax", softmax)):
            p[val.lookup(head[rows], rel[rows])] = 0  # They are neither test links nor false.
            p, hit = p[p > edges[0]], true[p > edges[0]]
            totals[name].index_add_(1, torch.bucketize(p, edges), torch.stack([torch.ones_like(p), p, hit]).double())

figure, (ax,) = new_figure(4.8, 4.2)
ax.plot([1e-4, 1], [1e-4, 1], "--", color=GREY, label="perfect")
table = []
for color, (name, total) in zip(COLORS, totals.items(), strict=False):
    count, predicted, hits = total[:, total[0] >= 30].cpu()
    ax.loglog(predicted / count, hits / count, "o-", color=color, label=name)
    table += [
        {"method": name, "links": int(n), "predicted": float(p / n), "true": float(h / n)}
        for n, p, h in zip(count, predicted, hits, strict=True)
    ]
ax.set(xlabel="predicted probability", ylabel="share that are test links", title="Unobserved links of FB15k-237")
ax.legend(frameon=False)
figure.savefig(OUT / "reliability.png", dpi=110)
show("Reliability", table, digits=5)
