"""A model of your own, before and after CompilE. Two sizes and two methods are all that it needs."""

import argparse

import torch
import torch.nn.functional as F

from torch_kgcr import TripleIndex, evaluate_links, read_graph
from torch_kgcr.explain import explain
from torch_kgcr.nn import CompilE


class Gated(torch.nn.Module):
    """A factorisation whose tails pass through a layer. The inverse of relation r is r + num_relations."""

    def __init__(self, num_nodes, num_relations, width=100):
        super().__init__()
        self.num_nodes, self.num_relations = num_nodes, num_relations
        self.nodes = torch.nn.Parameter(0.1 * torch.randn(num_nodes, width))
        self.relations = torch.nn.Parameter(0.1 * torch.randn(2 * num_relations, width))
        self.gate = torch.nn.Sequential(torch.nn.Linear(width, width), torch.nn.Tanh())

    def score_tails(self, head_index, rel_type):
        return (self.nodes[head_index] * self.relations[rel_type]) @ self.gate(self.nodes).T

    def factors(self, head_index, rel_type, tail_index):
        return self.nodes[head_index], self.relations[rel_type], self.gate(self.nodes)[tail_index]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=40)
epochs = parser.parse_args().epochs
kg = read_graph("umls")
facts = TripleIndex(kg.train).triples()  # Each link in both directions.

for name, regularizer in (("without", None), ("with", CompilE(kg.train))):
    torch.manual_seed(0)
    model = Gated(kg.num_nodes, kg.num_relations)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(epochs):
        for head_index, rel_type, tail_index in facts[:, torch.randperm(facts.shape[1])].split(1000, dim=1):
            loss = F.cross_entropy(model.score_tails(head_index, rel_type), tail_index)
            if regularizer is not None:
                loss = loss + regularizer(model, head_index, rel_type, tail_index)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    print(f"{name} CompilE: test MRR {evaluate_links(model, kg)['mrr']:.3f}")

print(explain(model, kg, "virus", "location_of"))
