"""The recipe quick beside the linear recommender EASE (Steck 2019), on ATT&CK's `uses` links with a tenth hidden."""

import torch
from common import cpu_timed, graph, options, show

import torch_kgcr as kgcr
from torch_kgcr.graph import random_split, triples_of

args = options(__doc__, seeds=[0, 1, 2], recipes=["quick"])
TOPS, PENALTIES = (100, 1000), (1, 3, 10, 30, 100, 300, 1000)
whole = graph(args, "attack")
uses, visible = whole.relations.index("uses"), triples_of(whole.train)
kg = whole.with_splits([visible, visible[:, :0], visible[:, :0]])


def matrix(*graphs):
    head, rel, tail = torch.cat(list(map(triples_of, graphs)), dim=1)
    return torch.zeros(kg.num_nodes, kg.num_nodes, device=kg.device).index_put_(
        (head[rel == uses], tail[rel == uses]), torch.ones((), device=kg.device)
    )


def ease(links, penalty):
    """The cells of the best unknown links."""
    used = links.any(0)
    inverse = torch.linalg.inv(links[:, used].T @ links[:, used] + penalty * torch.eye(int(used.sum())).to(links))
    scores = torch.zeros_like(links)
    scores[:, used] = -links[:, used] @ inverse / inverse.diagonal()
    return scores.masked_fill(links > 0, -torch.inf).flatten().topk(TOPS[-1]).indices


def found(cells, truth):
    return {f"top {top:,}": int(truth.flatten()[cells[:top]].sum()) for top in TOPS}


hidden, rows = matrix(whole.val, whole.test), []
kgcr.train(kgcr.read_graph("umls"), "quick", max_length=1)  # It loads the compiled loops.
for seed in args.seeds:
    split = random_split(kg, seed)
    known, val = matrix(split.train, split.test), matrix(split.val)
    penalty = max(PENALTIES, key=lambda own, known=known, val=val: sum(found(ease(known, own), val).values()))
    cells, seconds = cpu_timed(lambda penalty=penalty: ease(matrix(kg.train), penalty))
    rows.append({"method": f"EASE, penalty {penalty}", "seed": seed, **found(cells, hidden), "s to fit": seconds})
    for recipe in args.recipes:
        model, seconds = cpu_timed(lambda recipe=recipe, split=split, seed=seed: kgcr.train(split, recipe, seed=seed))
        table, searching = cpu_timed(lambda model=model: kgcr.predict(model, kg, relation="uses", top=TOPS[-1]))
        head, tail = (torch.tensor(kg.entities.ids_of(table[end].tolist())) for end in ("head", "tail"))
        times = {"s to fit": seconds, "s to search": searching}
        rows.append({"method": recipe, "seed": seed, **found(head * kg.num_nodes + tail, hidden), **times})
show(f"Hidden links among the best predictions, of {int(hidden.sum()):,}", rows, digits=1)
