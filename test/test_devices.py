"""Every command and public function on a second device: the simulated one, and a GPU if there is one."""

import json
from unittest.mock import patch

import pandas as pd
import pytest
import simulated
import torch
from conftest import family_links
from torch.utils.data import default_collate
from torch_geometric.nn import kge
from workloads import WORKLOADS

import torch_kgcr as kgcr
from torch_kgcr import explain, memory, training
from torch_kgcr.cli import main
from torch_kgcr.evaluation import queries as query_evaluation
from torch_kgcr.graph import graph_health, random_split, triples_of
from torch_kgcr.nn import DURA, N3, ULTRA, CompilE, ComplEx, Composite, Fusion, NBFNet, make_solver
from torch_kgcr.nn.modes import device_of, evaluating
from torch_kgcr.training import Trainer, make_recipe
from torch_kgcr.training.links import LinkTask

CPU = torch.device("cpu")
TYPES = ["2p", "pi", "up", "pni", "*>&a", "2nm", "xy:ax&xy&xy"]
QUICK = {"hidden_channels": 8, "epochs": 1, "batch_size": 200}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")


@pytest.fixture(scope="module", params=["simulated", *["cuda"] * torch.cuda.is_available()])
def other(request):
    return simulated.DEVICE if request.param == "simulated" else torch.device("cuda", 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A family's links, and a fusion of them."""
    path = tmp_path_factory.mktemp("family")
    pd.DataFrame(family_links(size=150), columns=["head", "relation", "tail"]).to_csv(path / "links.csv", index=False)
    fusion = kgcr.train(
        kgcr.read_graph(path / "links.csv"), hidden_channels=16, epochs=3, alternatives=(), max_length=2
    )
    assert fusion.trust > 0
    kgcr.save_model(fusion, path / "fusion")
    return path


def assert_alike(found, expected, tolerance):
    """Nested results are equal, but for floats within a tolerance, and for times."""
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(found.cpu(), expected, atol=tolerance, rtol=tolerance)
    elif isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected.keys() - {"seconds"}:
            assert_alike(found[key], expected[key], tolerance)
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair, tolerance)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, abs=tolerance, rel=tolerance, nan_ok=True)
    else:
        assert found == expected


def symbolic(kg, model, folder):
    sets = [kgcr.sample_queries(kg, TYPES, 4, sampling=sampling) for sampling in ("balanced", "classic")]
    sets.append(kgcr.sample_queries(kg, ["1p", "3i", "pin"], 4, sampling="plus-h"))
    audit = kgcr.hardness(sets[1], kg.observed("test"), kg.test)
    tree = kgcr.reasoning_tree(sets[1][int(audit.query[0])], int(audit.answer[0]), kg)
    last = kgcr.reasoning_tree(sets[1][int(audit.query[-1])], audit.tuples[1:, -1].tolist(), kg)
    kgcr.write_queries(folder / "b", kg, sets[0], overwrite=True)
    paths = kgcr.QuerySet(kgcr.sample_queries(kg, ["4p", "ip"], sampling="classic", num_queries=30).batches)
    return (
        audit.rows(),
        kgcr.hardness(sets[2], kg.observed("test"), kg.test).rows(),
        kgcr.hardness(paths, kg.observed("test"), kg.test).missing_links,
        audit.concentration(kg),
        [*tree.edges(data=True), *last.edges(data=True)],
        list(kgcr.read_queries(folder / "b", kgcr.read_graph(folder / "b").to(kg.device))),
        kgcr.answers(sets[0], kg.full),
        kgcr.connected(kg.train, kg.train.edge_index[0, :3]),
        graph_health(random_split(kg)),
    )


