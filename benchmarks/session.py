"""Requests to a Session on FB15k-237, beside the same requests to a new one, as the functions make them.

It takes the model that ``fusion.py --variants default`` leaves.
"""

import statistics
from concurrent.futures import ThreadPoolExecutor

from common import OUT, graph, options, show, timed

import torch_kgcr as kgcr
from torch_kgcr import Entity

args = options(__doc__, requests=30, top=10)
kg = graph(args, "fb15k-237")
model = kgcr.load_model(OUT / "fusion-fb15k-237-default-0.safetensors", args.device)
session = kgcr.Session(kg, model)
links = kg.to_frame().sample(args.requests, random_state=0)[["head", "relation", "tail"]].to_numpy().tolist()

REQUESTS = {
    f"predict, top {args.top}": lambda on, h, r, t: on.predict(head=h, relation=r, top=args.top).to_dict(),
    "predict, top 100": lambda on, h, r, t: on.predict(head=h, relation=r).to_dict(),
    "score": lambda on, h, r, t: on.score([(t, r, h)]).to_dict(),
    "ask": lambda on, h, r, t: on.ask(Entity(h).follow(r)).rows(),
}
rows = []
for name, request in REQUESTS.items():
    request(session, *links[0])
    results, seconds = zip(*(timed(lambda link=link, ask=request: ask(session, *link)) for link in links), strict=True)
    with ThreadPoolExecutor(8) as pool:
        threaded = list(pool.map(lambda link, ask=request: ask(session, *link), links))
    alone = timed(lambda ask=request: ask(kgcr.Session(kg, model), *links[0]))[1]
    times = {"median ms": 1000 * statistics.median(seconds), "slowest ms": 1000 * max(seconds)}
    rows.append({"request": name} | times | {"new session, ms": 1000 * alone, "threads agree": threaded == [*results]})
show("One request", rows, digits=0)

shares = []
for head, relation, _ in links:
    quick, deep = (session.predict(head=head, relation=relation, top=args.top, effort=effort) for effort in (1, 10))
    shares.append(len(set(quick["tail"]) & set(deep["tail"])) / max(1, len(deep)))
show(f"Of the top {args.top} at effort 10, the share that effort 1 finds", [{"mean": statistics.mean(shares)}])
