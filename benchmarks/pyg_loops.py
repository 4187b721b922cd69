"""PyG's own ComplEx and DistMult training loops, with and without CompilE at its defaults."""

from statistics import mean

import torch
from common import graph, options, remembered, show
from torch_geometric.nn import kge

from torch_kgcr import evaluate_links
from torch_kgcr.nn import CompilE

# The optimisers of PyG's example, kge_fb15k_237.py, at rates that converge on graphs this small.
OPTIMIZERS = {
    "ComplEx": lambda parameters: torch.optim.Adagrad(parameters, lr=0.1, weight_decay=1e-6),
    "DistMult": lambda parameters: torch.optim.Adam(parameters, lr=0.01, weight_decay=1e-6),
}

args = options(__doc__, graphs=["umls", "kinships", "umls-rnnlogic", "kinship-rnnlogic"], seeds=3, epochs=60)


def run(kg, name, regularizer, seed):
    """The validation and test MRR of the best epoch by validation."""
    torch.manual_seed(seed)
    model = getattr(kge, name)(kg.num_nodes, kg.num_relations, hidden_channels=50).to(args.device)
    optimizer, best = OPTIMIZERS[name](model.parameters()), (0, 0)
    triples = torch.stack([kg.train.edge_index[0], kg.train.edge_type, kg.train.edge_index[1]])
    for epoch in range(1, args.epochs + 1):
        for batch in triples[:, torch.randperm(triples.shape[1])].split(1000, dim=1):
            optimizer.zero_grad()
            (model.loss(*batch) + (regularizer(model, *batch) if regularizer else 0)).backward()
            optimizer.step()
        if epoch % 10 == 0:
            best = max(best, (evaluate_links(model, kg, "val")["mrr"], evaluate_links(model, kg)["mrr"]))
    return best


def compare(kg, name):
    pairs = (("plain", None), ("CompilE", CompilE(kg.train)))
    return {
        label: mean(run(kg, name, regularizer, seed)[1] for seed in range(args.seeds)) for label, regularizer in pairs
    }


if __name__ == "__main__":
    rows = [
        {"graph": source, "model": name}
        | remembered(f"pyg-{source}-{name}", lambda source=source, name=name: compare(graph(args, source), name))
        for source in args.graphs
        for name in OPTIMIZERS
    ]
    show(f"Filtered test MRR, mean of {args.seeds} seeds", rows)