def regularised(kg, model, folder):
    """With room for every neighbour, nothing is left to chance."""
    facts, theirs = triples_of(kg.train)[:, :100], kge.ComplEx(kg.num_nodes, kg.num_relations, 64).to(kg.device)
    terms = [term(theirs, *facts) for term in (N3(1), DURA(1), CompilE(kg.train, 0.5, neighbors=30))]
    gradients = torch.autograd.grad(sum(terms), list(theirs.parameters()))
    assert 0.5 < CompilE(kg.train, 1.0, "connected")(theirs, *facts) < 1
    return terms, gradients, kgcr.evaluate_links(theirs, kg, max_links=20)


def explained(kg, model, folder):
    facts = triples_of(kg.train)[:, :5]
    found = explain.analyze(model, kg, max_links=5, neighbors=3).summary()
    return (
        found,
        explain.explain(model, kg, "virus", "location_of").entities,
        explain.composition_risk(model, kg.train, *facts),
    )


def composed(kg, model, folder):
    head, rel, _ = facts = triples_of(kg.test)[:, :20]
    scorer = Composite(peers=20).bind(kg.train)
    return (
        scorer.score_tails(head, rel),
        scorer.reasons_of(facts, 1),
        explain.composite_rationality(scorer.model, kg, max_links=5),
    )


@pytest.mark.parametrize("path", [symbolic, regularised, explained, composed])
def test_functions_give_what_they_give_on_the_cpu(path, umls, model_file, tmp_path, other):
    found = []
    for device in (other, CPU):
        torch.manual_seed(0)
        found.append(path(umls.to(device), kgcr.load_model(model_file, device), tmp_path))
    assert_alike(*found, 1e-3)


def solved(kg, model):
    queries, found = kgcr.sample_queries(kg, ["3p", "up", "pin", "xy:ax&xy"], sampling="classic", num_queries=4), []
    for name in ("cqd", "cqd-hybrid", "distrust", "qto", "fit", "calibrated"):
        with evaluating(solver := make_solver(name, model.model, kg.observed("test"))):
            found.append([solver(queries), solver.explain(queries[0], [0])])
    val = kgcr.sample_queries(kg, ["2p"], sampling="classic", split="val", num_queries=12)
    return found, training.tune_solver("calibrated", model.model, kg, val, adapter_steps=2, grid={})


def networks(kg, model):
    """The scores and gradients of untrained networks."""
    head, rel, tail = triples_of(kg.test)[:, :6]
    found = []
    for network in (NBFNet(kg.num_relations, 8, 3), ULTRA(8, 3)):
        scorer = network.to(kg.device).bind(kg.train)
        scores = scorer.score_tails(head, rel)
        found += [scores, torch.autograd.grad(scores.tanh().mean(), list(network.parameters()))]
        found.append(max((reason.weight for reason in scorer.reasons(int(head[0]), 0, int(tail[0]))), default=0.0))
    return found


def fused(kg, model):
    head, rel, _ = triples_of(kg.test)
    rules = training.mine_rules(kg.train, 3)
    with evaluating(model):
        scores = model.probabilities(head, rel), rules.bind(kg.train).score_tails(head, rel)
    return rules.state_dict(), scores, training.fit_fusion(Fusion(model.model, kg.train, 2), kg).rules.weight


@pytest.mark.parametrize("path", [solved, networks, fused])
def test_models_and_solvers_give_what_they_give_on_the_cpu(path, folder, other):
    found = []
    for device in (other, CPU):
        torch.manual_seed(0)
        found.append(path(kgcr.read_graph(folder / "links.csv").to(device), kgcr.load_model(folder / "fusion", device)))
    assert_alike(*found, 2e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"architecture": "complex", "compile": 0, "batch_size": 10},
        {"architecture": "rotate"},
        {"architecture": "cible", "optimizer": "adam"},
        {"architecture": "nbfnet", "num_layers": 2, "negatives": 0, "binary": False},
        {"architecture": "neurallp", "max_length": 2},
    ],
    ids=lambda settings: settings["architecture"],
)
def test_training_has_the_losses_of_the_cpu(settings, folder, other):
    """Both start from the same weights, and draw nothing but their batches. A GPU replays an embedding's steps."""
    kg, found = kgcr.read_graph(folder / "links.csv"), []
    recipe = make_recipe("default", kg, **QUICK | {"epochs": 2, "max_steps": 6, "alternatives": ()} | settings)
    for device in (other, CPU):
        torch.manual_seed(0)
        trainer = Trainer(LinkTask(recipe.build(kg.train).to(device), kg.to(device), recipe), recipe.schedule)
        trainer.run()
        found.append([row["loss"] for row in trainer.history])
    assert_alike(*found, 2e-3)


