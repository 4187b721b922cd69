"""Rules, NBFNet, NeuralLP, RNNLogic and ULTRA beside their published figures."""

import torch
from common import graph, options, remembered, show, timed, trained
from scipy.stats import hypergeom

import torch_kgcr as kgcr
from torch_kgcr.evaluation.links import link_ranks
from torch_kgcr.graph import triples_of
from torch_kgcr.graph.edges import with_inverses

PUBLISHED = {
    "rules": {"fb15k-237": 0.348, "wn18rr": 0.498},
    "nbfnet": {"umls-rnnlogic": 0.778, "kinship-rnnlogic": 0.606},
    "neurallp": {"umls-rnnlogic": 0.483, "kinship-rnnlogic": 0.302},
    "rnnlogic": {"umls-rnnlogic": 0.842, "kinship-rnnlogic": 0.722},
}
GRAIL_HITS = {"wn18rr_v1": 0.948, "fb237_v1": 0.834}
ULTRA = {
    "ultra_3g": {"fb237_v1": 0.486, "wn18rr_v1": 0.593, "nell_v1": 0.717}
    | {"fb237_v2": 0.501, "wn18rr_v2": 0.621, "nell_v2": 0.525},
    "ultra_4g": {"fb237_v1": 0.504, "wn18rr_v1": 0.662},
}

args = options(__doc__, parts=[*PUBLISHED, "grail", "ultra"])


def ranks(model, kg, splits):
    """The filtered ranks of some splits' links, and how many false entities each is ranked among."""
    links, known = torch.cat([triples_of(kg.split(split)) for split in splits], dim=1), kgcr.TripleIndex(kg.full)
    rivals = kg.num_nodes - known.span(*with_inverses(links, kg.num_relations)[:2])[1]
    return link_ranks(model, known, links, observed=kg.train), rivals.cpu()


def transductive(architecture):
    for name, published in PUBLISHED[architecture].items():
        _, result = trained(f"{name}-{architecture}", graph(args, name), architecture=architecture)
        found = {split: result[split]["mrr"] for split in ("val", "test")}
        yield {"graph": name, **found, "published": published, "minutes": result["minutes"]}


def grail():
    for name, published in GRAIL_HITS.items():
        model, result = trained(f"{name}-nbfnet", graph(args, f"grail/{name}"), architecture="nbfnet")
        rank, rivals = ranks(model, model.record.align(graph(args, f"grail/{name}_ind")), ["test"])
        # The chance that at most 9 of 50 random false entities are ahead. Half of a tie is rounded up.
        hits = hypergeom.cdf(9, rivals, (rank - 1).ceil().long(), 50).mean()
        found = {"mrr": float((1 / rank).mean()), "hits@10 of 50": hits}
        yield {"graph": name, **found, "published": published, "minutes": result["minutes"]}


def ultra():
    for weights, figures in ULTRA.items():
        model = kgcr.load_model(args.data / "weights" / f"{weights}.pth", args.device)
        for name, published in figures.items():

            def measure(model=model, kg=graph(args, f"grail/{name}_ind")):  # noqa: B008
                (rank, _), seconds = timed(lambda: ranks(model, kg, ["val", "test"]))
                return {"mrr": float((1 / rank).mean()), "seconds": seconds}

            yield {"weights": weights, "graph": name, **remembered(f"{weights}-{name}", measure), "expected": published}


for part in args.parts:
    show(part, list({"grail": grail, "ultra": ultra}[part]() if part not in PUBLISHED else transductive(part)))
