"""Filtered evaluation and a training epoch on FB15k-237, against PyG, PyKEEN and the bare matmul."""

import logging

import torch
from common import epoch_seconds, graph, matmul_seconds, options, show, timed
from pykeen import evaluation, models, regularizers, training, triples
from torch_geometric.nn import kge

import torch_kgcr as kgcr
from torch_kgcr.graph import triples_of
from torch_kgcr.nn import ComplEx
from torch_kgcr.training import Recipe, make_recipe

args = options(__doc__, rank=100, sample=300, parts=["evaluation", "epoch", "compile"])
logging.disable(logging.WARNING)
kg = graph(args, "fb15k-237")
sizes, train, test = (kg.num_nodes, kg.num_relations), triples_of(kg.train), triples_of(kg.test)
repeats = 1 if args.device == "cpu" else 2  # A GPU loads its kernels in the first run.
factory = triples.CoreTriplesFactory(train.T.cpu(), *sizes, create_inverse_triples=True)


def pykeen_model():
    n3 = regularizers.PowerSumRegularizer(weight=0.05, p=3.0)
    return models.ComplEx(
        triples_factory=factory, embedding_dim=args.rank, regularizer=n3, loss="crossentropy", random_seed=0
    ).to(args.device)


@torch.no_grad()
def evaluation_rows():
    """Milliseconds a ranked triple. The peers rank a sample. PyG ranks tails only, unfiltered."""
    model, ranked, sample = (
        ComplEx(*sizes, args.rank, init_scale=0.1).to(args.device),
        2 * test.shape[1],
        test[:, : args.sample],
    )
    ours = timed(lambda: kgcr.evaluate_links(model, kg), repeats=2)[1] / ranked
    pyg, peer = kge.ComplEx(*sizes, args.rank).to(args.device), pykeen_model()
    known = [triples_of(data).T.cpu() for data in (kg.train, kg.val, kg.test)]
    larger = test[:, : 10 * args.sample].T.cpu()  # So that PyKEEN's start-up does not count against it.

    def pykeen_evaluation(batch_size):
        evaluation.RankBasedEvaluator().evaluate(
            peer, larger, batch_size=batch_size, additional_filter_triples=known, use_tqdm=False
        )

    per_row = matmul_seconds(model.node_emb.weight)
    distinct = len(kgcr.TripleIndex(kg.test).keys)
    seconds = {
        "torch-kgcr": ours,
        "PyG test": timed(lambda: pyg.test(*sample, batch_size=20_000, log=False), repeats)[1] / args.sample,
        "PyKEEN evaluator": min(timed(lambda size=size: pykeen_evaluation(size), repeats)[1] for size in (32, 256))
        / (2 * len(larger)),
        "matmul, one row a triple": per_row,
        "matmul, distinct rows": per_row * distinct / ranked,
    }
    return [{"method": name, "ms": 1000 * value, "times ours": value / ours} for name, value in seconds.items()]


def epoch_rows():
    """ComplEx, N3, Adagrad and cross-entropy over all tails, in the same number of steps."""
    peer = pykeen_model()
    loop = training.LCWATrainingLoop(
        model=peer,
        triples_factory=factory,
        optimizer=torch.optim.Adagrad(peer.parameters(), lr=0.1),
        automatic_memory_optimization=False,
    )
    steps = -(-len(kgcr.TripleIndex(kg.train).keys) // 512)
    equal = Recipe(
        hidden_channels=args.rank, n3=0.05, batch_size=-(-2 * train.shape[1] // steps), tails_per_row=kg.num_nodes
    )
    seconds = {
        "torch-kgcr, all tails": epoch_seconds(kg, equal),
        "PyKEEN LCWA": timed(lambda: loop.train(factory, num_epochs=1, batch_size=512, use_tqdm=False), repeats)[1],
    }
    return [
        {"method": name, "s": value, "times ours": value / seconds["torch-kgcr, all tails"]}
        for name, value in seconds.items()
    ]


def compile_rows():
    """The recipes as they are, at rank 200 with sampled negatives."""
    recipes = {name: make_recipe(name, kg) for name in ("n3", "compile-n")}
    recipes["compile-n, connected"] = recipes["compile-n"].changed(modes="connected")
    seconds = {name: epoch_seconds(kg, recipe) for name, recipe in recipes.items()}
    return [{"recipe": name, "s": value, "times n3": value / seconds["n3"]} for name, value in seconds.items()]


for part in args.parts:
    show(
        part,
        {"evaluation": evaluation_rows, "epoch": epoch_rows, "compile": compile_rows}[part](),
    )