@pytest.mark.parametrize("name", ["betae", "cone", "clmpt", "gnn-qe", "ultraquery", "rnnlogic"])
def test_a_model_that_was_trained_there_scores_alike_on_the_cpu(name, folder, other, tmp_path, quick_rnnlogic):
    kg, settings = kgcr.read_graph(folder / "links.csv").to(other), {"hidden_channels": 4, "epochs": 1, "max_steps": 1}
    if name != "rnnlogic":
        queries = kgcr.sample_queries(kg, ["2p", "2in"], split="train", num_queries=8)
        settings |= {"queries": queries, "val_queries": 1} | (
            {"num_layers": 2} if name in ("gnn-qe", "ultraquery") else {}
        )
        if name == "clmpt":
            settings["start"] = ComplEx(kg.num_nodes, kg.num_relations, 4, init_scale=0.5).to(other)
        assert len(default_collate(queries.with_negatives(2, kg.num_nodes).__getitems__([0, 9])).queries) == 2
    with (
        patch("torch_kgcr.symbolic.sampling.QUERY_TYPES", ["2p"]),
        patch("torch_kgcr.training.runs.rotate_recipe", _tiny),
    ):
        kgcr.save_model(kgcr.train(kg, architecture=name, **settings), tmp_path / "model")
    found = []
    for device in (other, CPU):
        with evaluating(model := kgcr.load_model(tmp_path / "model", device)):
            found.append(model.bind(kg.to(device).train).score_tails(*triples_of(kg.to(device).test)[:2, :5]))
    assert_alike(*found, 2e-3)


def _tiny(kg, rank):
    return make_recipe("default", kg, architecture="rotate", hidden_channels=rank, epochs=1, max_steps=1)


SPARQL = "SELECT ?x { :p100 :parent/:grandparent ?x }"
TRAINING = "--epochs 1 --hidden-channels 8"
COMMANDS = {
    "audit": "--types 2p,2in --pairs 10",
    "generate": "--types 2p --pairs 5 --out {out}",
    "evaluate": "--model {folder}/fusion --types 2p --pairs 5 --solver calibrated",
    "compare": "--model {folder}/fusion --types 2p --pairs 5 --solvers qto",
    "explain": "--model {folder}/fusion --head p100 --relation parent --top 1",
    "ask": "{sparql} --model {folder}/fusion --top 1",
    "predict": "--model {folder}/fusion --top 3 --report {out}",
    "score": "{folder}/candidates.csv --model {folder}/fusion",
    "train": "--out {out} --all-links " + TRAINING,
    "run": "--types 2p --pairs 4 --no-fusion " + TRAINING,
}


@pytest.mark.parametrize("command", sorted(main.commands.keys() - {"info", "export"}))  # Those two only read files.
def test_a_command_prints_what_it_prints_on_the_cpu(command, cli, folder, other, tmp_path):
    (folder / "candidates.csv").write_text("head,relation,tail\np100,knows,p7\np90,grandparent,p60\n")
    found = []
    for device in (other, CPU):
        out = tmp_path / device.type
        arguments = [word.format(folder=folder, out=out, sparql=SPARQL) for word in COMMANDS[command].split()]
        with patch("torch_kgcr.cli.job._device", return_value=device), simulated.counting() as counts:
            printed = cli(command, folder / "links.csv", *arguments, "--json")
        assert (counts.operations > 0) == (device == simulated.DEVICE)
        found.append(json.loads(printed.replace(str(out), "")))
    if command in ("train", "run"):  # A GPU has other random numbers, so it trains another model.
        assert found[0].keys() == found[1].keys()
        found = [(result.get("audit"), result.get("recipe", {}).get("epochs")) for result in found]
    assert_alike(*found, 1e-2)


