import random
from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pytest
import torch
from oracles import graph_of, links_of, random_links

from torch_kgcr import (
    InputError,
    Session,
    TripleIndex,
    evaluate_links,
    evaluate_queries,
    explain,
    load_model,
    memory_budget,
    read_graph,
    sample_queries,
    save_model,
    train,
)
from torch_kgcr.graph import random_split, triples_of
from torch_kgcr.nn import Composite, Fusion, make_solver

NODES, RELATIONS = 14, 2


def by_the_definition(links, peers):
    """The ``[N, N]`` weights and the residual ratios, by dense least squares for one entity after another."""
    facts = links + [(t, r + RELATIONS, h) for h, r, t in links]
    has = [{("near", e)} for e in range(NODES)]
    for h, r, t in facts:
        has[h] |= {("link", r, t), ("near", t), ("relation", r)}
    counts = Counter(feature for own in has for feature in own)
    x = np.array(
        [[(f in own) * (1 if f[0] == "link" else 0.3) ** 0.5 / n**0.125 for f, n in counts.items()] for own in has]
    )
    connects, length = np.array([f[0] != "relation" for f in counts]), np.linalg.norm(x, axis=1)
    scaled, weights, ratios = x / length[:, None] ** 0.5, np.zeros((NODES, NODES)), []
    for h in range(NODES):
        cosine = (x * connects) @ x[h] / length
        near = sorted((e for e in range(NODES) if e != h and cosine[e] > 0), key=lambda e: -round(cosine[e], 9))[:peers]
        system = scaled[near] @ scaled[near].T + length.mean() * np.eye(len(near))
        weights[h, near] = np.linalg.solve(system, scaled[near] @ scaled[h]) * (length[h] / length[near]) ** 0.5
        ratios.append(np.linalg.norm(x[h] - weights[h] @ x) / length[h])
    return torch.tensor(weights).float(), torch.tensor(ratios).float()


def adjacency(links):
    table = torch.zeros(2 * RELATIONS, NODES, NODES)
    for h, r, t in links:
        table[r, h, t] = table[r + RELATIONS, t, h] = 1
    return table


def without_kernels():
    stack = ExitStack()
    for name in ("neighbors", "weights", "sums"):
        stack.enter_context(patch(f"torch_kgcr.nn.predictors.composite.{name}.can_compile", lambda tensor: False))
    return stack


@pytest.mark.parametrize(
    ("budget", "context"), [("1GB", ExitStack), ("1GB", without_kernels), ("2KB", without_kernels)]
)
@pytest.mark.parametrize(("seed", "size", "peers"), [(0, 40, 100), (1, 40, 4), (2, 8, 100), (3, 0, 4)])
def test_scores_are_those_of_the_definition(seed, size, peers, budget, context):
    links = sorted(random_links(random.Random(seed), NODES, RELATIONS, size))
    (weights, ratios), table = by_the_definition(links, peers), adjacency(links)
    degree = 1 + table.sum((0, 2))
    weights *= (degree.mean() / degree)[:, None] ** 0.25
    rel, head = torch.cartesian_prod(torch.arange(2 * RELATIONS), torch.arange(NODES)).T
    with memory_budget(budget), context():
        scorer = Composite(peers).bind(graph_of(links, NODES, RELATIONS))
        scores = scorer.score_tails(head, rel)
    torch.testing.assert_close(scores, (weights @ table + table @ weights.T).flatten(0, 1), atol=2e-3, rtol=0)
    torch.testing.assert_close(scorer.weights.residual_ratio, ratios, atol=2e-3, rtol=0)


def test_the_kernels_and_the_tensors_meet_the_same_peers_at_hubs(umls, monkeypatch):
    monkeypatch.setattr("torch_kgcr.nn.predictors.composite.neighbors.MOST_MEMBERS", 5)
    compiled = Composite(30).bind(umls.train).weights
    with without_kernels():
        plain = Composite(30).bind(umls.train).weights
    assert torch.equal(compiled.peers, plain.peers)
    torch.testing.assert_close(compiled.values, plain.values)


@torch.no_grad()
def test_the_evidence_is_what_its_names_say():
    links = sorted(random_links(random.Random(0), NODES, RELATIONS, 40))
    (alpha, _), table = by_the_definition(links, 96), adjacency(links)
    head, rel, joins = torch.tensor([3, 5, 3]), torch.tensor([0, 0, 3]), table.sum(0)
    expected = {
        "head's sum": (alpha @ table)[rel, head],
        "tail's sum": (table @ alpha.T)[rel, head],
        "head's sum under any relation": (alpha @ joins)[head],
        "tail's sum under any relation": (joins @ alpha.T)[head],
        "head's weight on the other end": alpha[head],
        "tail's weight on the other end": alpha.T[head],
        "head's expected links": (table.sum(2) @ alpha.T)[rel, head, None].expand(-1, NODES) / 10,
        "tail's expected links": (table.sum(1) @ alpha.T)[rel] / 10,
        "resource allocation": 3 * (joins / joins.sum(1).clamp(min=1) @ joins)[head],
    }
    fusion = Fusion(Composite(discount=0), graph_of(links, NODES, RELATIONS), evidence={"composite": list(expected)})
    (tail, features, logit), _ = fusion.bound().shortlisted(head, rel)
    unsquashed = features.abs().expm1().copysign(features) / 200
    wanted = torch.stack([values.gather(1, tail) * logit.isfinite() for values in expected.values()], dim=2)
    torch.testing.assert_close(unsquashed, wanted, atol=5e-3, rtol=0)


