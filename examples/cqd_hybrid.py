"""CQD-Hybrid on a query written in Python: what does a virus cause that also affects mammals?"""

import argparse

import torch

from torch_kgcr import Entity, read_graph, train
from torch_kgcr.nn import CQDHybrid

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=10)
kg = read_graph("umls")
model = train(kg, "n3", hidden_channels=100, epochs=parser.parse_args().epochs)

query = Entity("virus").follow("causes") & Entity("mammal").follow("affects", inverse=True)
queries = kg.encode([query])
solver = CQDHybrid(model, kg.observed("test"), beam=64)
with torch.no_grad():
    scores, entities = solver(queries)[0].topk(7)

for score, entity, links in zip(scores.tolist(), entities.tolist(), solver.explain(queries, entities), strict=True):
    print(f"{score:.3f}  {kg.entities[entity]}")
    for link in links:
        how = "observed" if link.known else f"predicted, {link.score:.3f}"
        print(f"       {kg.entities[link.head]} {kg.relations[link.relation]} {kg.entities[link.tail]} ({how})")
