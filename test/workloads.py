"""The hot paths whose host syncs are counted, on UMLS. Each function prepares one, and returns the work to count."""

from functools import partial

import torch
from torch_geometric.nn import kge

import torch_kgcr as kgcr
from torch_kgcr.graph import triples_of
from torch_kgcr.graph.index import RelationIndex
from torch_kgcr.nn import CompilE, ComplEx, CQDHybrid, Fusion
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.training import Trainer, make_recipe, mine_rules
from torch_kgcr.training.links import LinkTask
from torch_kgcr.training.rules.paths import relation_rules


def complex_of(kg):
    return ComplEx(kg.num_nodes, kg.num_relations, 16, init_scale=0.3).to(kg.device)


def paths_of(kg):
    return kgcr.QuerySet(kgcr.sample_queries(kg.to("cpu"), "3p", sampling="classic", num_queries=100).batches).to(
        kg.device
    )


def regulariser(kg):
    model = kge.ComplEx(kg.num_nodes, kg.num_relations, 16).to(kg.device)
    term, facts = CompilE(kg.train), triples_of(kg.train)[:, :500]
    term(model, *facts)  # The first call checks the ids.
    return lambda: term(model, *facts).backward()


def training_step(kg, **settings):
    recipe = make_recipe("default", kg, hidden_channels=16, warmup=0, **settings)
    task = LinkTask(recipe.build(kg.train), kg, recipe)
    trainer, batch = Trainer(task, recipe.schedule), task.batches(0)[0]
    trainer._step(batch)  # CompilE's first call checks the ids.
    return lambda: trainer.optimizer.step(partial(trainer._gradients, batch))


def hybrid(kg):
    return torch.no_grad()(partial(CQDHybrid(complex_of(kg), kg.observed("test")), paths_of(kg)))


def audit(kg):
    """A balanced set has its answers listed, and pairs that could use one missing link twice: the longest way."""
    queries = kgcr.sample_queries(kg.to("cpu"), "3p", 50).to(kg.device)
    return partial(kgcr.hardness, queries, kg.observed("test"), kg.test)


def connected(kg):
    return partial(kgcr.connected, kg.train, torch.arange(100, device=kg.device))


def shortlist(kg):
    fusion = Fusion(complex_of(kg), kg.train)
    fusion.rules = mine_rules(kg.to("cpu").train, max_length=2).to(kg.device)
    with evaluating(fusion):
        scorer = fusion.bound()
        assert scorer.sources and scorer.composite.weights.transposed  # They are prepared once for a graph.
    head, rel, _ = triples_of(kg.test)[:, :126]
    return torch.no_grad()(partial(scorer.shortlisted, head, rel))


def mining(kg):
    index = kgcr.TripleIndex(kg.train)
    return partial(relation_rules, index, RelationIndex(index), kg.relations.index("causes"), 3, 0)


def sampling(kg):
    return partial(kgcr.sample_queries, kg, ["2p", "2i", "pi"], 200)


# Each has the most host syncs that it may make.
WORKLOADS = {
    "CompilE, forward and backward": (regulariser, 0),
    "a default training step": (training_step, 0),
    "a step with sampled negatives": (partial(training_step, negatives=50), 0),
    "CQDHybrid on 100 3p queries": (hybrid, 10),
    "auditing 3p queries": (audit, 25),
    "connected for 100 heads": (connected, 5),
    "a fusion's shortlist of 126 rows": (shortlist, 15),
    "mining one relation's rules": (mining, 35),
    "sampling 200 pairs": (sampling, 221),
}