def test_a_model_takes_a_graph_from_another_device(folder, other):
    """The work is done where the model is, and the model stays there."""
    kg, found = kgcr.read_graph(folder / "links.csv"), []
    for graph, device in ((kg, other), (kg.to(other), CPU), (kg, CPU)):
        model = kgcr.load_model(folder / "fusion", device)
        tables = kgcr.predict(model, graph, head="p100", top=3), kgcr.score(model, graph, [("p9", "knows", "p7")])
        asked = kgcr.ask(graph, SPARQL, model, top=2)
        further = kgcr.train(graph, start=model.model, epochs=1)
        given = kgcr.train(graph, "n3", model=ComplEx(kg.num_nodes, kg.num_relations, 4).to(device), epochs=1)
        assert {device_of(own, None) for own in (model, further, given)} == {device}
        found.append([[table["score"].tolist() for table in tables], [answer.score for answer in asked]])
    assert_alike(found[:2], [found[2]] * 2, 1e-2)


def test_the_trainers_example_runs_with_batches_on_the_cpu(other):
    class Mean(training.Task):
        module, data = torch.nn.Linear(1, 1).to(other), torch.arange(10.0, device=other)

        def batches(self, epoch):
            return torch.randperm(10).split(5)

        def losses(self, batch):
            yield (self.module.bias - self.data[batch]).square().mean()

        def validate(self, module):
            return -abs(module.bias.item() - 4.5)

    (trainer := Trainer(Mean(), training.Schedule(epochs=30, optimizer="sgd"))).run()
    assert trainer.best().bias.item() == pytest.approx(4.5, abs=0.1)


