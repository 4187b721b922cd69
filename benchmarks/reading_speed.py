"""Reading a CSV file of five million links, against pandas' bare read_csv."""

import numpy as np
import pandas as pd
from common import OUT, options, show, timed

import torch_kgcr as kgcr

args = options(__doc__, rows=5_000_000)
rng, path = np.random.default_rng(0), OUT / "links.csv"
entities, relations = (
    np.array([f"{kind}_{i}" for i in range(count)], dtype=object)
    for kind, count in (("entity", args.rows // 10), ("relation", 200))
)
pd.DataFrame(
    {
        role: rng.choice(relations if role == "relation" else entities, args.rows)
        for role in ("head", "relation", "tail")
    }
).to_csv(path, index=False)
seconds = {
    "pandas.read_csv": timed(lambda: len(pd.read_csv(path)), repeats=2)[1],
    "pandas.read_csv, dtype=str": timed(lambda: len(pd.read_csv(path, dtype=str)))[1],
    "pandas.read_csv, then factorize": timed(lambda: pd.factorize(pd.concat(c for _, c in pd.read_csv(path).items())))[
        1
    ],
    "read_graph, numbered, deduplicated and split": timed(lambda: kgcr.read_graph(path).num_nodes, repeats=2)[1],
}
path.unlink()
show(
    f"{args.rows:,} rows",
    [
        {"reader": name, "s": value, "times pandas": value / seconds["pandas.read_csv"]}
        for name, value in seconds.items()
    ],
)
