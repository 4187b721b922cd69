"""The hot paths on a GPU and on FB15k-237, beside the CPU's results and times, and beside their floors.

A floor is the longer of two times: the matmuls at the card's best rate, and the memory traffic at the rate of a copy.
Each figure is printed as it comes, and a part that fails does not stop the others.
"""

import traceback
from copy import deepcopy

import torch
from common import epoch_seconds, graph, options, show, timed

import torch_kgcr as kgcr
from torch_kgcr.graph import triples_of
from torch_kgcr.nn import ComplEx, CQDHybrid
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.query import walk
from torch_kgcr.symbolic.exact import SetAlgebra
from torch_kgcr.training import make_recipe

PARTS = ["ranking", "epoch", "hybrid", "audit", "sampling", "connected", "ultra", "default"]
args = options(__doc__, parts=PARTS, rank=500, seeds=[0])
if args.device == "cpu":
    raise SystemExit("torch sees no GPU")
kg = graph(args, "fb15k-237")
nodes, width = kg.num_nodes, 2 * args.rank


def rate(work, amount):
    return 10 * amount / timed(lambda: [work() for _ in range(10)], repeats=3)[1]


square, large = torch.randn(8192, 8192, device=kg.device), torch.randn(2**28, device=kg.device)
half = square.bfloat16()
FLOAT32, BFLOAT16 = rate(lambda: square @ square, 2 * 8192**3), rate(lambda: half @ half, 2 * 8192**3)
COPY = rate(large.clone, 2 * large.nbytes)
rates = {"float32 TFLOP/s": FLOAT32 / 1e12, "bfloat16 TFLOP/s": BFLOAT16 / 1e12, "copy TB/s": COPY / 1e12}
show(torch.cuda.get_device_name(kg.device), [rates])
torch.manual_seed(0)
model = ComplEx(nodes, kg.num_relations, args.rank, init_scale=0.2).to(kg.device).eval()


def report(title, seconds, matmuls=0.0, traffic=0, **more):
    floor = max(matmuls, traffic / COPY)
    limits = {"floor, ms": 1000 * floor, "times the floor": seconds / floor} if floor else {}
    show(title, [{"ms": 1000 * seconds} | limits | more], digits=6)


def beside_cpu(prepare):
    """The GPU's best time for ``prepare(kg, model)()``, with the CPU's time and the results' largest difference."""
    found, seconds = timed(prepare(kg, model), repeats=4)
    expected, on_cpu = timed(prepare(kg.to("cpu"), deepcopy(model).cpu()))
    return seconds, {"CPU, ms": 1000 * on_cpu, "difference": float((found.cpu() - expected).abs().max())}


def ranking():
    seconds, cpu = beside_cpu(lambda kg, model: lambda: torch.tensor(kgcr.evaluate_links(model, kg)["mrr"]))
    rows, answers = len(kgcr.TripleIndex(kg.test).keys), 2 * kg.test.num_edges
    report("evaluate_links", seconds, 2 * rows * nodes * width / FLOAT32, 4 * nodes * (rows + answers), **cpu)


def epoch():
    """A step scores a row for each of its facts, in three matmuls. Adagrad makes six passes over the table."""
    recipe = make_recipe("default", kg, hidden_channels=args.rank)
    size, steps = recipe.batch_size, -(-2 * kg.train.num_edges // recipe.batch_size)
    matmuls = 3 * 2 * size * (2 * size + recipe.negatives) * width / BFLOAT16
    report("an epoch of the default", epoch_seconds(kg, recipe), steps * matmuls, steps * 6 * 4 * nodes * width)


def hybrid():
    """Rounding can change the last entity of a beam, so the difference is that of the MRR."""
    queries = kgcr.sample_queries(kg, "3p", sampling="classic", num_queries=500)
    for beam in (64, 512):
        with evaluating(solver := CQDHybrid(model, kg.observed("test"), beam)):
            seconds = timed(lambda solver=solver: solver(queries), repeats=4)[1]
        rows, more = solver.rows_scored // 4, {}
        if beam == 64:
            some, on_cpu = queries[:100], CQDHybrid(deepcopy(model).cpu(), kg.to("cpu").observed("test"))
            ours = kgcr.evaluate_queries(solver, some, kg).mean("all")
            more = {"difference": abs(ours - kgcr.evaluate_queries(on_cpu, some, kg.to("cpu")).mean("all"))}
        report(f"CQDHybrid, 500 3p queries, beam {beam}", seconds, 2 * rows * nodes * width / FLOAT32, **more)


def audit():
    """Each link that a hop follows is read, and its key, label and count of links are written."""
    queries = kgcr.QuerySet(kgcr.sample_queries(kg, sampling="classic", num_queries=5000).batches)
    seconds, cpu = beside_cpu(lambda kg, _: lambda: kgcr.hardness(queries, kg.observed("test"), kg.test).label)
    followed = []

    class Counting(SetAlgebra):
        def hop(self, keys, column):
            found = super().hop(keys, column)
            followed.append(len(found[0]))
            return found

    for batch in queries.batches:
        walk(batch.shape, Counting(kg.index("test"), batch))
    report(f"hardness, {len(queries):,} queries of 16 types", seconds, traffic=32 * sum(followed), **cpu)


def sampling():
    seconds, cpu = beside_cpu(lambda kg, _: lambda: kgcr.sample_queries(kg, ["2p", "3p", "pi", "2in"], 1000).hard)
    report("sample_queries, four types, 1,000 pairs a stratum", seconds, **cpu)


def connected():
    """The end of each path of two links is read, and each pair is written."""
    head, tail = kg.train.edge_index.unique(dim=1)
    for count in (100, nodes):
        heads = torch.randperm(nodes)[:count]
        seconds, cpu = beside_cpu(lambda kg, _, heads=heads: lambda: kgcr.connected(kg.train, heads))
        paths = int(tail.bincount()[tail[torch.isin(head, heads.to(kg.device))]].sum())
        report(
            f"connected, {count:,} heads", seconds, traffic=8 * paths + kgcr.connected(kg.train, heads).nbytes, **cpu
        )


def ultra():
    """A layer reads a state for each link and its inverse. The first two reach few, so four of the six count."""
    rows = 256

    def prepare(kg, _):
        scorer = kgcr.load_model(args.data / "weights" / "ultra_4g.pth", kg.device).bind(kg.train)
        head, rel, _ = triples_of(kg.test)[:, : rows if kg.device.type == "cuda" else 8]
        return torch.no_grad()(lambda: scorer.score_tails(head, rel)[:8])

    seconds, cpu = beside_cpu(prepare)
    matmuls, traffic = 2 * nodes * (4 * 128 * 64 + 64 * 128) / FLOAT32, 4 * 2 * kg.train.num_edges * 4 * 64
    report("a row of ULTRA", seconds / rows, matmuls, traffic, **cpu | {"CPU, ms": cpu["CPU, ms"] / 8})


def default():
    for seed in args.seeds:
        torch.cuda.reset_peak_memory_stats()
        fusion, seconds = timed(lambda seed=seed: kgcr.train(kg, seed=seed))
        mrr = {split: kgcr.evaluate_links(fusion, kg, split)["mrr"] for split in ("val", "test")}
        show(
            f"the default model, seed {seed}",
            [{"s": seconds, "GB": torch.cuda.max_memory_allocated() / 2**30} | mrr],
            4,
        )


failed = False
for part in args.parts:
    try:
        globals()[part]()
    except Exception:
        traceback.print_exc()
        failed = True
raise SystemExit(failed)
