"""``predict``, ``score`` and ``train --from``: precision, calibration, classification, speed and updates.

The search, and calibration on "its split", take the models that ``fusion.py --variants default`` leaves.
"""

import time
from functools import partial

import numpy as np
import pandas as pd
import torch
from common import OUT, graph, measured, options, remembered, show, stamped

import torch_kgcr as kgcr
from torch_kgcr import workflows
from torch_kgcr.graph import triples_of

ROLES = ["head", "relation", "tail"]
args = options(
    __doc__,
    parts=["calibration", "classification", "search", "update"],
    graphs=["codex-s", "kinships", "umls", "attack", "wn18rr"],
    trained_on=["its training file", "its split"],
    updated=["codex-s"],
    top=20_000,
    seeds=[0],
)


def links_of(kg, *splits):
    frame = kg.to_frame()
    return frame.loc[frame["split"].isin(splits), ROLES]


def model_of(name, kg, **settings):
    """A default model that is trained once: its file, its summary and the processor time of ``kgcr train``."""
    path = OUT / f"{stamped(name, None)}.safetensors"

    def train():
        start = time.process_time()
        return workflows.train(kg, path, **settings).summary | {"minutes": (time.process_time() - start) / 60}

    return path, remembered(name, train, None)


def from_the_training_file(name, seed=0):
    """The benchmark, its training links as a user's one file, and a model of those alone."""
    whole = graph(args, name)
    own = kgcr.read_graph(links_of(whole, "train")).to(args.device)
    path, _ = model_of(f"{name}-all-links-{seed}", own, all_links=True, seed=seed)
    return whole, own, kgcr.load_model(path, args.device)


def calibration_error(scores, true):
    """The mean gap between scores of 0.1 or more and the share of true links, in bins of 0.1."""
    scores, true = scores[scores >= 0.1], true[scores >= 0.1]
    return np.abs(np.bincount((10 * scores).astype(int), scores - true)).sum() / len(scores)


def calibration(name, trained_on, seed):
    if trained_on == "its training file":
        whole, own, model = from_the_training_file(name, seed)
    else:
        whole, model = graph(args, name), OUT / f"fusion-{name}-default-{seed}.safetensors"
        own = kgcr.read_graph(links_of(whole, "train"), split=False).to(args.device)
    val, test = (set(links_of(whole, split).itertuples(index=False, name=None)) for split in ("val", "test"))
    share = (len(val) + len(test)) / whole.full.num_edges
    links = kgcr.predict(model, own, top=min(3 * (len(val) + len(test)), args.top), missing=share)
    in_val, in_test = np.array(
        [(link in val, link in test) for link in links[ROLES].itertuples(index=False, name=None)]
    ).T
    scores, true = links["score"].to_numpy(), in_val | in_test
    top = {"top 500": true[:500].mean(), "expected": scores[:500].mean()}
    if trained_on == "its split":  # The calibrator was fitted on its validation links, so only test links check them.
        part = scores[~in_val] * len(test) / (len(val) + len(test))
        scores, true = part / (part + 1 - scores[~in_val]), true[~in_val]
    row = {"graph": name, "trained on": trained_on, "seed": seed, "missing": share, "least score": max(0.1, scores[-1])}
    row |= {"links": int((scores >= 0.1).sum()), "ECE": calibration_error(scores, true)}
    row |= {"too high by": (scores - true)[scores >= 0.1].mean()} | top
    print(row, flush=True)
    return row


def classification():
    whole, own, model = from_the_training_file("codex-s")

    def labelled(split, stem):
        false = pd.read_csv(args.data / "codex-s" / f"{stem}_negatives.txt.gz", sep="\t", names=ROLES)
        return pd.concat([links_of(whole, split).assign(label=1), false.assign(label=0)])

    return kgcr.score(model, own, labelled("test", "test"), thresholds=labelled("val", "valid")).attrs["metrics"]


def search():
    model, folder = OUT / "fusion-fb15k-237-default-0.safetensors", args.data / "fb15k-237"
    found = measured(
        "-m", "torch_kgcr", "predict", folder, "--model", model, "--top", 1000, "--json", "--device", args.device
    )
    deeper = kgcr.Session(graph(args, "fb15k-237"), model).find_links(top=1000, effort=3)
    first, second = (
        {tuple(link[role] for role in ROLES) for link in links} for links in (found["links"], deeper.links)
    )
    return {key: found[key] for key in ("cpu_minutes", "gigabytes")} | {"kept at effort 3": len(first & second) / 1000}


def update(name):
    """The old graph lacks 1% of the entities with their links, and other links up to 2% of the training links."""
    new, generator = graph(args, name), torch.Generator().manual_seed(0)
    splits = [triples_of(new.split(split)).cpu() for split in ("train", "val", "test")]
    degree = torch.bincount(splits[0][::2].flatten(), minlength=new.num_nodes)
    modest = ((degree > 0) & (degree <= degree.median())).nonzero()[:, 0]
    late = modest[torch.randperm(len(modest), generator=generator)[: new.num_nodes // 100]]
    draw = torch.rand(splits[0].shape[1], generator=generator) * ~torch.isin(splits[0][::2], late).any(0)
    splits[0] = splits[0][:, draw.argsort()[len(draw) // 50 :].sort().values]
    earlier = new.to("cpu").with_splits(links[:, ~torch.isin(links[::2], late).any(0)] for links in splits)
    old = kgcr.read_graph({split: links_of(earlier, split) for split in ("train", "val", "test")}).to(args.device)

    start, _ = model_of(f"{name}-earlier", old)
    further = model_of(f"{name}-further", new, start=start)[1]
    anew = model_of(f"{name}-anew", new)[1]
    sizes = {"entities": new.num_nodes - old.num_nodes, "links": new.train.num_edges - old.train.num_edges}
    times = {"minutes": further["minutes"], "anew": anew["minutes"]}
    return {"graph": name} | sizes | times | {"MRR": further["test"]["mrr"], "MRR anew": anew["test"]["mrr"]}


work = {
    "calibration": [
        (f"{name}-{on}-{seed}", partial(calibration, name, on, seed))
        for name in args.graphs
        for on in args.trained_on
        for seed in args.seeds
        if (name, on) != ("attack", "its split")
    ],
    "classification": [("codex-s", classification)],
    "search": [("fb15k-237", search)],
    "update": [(name, partial(update, name)) for name in args.updated],
}
for part in args.parts:
    show(part, [remembered(f"{part}-{name}", job) for name, job in work[part]], digits=4)
