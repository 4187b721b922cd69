"""CompilE dropped into training loops that know nothing of it: PyG's own, and plain cross-entropy with N3."""

from statistics import mean

import torch
import torch.nn.functional as F
from common import graph, options, remembered, show
from torch_geometric.nn import kge

from torch_kgcr import TripleIndex, evaluate_links
from torch_kgcr.graph import triples_of
from torch_kgcr.nn import N3, CompilE, ComplEx

GRAPHS = ["umls", "kinships", "umls-rnnlogic", "kinship-rnnlogic"]
LOOPS = ["cross-entropy", "ComplEx", "DistMult"]
args = options(__doc__, graphs=GRAPHS, loops=LOOPS, weights=["none", "default", "0.5", "1.0"], seeds=3)


def setup(kg, loop):
    """A model, its loss and optimiser, the facts, the batch size and the epochs."""
    if loop == "cross-entropy":  # Embeddings start at 0.001.
        model = ComplEx(kg.num_nodes, kg.num_relations, 100).to(args.device)

        def loss(head, rel, tail):
            return F.cross_entropy(model.score_tails(head, rel), tail) + N3(0.01)(model, head, rel, tail)

        return model, loss, torch.optim.Adagrad(model.parameters(), lr=0.1), TripleIndex(kg.train).triples(), 256, 24
    # The optimisers of PyG's example, kge_fb15k_237.py, at rates that converge on graphs this small.
    model = getattr(kge, loop)(kg.num_nodes, kg.num_relations, hidden_channels=50).to(args.device)
    kind, rate = (torch.optim.Adagrad, 0.1) if loop == "ComplEx" else (torch.optim.Adam, 0.01)
    return model, model.loss, kind(model.parameters(), lr=rate, weight_decay=1e-6), triples_of(kg.train), 1000, 60


def run(kg, loop, weight, seed):
    """The validation and test MRR at the best of six evenly spaced epochs, by validation."""
    torch.manual_seed(seed)
    model, loss, optimizer, facts, batch_size, epochs = setup(kg, loop)
    regularizer = None if weight == "none" else CompilE(kg.train, None if weight == "default" else float(weight))
    best = (0, 0)
    for epoch in range(1, epochs + 1):
        for batch in facts[:, torch.randperm(facts.shape[1])].split(batch_size, dim=1):
            optimizer.zero_grad()
            (loss(*batch) + (regularizer(model, *batch) if regularizer else 0)).backward()
            optimizer.step()
        if epoch % (epochs // 6) == 0:
            best = max(best, (evaluate_links(model, kg, "val")["mrr"], evaluate_links(model, kg)["mrr"]))
    return best


rows = []
for loop in args.loops:
    for name in args.graphs:
        kg, row = graph(args, name), {"loop": loop, "graph": name}
        for weight in args.weights:
            runs = remembered(
                f"drop-in-{loop}-{name}-{weight}",
                lambda setting=(kg, loop, weight): [run(*setting, seed) for seed in range(args.seeds)],
            )
            row |= {f"{weight}, {split}": mean(found[i] for found in runs) for i, split in enumerate(("val", "test"))}
        rows.append(row)
        print(row, flush=True)
show(f"Filtered MRR by CompilE's weight, mean of {args.seeds} seeds", rows)