def test_the_reasons_are_observed_links_whose_weights_add_up_to_the_score(umls):
    scorer, observed = Composite().bind(umls.train), set(links_of(umls.train))
    for head, rel, tail in triples_of(umls.test)[:, :5].T.tolist():
        for link in ((head, rel, tail), (tail, rel + 46, head)):
            reasons = scorer.reasons(*link, top=None)
            score = scorer.score_tails(*torch.tensor(link)[:2, None])[0, link[2]]
            assert sum(reason.weight for reason in reasons) == pytest.approx(float(score), abs=1e-5)
            assert {reason.links[0] for reason in reasons} <= observed and scorer.reasons(*link, top=2) == reasons[:2]


LANDS = [(land, "lies in", "America") for land in ("Panama", "Peru")] + [("Japan", "lies in", "Asia")]
LANDS += [("Panama", "speaks", "Spanish"), ("Peru", "speaks", "Spanish"), ("Japan", "speaks", "Japanese")]


@pytest.mark.parametrize(("place", "language"), [("America", "Spanish"), ("Asia", "Japanese")])
def test_one_model_takes_a_new_entity_and_a_changed_link_at_once(place, language):
    model = Composite()
    for own in ("Asia", place):
        kg = read_graph([*LANDS, ("Atlantis", "lies in", own)], split=False)
        row = torch.tensor([[kg.entities.index("Atlantis")], [kg.relations.index("speaks")]])
        best = int(model.bind(kg.train).score_tails(*row).argmax())
    assert kg.entities[best] == language


def test_the_weights_of_a_graph_are_solved_for_once_and_never_saved(umls, tmp_path):
    model = train(umls, architecture="composite", peers=50)
    assert model.bind(umls.train).weights is model.bind(umls.train).weights is not model.bind(umls.full).weights
    save_model(model, tmp_path / "m")
    loaded = load_model(tmp_path / "m")
    assert loaded.peers == 50 and not loaded.state_dict()
    assert evaluate_links(loaded, umls) == evaluate_links(model, umls)


@pytest.mark.parametrize("name", ["cqd", "cqd-hybrid", "qto", "fit", "calibrated"])
def test_every_solver_is_far_better_with_it_than_frequencies_are(name, umls):
    queries = sample_queries(umls, ["2p", "2i"], sampling="classic", num_queries=30)
    solvers = (
        make_solver(name, Composite(), umls.observed("test")),
        make_solver("frequency", None, umls.observed("test")),
    )
    ours, counts = (evaluate_queries(solver, queries, umls).mean("all") for solver in solvers)
    assert ours > counts + 0.15


def test_its_composition_lists_the_peers_that_have_the_relation(umls):
    head, rel, model = umls.entities.index("virus"), umls.relations.index("causes"), Composite(peers=10)
    alpha = model.bind(umls.train).peers_of(torch.tensor([head]))[0]
    peers = [e for e in TripleIndex(umls.train).heads(rel).tolist() if alpha[e]]
    rows = explain.explain(model, umls, "virus", "causes").entities
    assert {row["entity"]: row["weight"] for row in rows} == {umls.entities[e]: float(alpha[e]) for e in peers}


def test_the_commands_show_its_reasons(cli, tmp_path):
    cli("train", "umls", "--architecture", "composite", "--out", model := tmp_path / "m")
    question = "explain", "umls", "--model", model, "--head", "virus", "--relation", "causes"
    found = cli.json(*question, "--tail", "disease_or_syndrome", "--top", 1000)
    assert sum(reason["weight"] for reason in found["reasons"]) == pytest.approx(found["score"])
    assert any(reason["note"].startswith("virus is like bacterium") for reason in found["reasons"][:8])
    assert cli.json(*question)["entities"][0]["entity"] == "bacterium"
    link = cli.json("predict", "umls", "--model", model, "--head", "virus", "--relation", "causes")["links"][0]
    answers = cli.json("ask", "umls", "SELECT ?x { :virus :causes ?x }", "--model", model)["answers"]
    assert next(one["score"] for one in answers if not one["known"]) == pytest.approx(link["score"], abs=1e-4)
    assert "no weights to tune" in cli.error("train", "umls", "--architecture", "composite", "--tune", "--out", model)


def test_it_has_learned_nothing_that_another_split_or_a_part_of_its_graph_could_leak(umls):
    model, other = train(umls, architecture="composite"), random_split(umls, 5)
    assert evaluate_links(model, other) == evaluate_links(Composite(), other)
    part = umls.with_splits([triples_of(data)[:, :900] for data in (umls.train, umls.val, umls.test)])
    assert len(Session(part, model).predict(head="virus", top=3)) == 3


def test_quick_trains_no_embedding_beats_its_predictor_and_cites_peers(umls, tmp_path):
    model = train(umls, "quick")
    assert isinstance(model.model, Composite) and not model.record.history
    assert evaluate_links(model, umls)["mrr"] > evaluate_links(model.model, umls)["mrr"] + 0.04
    save_model(model, tmp_path / "m")
    table = Session(umls, tmp_path / "m").predict(top=5)
    assert table["reasons"].str.contains(" is like ").all() and table["rules"].all()
    with pytest.raises(InputError, match="the recipe quick trains no rotate"):
        train(umls, "quick", architecture="rotate")


def test_it_matches_the_papers_complex_on_fb15k_237(data):
    assert evaluate_links(Composite(peers=64), read_graph(data / "fb15k-237"), max_links=4000)["mrr"] > 0.34
