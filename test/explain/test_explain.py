import random

import pytest
import torch
from oracles import graph_of, links_of, random_links
from scipy.stats import spearmanr
from torch_geometric.nn import kge

from torch_kgcr import InputError, KnowledgeGraph, as_scorer, ask, read_graph
from torch_kgcr.explain import analyze, composite_rationality, composition_weights, explain, residual_ratio
from torch_kgcr.nn import CIBLE, ComplEx, DistMult, TransE, make_solver
from torch_kgcr.nn.vectors import as_real

STAR = graph_of([(head, 0, 9) for head in range(7)], 10, 1)


@pytest.mark.parametrize("head", [2, 8])
@pytest.mark.parametrize("rank", [2, 8])
@pytest.mark.parametrize("kind", [ComplEx, kge.ComplEx])
def test_weights_are_the_minimum_norm_solution_without_the_head(kind, rank, head, device):
    model = kind(10, 1, rank).to(device)
    others, weights = composition_weights(model, STAR, head, 0)
    assert sorted(others.tolist()) == [e for e in range(7) if e != head] and (weights.diff() <= 0).all()
    ids = torch.arange(10, device=device)
    vectors = as_real(as_scorer(model).factors(ids, 0 * ids, ids)[0]).detach().double()
    torch.testing.assert_close(weights, torch.linalg.pinv(vectors[others].T) @ vectors[head])


def test_distances_and_prototypes_put_the_closest_first():
    transe, cible = TransE(10, 1, 2), CIBLE(10, 1, 1, train=STAR)
    for model in (transe, cible):
        model.node_emb.weight.data = torch.arange(10.0)[:, None] * torch.tensor([3.0, 4.0])
    assert composition_weights(transe, STAR, 6, 0)[1].tolist() == pytest.approx([5, 10, 15, 20, 25, 30], abs=1e-4)
    others, weights = composition_weights(cible, STAR, 6, 0)
    assert (others[0], weights.tolist()) == (5, [3, 0, 0, 0, 0, 0])


def test_residual_ratio_by_hand():
    model = DistMult(3, 1, 2)
    model.node_emb.weight.data, model.rel_emb.weight.data = (
        torch.tensor([[3.0, 2.0], [1.0, 0.0], [1.0, 2.0]]),
        torch.ones(2, 2),
    )
    train = graph_of([(0, 0, 2), (1, 0, 2)], 3, 1)
    # e = (3, 4), and the other head spans (1, 0). No other entity is a head of the inverse.
    assert residual_ratio(model, train, *torch.tensor([[0, 2], [0, 1], [2, 0]])).tolist() == pytest.approx([0.8, 1])


def test_rationality_is_the_mean_jaccard_of_the_top_eight():
    rng = random.Random(0)
    kg = KnowledgeGraph(
        graph_of(random_links(rng, 14, 2, 70), 14, 2), test=graph_of(random_links(rng, 14, 2, 9), 14, 2)
    )
    model, facts = ComplEx(14, 2, 3), {f for h, r, t in links_of(kg.train) for f in ((h, r, t), (t, r + 2, h))}
    sets, values = [{f[1:] for f in facts if f[0] == e} for e in range(14)], []
    for head, rel, _ in links_of(kg.test):
        result = explain(model, kg, head, rel)
        top = [int(row["entity"]) for row in result.entities]
        values.append(sum(len(sets[head] & sets[e]) / len(sets[head] | sets[e]) for e in top) / len(top))
        assert result.rationality == pytest.approx(values[-1])
        assert [row["connected"] for row in result.entities] == [
            bool({t for _, t in sets[head]} & {t for _, t in sets[e]}) for e in top
        ]
    assert composite_rationality(model, kg) == pytest.approx(sum(values) / len(values))


def test_the_analysis_correlates_risk_with_reciprocal_rank(model, umls):
    analysis = analyze(model, umls, max_links=30)
    assert (analysis.risk >= analysis.residual_ratio - 1e-5).all()  # Fewer entities compose no better.
    assert analysis.summary()["spearman_risk"] == spearmanr(analysis.risk, analysis.reciprocal_rank).statistic


def test_ask_knows_every_split_and_explains_each_answer(model, umls):
    frame = umls.to_frame()
    links = set(frame.iloc[:, :3].itertuples(index=False, name=None))
    answers = ask(umls, "SELECT ?x { :virus :causes/^:affects ?x }", model)
    known = {h for h, r, t in links if r == "affects" and ("virus", "causes", t) in links}
    assert [answer.known for answer in answers] == [True] * len(known) + [False] * 10
    assert {answer.entity for answer in answers if answer.known} == known
    for answer in answers:
        first, second = answer.links
        assert (first["head"], first["tail"], second["head"]) == ("virus", second["tail"], answer.entity)
        assert all(link["known"] == ((link["head"], link["relation"], link["tail"]) in links) for link in answer.links)
        assert answer.known == (first["known"] and second["known"])
    assert "<table" in answers._repr_html_()


@pytest.mark.parametrize("solver", ["calibrated", "cqd"])
def test_ask_never_predicts_what_a_known_link_rules_out(solver, model, umls):
    excluded = {answer.entity for answer in ask(umls, "SELECT ?x { :bacterium :causes ?x }")}
    question = "SELECT ?x { :virus :causes ?x MINUS { :bacterium :causes ?x } }"
    answers = {answer.entity for answer in ask(umls, question, model, solver=solver)}
    assert answers and excluded and not answers & excluded


def test_ask_works_on_a_graph_that_has_grown(model, umls):
    grown = read_graph([("virus", "causes", "new"), *umls.to_frame().iloc[:, :3].to_numpy()], split=False)
    question = "SELECT ?x { :virus :causes ?x }"
    before, after = ({answer.entity: answer.score for answer in ask(kg, question, model)} for kg in (umls, grown))
    assert after["new"] == 1 and len(after.keys() - before.keys()) <= 3
    assert not ask(grown, "SELECT ?x { ?x :causes :new }", model)[-1].known
    with pytest.raises(InputError, match="older than a name"):
        ask(grown, "SELECT ?x { ?x :causes :new }", make_solver("cqd", model, umls.train))


def test_ask_keeps_a_limit_and_suggests_names(model, umls):
    assert len(ask(umls, "SELECT ?x { :virus :causes ?x } LIMIT 2", model)) == 2
    with pytest.raises(InputError, match="did you mean 'virus'"):
        ask(umls, "SELECT ?x { :Viruss :causes ?x }")