def test_auto_is_a_gpu_if_there_is_one(cli, monkeypatch):
    seen = []
    monkeypatch.setattr(kgcr.KnowledgeGraph, "to", lambda kg, device: seen.append(device.type) or kg)
    cli("audit", "umls", "--types", "1p", "--pairs", 1, "--device", "auto")
    assert seen[0] == ("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_hot_path_seldom_waits_for_the_device(name, umls):
    prepare, most = WORKLOADS[name]
    work = prepare(umls.to(simulated.DEVICE))
    with simulated.counting() as counts:
        work()
    assert counts.operations > 50 and counts.syncs.total() <= most, counts.syncs


def test_the_simulated_device_refuses_and_counts_as_cuda_does():
    values = torch.arange(4.0, device=simulated.DEVICE)
    for mixed in (lambda: values + torch.ones(4), lambda: torch.ones(4)[values.long()]):
        with pytest.raises(RuntimeError, match="same device"):
            mixed()
    with simulated.counting() as counts:
        assert values[values > 1].sum().item() == 5  # One sync for the mask, and one for the sum.
    assert counts.syncs.total() == 2


@pytest.mark.parametrize("network", [lambda: NBFNet(46, 4, 2), lambda: ULTRA(4, 2)])
def test_message_passing_has_no_backward_pass_that_cuda_serialises(network, umls):
    kg = umls.to(simulated.DEVICE)
    scores = network().to(kg.device).bind(kg.train).score_tails(*triples_of(kg.test)[:2, :4])
    with simulated.counting() as counts:
        scores.sum().backward()
    assert counts.most_repeats <= 4  # The rows of one relation share its query vector.


def test_link_ranks_need_no_float64_on_the_device(umls, model_file):
    kg, model = umls.to(simulated.DEVICE), kgcr.load_model(model_file, simulated.DEVICE)
    with simulated.counting() as counts:
        kgcr.evaluate_links(model, kg)
    assert torch.float32 in counts.dtypes and torch.float64 not in counts.dtypes


def test_an_evaluation_resumes_though_scores_round_otherwise(umls, tmp_path, monkeypatch):
    monkeypatch.setattr(query_evaluation, "CHECKPOINT_SECONDS", 0)
    model, queries = ComplEx(135, 46, 4, init_scale=1.0), kgcr.sample_queries(umls, "2p", 5)
    compare, rows = model.compare, []
    for factor in (1, 1 + 1e-6, 2):
        monkeypatch.setattr(model, "compare", lambda *vectors, factor=factor: factor * compare(*vectors))
        solver = make_solver("cqd", model, umls.train)
        kgcr.evaluate_queries(solver, queries, umls, checkpoint=tmp_path / "ranks")
        rows.append(solver.rows_scored)
    assert rows[0] > 0 == rows[1] and rows[2] > 0


def test_training_on_the_cpu_leaves_the_generators_of_gpus_alone(umls):
    with patch("torch.cuda.manual_seed_all") as reseed:
        kgcr.train(umls, "n3", hidden_channels=4, epochs=1, max_steps=1)
    reseed.assert_not_called()


def test_tf32_is_off_in_evaluation_for_cudnn_too_and_comes_back(monkeypatch):
    def uses_tf32():
        cudnn = torch.backends.cudnn
        return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    with evaluating(None):
        assert not uses_tf32()
    assert uses_tf32()


def test_compile_trains_after_a_validation_in_inference_mode_has_moved_it(umls, other):
    model, facts = ComplEx(135, 46, 4).to(other), triples_of(umls.train)[:, :50].to(other)
    regularizer = CompilE(umls.train)
    with torch.inference_mode():
        regularizer(model, *facts)
    regularizer(model, *facts).backward()
    assert regularizer.facts_seen == 100


def test_the_default_budget_of_a_gpu_is_a_quarter_of_its_free_memory(monkeypatch):
    for name, value in {"mem_get_info": (20 * 2**30, 0), "memory_reserved": 0, "memory_allocated": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda device, value=value: value)
    card = torch.device("cuda", 9)
    assert [memory.fitting(2**20, device, on_cpu=64) for device in (card, CPU)] == [4096, 64]  # 5 GB, rounded down.
    with kgcr.memory_budget("8MB"):
        assert memory.fitting(2**20, card) == 8
    with memory.same_budget_in(lambda own: [own, 2**29]):  # Another process has a fuller card.
        assert memory.fitting(2**20, card) == 512


@needs_gpu
def test_tf32_changes_neither_ranks_nor_compile(umls, model_file):
    kg, model, found = umls.to("cuda"), kgcr.load_model(model_file, "cuda"), []
    for precision in ("high", "highest"):
        torch.set_float32_matmul_precision(precision)
        torch.manual_seed(0)
        found.append((kgcr.evaluate_links(model, kg), CompilE(kg.train)(model, *triples_of(kg.train)).item()))
    assert found[0] == found[1]


@needs_gpu
@pytest.mark.parametrize("change", [{}, {"negatives": 50}, {"neighbors": 16}, {"modes": "connected"}])
def test_replayed_steps_draw_and_learn_as_plain_ones_do(change, umls, monkeypatch):
    kg, settings = umls.to("cuda"), {"hidden_channels": 16, "epochs": 3, "alternatives": ()} | change
    with patch.object(torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=torch.cuda.CUDAGraph.replay) as replay:
        replayed = kgcr.train(kg, architecture="complex", **settings).record.history
    monkeypatch.setattr(LinkTask, "replayable", lambda task: None)
    assert replay.call_count > 250
    assert_alike(replayed, kgcr.train(kg, architecture="complex", **settings).record.history, 2e-2)
