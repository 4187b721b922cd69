"""PyG's own KGE training loop, before and after the two lines that add CompilE."""

import argparse

import torch
from torch_geometric.nn import ComplEx

from torch_kgcr import evaluate_links, read_graph
from torch_kgcr.nn import CompilE

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=100)
epochs = parser.parse_args().epochs
kg = read_graph("umls")

for use_compile in (False, True):
    torch.manual_seed(0)
    model = ComplEx(kg.num_nodes, kg.num_relations, hidden_channels=50)
    loader = model.loader(
        kg.train.edge_index[0], kg.train.edge_type, kg.train.edge_index[1], batch_size=1000, shuffle=True
    )
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1, weight_decay=1e-6)
    regularizer = CompilE(kg.train)  # The first line.

    for _ in range(epochs):
        for head_index, rel_type, tail_index in loader:
            optimizer.zero_grad()
            loss = model.loss(head_index, rel_type, tail_index)
            if use_compile:
                loss = loss + regularizer(model, head_index, rel_type, tail_index)  # The second.
            loss.backward()
            optimizer.step()

    print(f"{'with' if use_compile else 'without'} CompilE: test MRR {evaluate_links(model, kg)['mrr']:.3f}")
