"""A PyG encoder with a DistMult decoder, in CompilE, link prediction and CQD-Hybrid. The encoder runs once a step."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.nn import RGCNConv

from torch_kgcr import evaluate_links, evaluate_queries, read_graph, sample_queries
from torch_kgcr.nn import CompilE, CQDHybrid


class RGCN(torch.nn.Module):
    """A model that reads the graph has one method: bind takes the links that it may see, and returns a scorer."""

    def __init__(self, num_nodes, num_relations, width=64):
        super().__init__()
        self.num_nodes, self.num_relations = num_nodes, num_relations
        self.nodes = torch.nn.Parameter(0.3 * torch.randn(num_nodes, width))
        self.relations = torch.nn.Parameter(0.3 * torch.randn(2 * num_relations, width))
        self.conv = RGCNConv(width, width, 2 * num_relations, num_bases=8)

    def bind(self, observed):
        edge_index = torch.cat([observed.edge_index, observed.edge_index.flip(0)], dim=1)
        edge_type = torch.cat([observed.edge_type, observed.edge_type + self.num_relations])
        return DistMult(self.nodes + self.conv(self.nodes, edge_index, edge_type).tanh(), self.relations)


class DistMult:
    """The decoder, on the encoder's output. The inverse of relation r is r + num_relations."""

    def __init__(self, nodes, relations):
        self.nodes, self.relations = nodes, relations
        self.num_nodes, self.num_relations = len(nodes), len(relations) // 2

    def score_tails(self, head_index, rel_type):
        return (self.nodes[head_index] * self.relations[rel_type]) @ self.nodes.T

    def factors(self, head_index, rel_type, tail_index):
        return self.nodes[head_index], self.relations[rel_type], self.nodes[tail_index]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=30)
epochs = parser.parse_args().epochs
kg = read_graph("umls")
torch.manual_seed(0)
model, regularizer = RGCN(kg.num_nodes, kg.num_relations), CompilE(kg.train)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

edge_index, edge_type = kg.train.edge_index, kg.train.edge_type
for _ in range(epochs):  # train(kg, model=model) is this loop with validation and checkpoints.
    for batch in torch.randperm(kg.train.num_edges).split(1000):
        rest = torch.ones_like(edge_type, dtype=torch.bool).index_fill_(0, batch, False)
        scorer = model.bind(Data(edge_index=edge_index[:, rest], edge_type=edge_type[rest]))  # Hide the targets.
        head_index, tail_index = torch.cat([edge_index[:, batch], edge_index[:, batch].flip(0)], dim=1)
        rel_type = torch.cat([edge_type[batch], edge_type[batch] + kg.num_relations])
        loss = F.cross_entropy(scorer.score_tails(head_index, rel_type), tail_index)
        loss = loss + regularizer(scorer, head_index, rel_type, tail_index)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

# The library binds the model itself: to kg.train for links, and to the solver's links for queries.
print(f"R-GCN with CompilE: test MRR {evaluate_links(model, kg)['mrr']:.3f}")
queries = sample_queries(kg, types=["2p", "2i"], pairs=100)
print(evaluate_queries(CQDHybrid(model, kg.observed("test")), queries, kg))
