"""With the default device set to ``meta``, a tensor that is made without ``device=`` fails as it would beside a GPU."""

import pytest
import torch
from torch.utils.data import default_collate
from torch_geometric.nn import kge

import torch_kgcr as kgcr
from torch_kgcr import explain, training, workflows
from torch_kgcr.graph import graph_health, random_split, triples_of
from torch_kgcr.nn import DURA, N3, CompilE, make_solver

TYPES = ["2p", "pi", "up", "pni", "*>&a", "2nm", "xy:ax&xy&xy"]
QUICK = {"hidden_channels": 4, "epochs": 1, "batch_size": 4000}


def symbolic(kg, model, folder):
    sets = [kgcr.sample_queries(kg, TYPES, 4, sampling=sampling) for sampling in ("balanced", "classic")]
    sets.append(kgcr.sample_queries(kg, ["1p", "3i", "pin"], 4, sampling="plus-h"))
    audit = kgcr.hardness(sets[1], kg.observed("test"), kg.test)
    tree = kgcr.reasoning_tree(sets[1][int(audit.query[0])], int(audit.answer[0]), kg)
    last = kgcr.reasoning_tree(sets[1][int(audit.query[-1])], audit.tuples[1:, -1].tolist(), kg)
    kgcr.write_queries(folder / "b", kg, sets[0], overwrite=True)
    return (
        audit.rows(),
        kgcr.hardness(sets[2], kg.observed("test"), kg.test).rows(),
        audit.concentration(kg),
        [*tree.edges(data=True), *last.edges(data=True)],
        list(kgcr.read_queries(folder / "b", kgcr.read_graph(folder / "b").to(kg.device))),
        kgcr.answers(sets[0], kg.full).tolist(),
        kgcr.connected(kg.train, kg.train.edge_index[0, :3]).tolist(),
        graph_health(random_split(kg)),
    )


def trained(kg, model, folder):
    found = []
    for settings in (
        {"negatives": 20, "warmup": 0, "alternatives": (), "fusion": False},
        {"architecture": "cible", "optimizer": "adam"},
    ):
        model = kgcr.train(kg, checkpoint=folder / "c", **QUICK | settings)
        training.calibrate(model, kg)
        kgcr.save_model(model, folder / "m")
        found.append(kgcr.evaluate_links(kgcr.load_model(folder / "m", kg.device), kg, max_links=100))
        (folder / "c").unlink()
    return found


def others(kg, model, folder):
    kg, found = kg.with_splits(triples_of(kg.split(split))[:, :150] for split in ("train", "val", "test")), []
    for name in ("nbfnet", "ultra", "neurallp", "rules", "complex"):
        model = kgcr.train(kg, architecture=name, num_layers=2, max_length=2, fusion=name == "complex", **QUICK)
        kgcr.save_model(model, folder / "m")
        found.append(kgcr.evaluate_links(model := kgcr.load_model(folder / "m", kg.device), kg, max_links=20))
        found.append(name == "neurallp" or model.bind(kg.train).reasons(0, 0, 1))
    return found


def regularised(kg, model, folder):
    facts = triples_of(kg.train)[:, :200]
    with kg.device:
        torch.manual_seed(0)
        theirs = kge.ComplEx(kg.num_nodes, kg.num_relations, 4)
    terms = (N3(1), DURA(1), CompilE(kg.train), CompilE(kg.train, modes="connected"))
    return [term(theirs, *facts).item() for term in terms], kgcr.evaluate_links(theirs, kg, max_links=20)


def solved(kg, model, folder):
    val, test = (kgcr.sample_queries(kg, types, 12, split=split) for split, types in (("val", ["2p"]), ("test", TYPES)))
    settings, _ = training.tune_solver("calibrated", model, kg, val, adapter_steps=2, grid={})
    found = [settings]
    for name in ("cqd", "cqd-hybrid", "qto", "fit", "calibrated"):
        found.append(kgcr.evaluate_queries(make_solver(name, model, kg.observed("test")), test, kg).rows())
        found.append(kgcr.ask(kg, "SELECT ?x { :virus :causes/:affects ?x }", model, solver=name).rows())
    found.append(kgcr.ask(kg, "SELECT ?x ?y { :virus :causes ?x . ?y :treats ?x }", model, beam=2).rows())
    return found, workflows.compare(kg, model, test, solvers=["cqd"]).summary["differences"]


def learned(kg, model, folder):
    found, queries = [], kgcr.sample_queries(kg, ["2p", "2in"], split="train", num_queries=8)
    test = kgcr.sample_queries(kg, ["up", "xy:ax&xy"], sampling="classic", num_queries=2)
    for name in ("betae", "cone", "clmpt", "gnn-qe", "ultraquery"):
        start = {"start": model} if name == "clmpt" else {"hidden_channels": 4}
        solver = kgcr.train(kg, architecture=name, queries=queries, epochs=1, max_steps=1, val_queries=1, **start)
        found.append(kgcr.evaluate_queries(solver, test, kg).rows())
    return found, len(default_collate(queries.with_negatives(2, 135).__getitems__([0, 9])).queries)


def explained(kg, model, folder):
    return explain.explain(model, kg, "virus", "location_of"), explain.analyze(
        model, kg, max_links=5, neighbors=3
    ).summary()


@pytest.mark.parametrize("path", [symbolic, trained, others, regularised, solved, learned, explained])
def test_no_tensor_is_made_on_the_default_device(path, umls, model_file, tmp_path, device):
    if path in (trained, others, solved, learned) and torch.__version__ < "2.13":
        pytest.skip("an older torch's optimisers count their steps on the default device")
    kg, model = umls.to(device), kgcr.load_model(model_file, device)
    expected = path(kg, model, tmp_path)
    with torch.device("meta"):
        found = path(kg, model, tmp_path)
    assert found == expected or device != "cpu"  # A GPU adds in any order.


@pytest.mark.skipif(not torch.cuda.is_available(), reason="TF32 needs a GPU")
def test_tf32_changes_neither_ranks_nor_compile(umls, model_file):
    kg, model, found = umls.to("cuda"), kgcr.load_model(model_file, "cuda"), []
    for precision in ("high", "highest"):
        torch.set_float32_matmul_precision(precision)
        torch.manual_seed(0)
        found.append((kgcr.evaluate_links(model, kg), CompilE(kg.train)(model, *triples_of(kg.train)).item()))
    assert found[0] == found[1]
