"""PyG's own KGE training loop, before and after the two lines that add CompilE, over several seeds."""

import argparse
from statistics import mean

import torch
from torch_geometric.nn import ComplEx

from torch_kgcr import evaluate_links, read_graph
from torch_kgcr.nn import CompilE

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--graph", default="kinships")
parser.add_argument("--epochs", type=int, default=60)
parser.add_argument("--seeds", type=int, default=3)
args = parser.parse_args()
kg = read_graph(args.graph)


def test_mrr(seed, use_compile):
    torch.manual_seed(seed)
    model = ComplEx(kg.num_nodes, kg.num_relations, hidden_channels=50)
    loader = model.loader(
        kg.train.edge_index[0], kg.train.edge_type, kg.train.edge_index[1], batch_size=1000, shuffle=True
    )
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1, weight_decay=1e-6)
    regularizer = CompilE(kg.train)  # The first line.

    for _ in range(args.epochs):
        for head_index, rel_type, tail_index in loader:
            optimizer.zero_grad()
            loss = model.loss(head_index, rel_type, tail_index)
            if use_compile:
                loss = loss + regularizer(model, head_index, rel_type, tail_index)  # The second.
            loss.backward()
            optimizer.step()
    return evaluate_links(model, kg)["mrr"]


for name, use_compile in (("without", False), ("with", True)):
    scores = [test_mrr(seed, use_compile) for seed in range(args.seeds)]
    print(f"{name} CompilE: test MRR {mean(scores):.3f}, by seed {', '.join(f'{score:.3f}' for score in scores)}")
