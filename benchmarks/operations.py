"""Three core operations: ``connected`` beside SciPy, a step with and without CompilE, and CQD-Hybrid by its beam."""

import numpy as np
import scipy.sparse
import torch
from common import cpu_timed, graph, matmul_seconds, options, show, some
from torch_geometric.nn import kge

import torch_kgcr as kgcr
from torch_kgcr.graph import triples_of
from torch_kgcr.nn import CompilE, ComplEx, CQDHybrid

args = options(__doc__, parts=["connected", "compile", "hybrid"])


def connected_rows():
    """SciPy is given its two matrices ready, and leaves its rows unsorted. We start from the edge list."""
    for name in ("fb15k-237", "nell995"):
        kg = graph(args, name)
        head, tail = kg.train.edge_index.cpu().numpy()
        links = scipy.sparse.csr_matrix((np.ones(len(head), bool), (head, tail)), shape=(kg.num_nodes,) * 2)
        transposed = links.T.tocsr()
        for size in (100, 1000, 10_000):
            heads = np.random.default_rng(0).choice(np.unique(head), size, replace=False)
            ids = torch.from_numpy(heads).to(args.device)
            pairs, ours = cpu_timed(lambda kg=kg, ids=ids: kgcr.connected(kg.train, ids), repeats=5)
            product, theirs = cpu_timed(lambda a=links, b=transposed, heads=heads: (a[heads] @ b).tocoo(), repeats=5)
            assert pairs.shape[1] == product.nnz - size  # SciPy lists each head itself too.
            yield {"graph": name, "heads": size, "ms": 1000 * ours, "SciPy ms": 1000 * theirs, "ratio": ours / theirs}


def compile_rows():
    """The loop of PyG's example: its ComplEx of 50 channels, Adagrad, and batches of 1,000 links."""
    for name in ("umls", "kinships", "codex-s", "wn18rr", "fb15k-237"):
        kg = graph(args, name)
        torch.manual_seed(0)
        model = kge.ComplEx(kg.num_nodes, kg.num_relations, hidden_channels=50).to(args.device)
        optimizer, links = torch.optim.Adagrad(model.parameters(), lr=0.1, weight_decay=1e-6), triples_of(kg.train)
        batches = [links[:, torch.randperm(links.shape[1])[:1000]] for _ in range(20)]

        def steps(regularizer, model=model, optimizer=optimizer, batches=batches):
            for batch in batches:
                optimizer.zero_grad()
                (model.loss(*batch) + (regularizer(model, *batch) if regularizer else 0)).backward()
                optimizer.step()

        terms = None, CompilE(kg.train)
        seconds = [[cpu_timed(lambda term=term: steps(term))[1] for term in terms] for _ in range(7)]
        without, added = 1000 * np.min(seconds, axis=0) / len(batches)
        yield {"graph": name, "ms without": without, "ms with CompilE": added, "ratio": added / without}


@torch.no_grad()
def hybrid_rows():
    """A ComplEx of rank 100. The time hardly depends on its values, so it is not trained."""
    kg, folder = graph(args, "fb15k-237"), args.data / "queries"
    queries = kgcr.read_queries(folder / "FB15k-237-q2b", kg, ids_of=folder / "FB15k-237-betae")
    torch.manual_seed(0)
    model = ComplEx(kg.num_nodes, kg.num_relations, 100, init_scale=0.3).to(args.device)
    for beam, count in ((64, 100), (512, 20)):
        solver = CQDHybrid(model, kg.observed("test"), beam)
        chosen = some(queries.select(["2p", "3p", "2i", "pi", "ip"]), count)
        scores, seconds = cpu_timed(lambda solver=solver, chosen=chosen: solver(chosen), repeats=2)
        matmuls = matmul_seconds(model.node_emb.weight) * solver.rows_scored / 2
        row = {"beam": beam, "queries": len(chosen), "s": seconds, "torch.mm alone, s": matmuls}
        yield row | {"sum of scores": float(scores.double().sum())}


for part in args.parts:
    show(part, list({"connected": connected_rows, "compile": compile_rows, "hybrid": hybrid_rows}[part]()), digits=2)
