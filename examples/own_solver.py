"""A query solver of your own, trained in a loop of your own, and compared with all of ours."""

import argparse

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader

from torch_kgcr import read_graph, sample_queries, train, workflows
from torch_kgcr.nn import SetEmbedding


class Translations(SetEmbedding):
    """A query is a point: a hop moves it, branches meet at their mean, and a negation mirrors it."""

    def __init__(self, num_nodes, num_relations, width=128):
        super().__init__(num_nodes, num_relations, width, width, negatives=32)
        self.nodes = torch.nn.Parameter(0.1 * torch.randn(num_nodes, width))
        self.relations = torch.nn.Parameter(0.1 * torch.randn(2 * num_relations, width))

    def anchor(self, entity):
        return self.nodes[entity]

    def project(self, source, rel_type):
        return source + self.relations[rel_type]

    def intersect(self, branches):
        return branches.mean(0)

    def negate(self, source):
        return -source

    def compare(self, queries, candidates):
        scores = queries @ self.nodes.T
        return scores if candidates is None else scores.gather(1, candidates)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--steps", type=int, default=100, help="The steps of an epoch, for every method.")
args, kg = parser.parse_args(), read_graph("umls")

torch.manual_seed(0)
mine = Translations(kg.num_nodes, kg.num_relations)
optimizer = torch.optim.Adam(mine.parameters(), lr=0.02)
queries = sample_queries(kg, ["1p", "2p", "2i", "2in"], split="train", num_queries=64 * args.steps)
for _ in range(args.epochs):
    for batch in DataLoader(queries.with_negatives(32, kg.num_nodes), batch_size=256, shuffle=True):
        scores = mine(batch.queries).gather(1, torch.cat([batch.answer[:, None], batch.negatives], dim=1))
        optimizer.zero_grad()
        F.cross_entropy(scores, torch.zeros_like(batch.answer)).backward()
        optimizer.step()

budget = {"epochs": args.epochs, "max_steps": args.steps}
models = {"mine": mine, "fusion": train(kg, **budget)}  # A link predictor gets cqd, cqd-hybrid, qto and calibrated.
models |= {name: train(kg, architecture=name, **budget) for name in ("betae", "cone", "clmpt", "gnn-qe", "ultraquery")}
print(workflows.compare(kg, models, pairs=args.steps).report.overview_table().round(3).to_string(index=False))
