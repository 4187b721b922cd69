import random
import re
from copy import deepcopy
from unittest.mock import patch

import pytest
import torch
from conftest import family_links
from oracles import TableModel, graph_of, links_of, random_links
from torch_geometric.nn import kge

from torch_kgcr import (
    InputError,
    KnowledgeGraph,
    TripleIndex,
    evaluate_links,
    evaluate_queries,
    load_model,
    memory_budget,
    read_graph,
    sample_queries,
    save_model,
    train,
)
from torch_kgcr.graph import triples_of
from torch_kgcr.nn import N3, CalibratedCQD, ComplEx, EvidenceSource, Fusion, make_solver, register_evidence
from torch_kgcr.nn.fusion.calibrator import interpolated
from torch_kgcr.training import Pipeline, fit_fusion, make_recipe
from torch_kgcr.training.holdout import hold_out_training_links
from torch_kgcr.training.rules.constants import constant_rules
from torch_kgcr.training.shortlists import _thinned, shortlists_to_fit

QUICK = {"hidden_channels": 8, "epochs": 2, "batch_size": 500, "lr": 0.3, "max_length": 1, "fusion": True}
HEAD, REL = torch.tensor([0, 5, 5, 17]), torch.tensor([1, 50, 3, 1])


@pytest.fixture(scope="module")
def fusion(umls):
    return train(umls, "n3", **QUICK)


def test_only_the_default_recipe_without_an_architecture_is_a_fusion(umls):
    assert make_recipe("default", umls).fusion and make_recipe("n3", umls, fusion=True).fusion
    others = [("n3", {}), ("default", {"architecture": "complex"}), ("default", {"fusion": False})]
    assert not any(make_recipe(name, umls, **settings).fusion for name, settings in others)


def test_a_fusion_holds_an_embedding_of_all_training_links_and_beats_it(fusion, umls):
    plain = fusion.model
    assert fusion.node_emb is plain.node_emb and torch.equal(plain.record.links, triples_of(umls.train))
    assert [row["epoch"] for row in fusion.record.history] == [1, 2]  # One without the holdout links, and one with.
    assert N3(1)(fusion, HEAD, REL, HEAD) == N3(1)(plain, HEAD, REL, HEAD)
    assert evaluate_links(fusion, umls)["mrr"] > evaluate_links(plain, umls)["mrr"] + 0.1


def test_a_fusion_that_was_never_shown_the_test_links_does_as_well_on_them(fusion, umls):
    """They only filter the validation ranks, and the calibrator's sample of false links."""
    blind = train(
        umls.with_splits([triples_of(umls.train), triples_of(umls.val), triples_of(umls.test)[:, :0]]), "n3", **QUICK
    )
    assert evaluate_links(blind, umls)["mrr"] == pytest.approx(evaluate_links(fusion, umls)["mrr"], abs=0.02)
    assert torch.equal(blind.rules.weight, fusion.rules.weight) and fusion.fitted_on.numel() == 0


def test_the_holdout_model_never_sees_the_links_that_are_fitted_on(umls):
    holdout = hold_out_training_links(umls, 0)
    held = set(map(tuple, holdout.fitting.T.tolist()))
    assert set(links_of(holdout.graph.train)) == set(links_of(umls.train)) - held and 450 < len(held) < 600


@pytest.mark.parametrize("joined", [True, False])
def test_links_are_held_out_as_the_validation_links_were_cut(joined):
    pairs = {(h, t) for h, _, t in random_links(random.Random(0), 300, 1, 3000) if h < t}
    links = [(h, r, t) for h, t in sorted(pairs) for r in (0, 1)]
    held = set(links[::21]) if joined else {link for link in links if (link[0] + link[2]) % 10 == 0}
    kg = KnowledgeGraph(graph_of(set(links) - held, 300, 2), graph_of(held, 300, 2))
    part, (head, rel, tail), *_ = hold_out_training_links(kg, 0)
    share = TripleIndex(part.train).contains(head, 1 - rel, tail).float().mean()
    assert share > 0.7 if joined else share == 0


@torch.no_grad()
def test_the_probabilities_are_those_of_a_graph_that_lacks_a_tenth(fusion, umls):
    links = torch.cartesian_prod(torch.arange(135), torch.arange(46), torch.arange(135)).T
    odds = interpolated(fusion.bound().link_logits(links)[0], fusion.calibrator.curve).exp().view(-1, 135)
    chances = odds / (1 + odds + fusion.calibrator.saturation * odds)
    head, rel, _ = links[:, ::135]
    false = chances.index_put(TripleIndex(umls.full).lookup(head, rel), torch.tensor(0.0))
    found = chances[TripleIndex(umls.test).lookup(head, rel)].mean()
    # Calibrated chances miss as much of the true links as they put on false ones.
    assert false.sum() == pytest.approx((1 - float(found)) * umls.train.num_edges / 9, rel=0.3)


@torch.no_grad()
def test_an_observed_link_scores_highest_and_has_no_probability(fusion):
    head, rel = fusion.observed.split_key(fusion.observed.keys[::50])
    known, scores = fusion.observed.lookup(head, rel), fusion.score_tails(head, rel)
    assert torch.equal(scores[known], scores.amax(1)[known[0]]) and not fusion.probabilities(head, rel)[known].any()


@pytest.mark.parametrize("budget", ["1MB", "1GB"])
def test_scores_depend_on_neither_batch_budget_nor_cache_and_have_a_gradient(budget, fusion, umls):
    expected, scorer = fusion.score_tails(HEAD, REL), fusion.bind(umls.train)
    assert torch.autograd.grad(expected.sum(), fusion.node_emb.weight)[0].abs().sum() > 0
    with torch.no_grad(), memory_budget(budget):
        for rows in ([2], [0, 2], [3, 1, 1, 0, 2]):
            torch.testing.assert_close(scorer.score_tails(HEAD[rows], REL[rows]), expected[rows], atol=2e-3, rtol=1e-3)


@torch.no_grad()
def test_the_inverse_score_is_that_of_the_link_turned_around(umls):
    model, names = ComplEx(135, 46, 4, init_scale=1.0), ["cosine to the head", "inverse score"]
    (tail, features, logit), _ = Fusion(model, umls.train, evidence={"vectors": names}).bound().shortlisted(HEAD, REL)
    vectors = model.node_emb.weight
    cosine = torch.cosine_similarity(vectors[HEAD, None], vectors[tail], 2)
    expected = torch.stack([cosine, model(tail, (REL[:, None] + 46) % 92, HEAD[:, None])], dim=2)
    torch.testing.assert_close(features, expected * logit.isfinite()[..., None], atol=1e-4, rtol=1e-4)


@torch.no_grad()
@pytest.mark.parametrize("name", ["cqd", "cqd-hybrid", "qto", "calibrated"])
def test_every_solver_takes_a_fusion_and_is_saved_with_it(name, fusion, umls, tmp_path, monkeypatch):
    queries, solver = sample_queries(umls, ["2p", "2in"], 5), make_solver(name, fusion, umls.observed("test"))
    save_model(solver, tmp_path / "s")
    scores = solver(queries)
    assert torch.equal(load_model(tmp_path / "s")(queries), scores) and 0 < scores.max() <= 1
    monkeypatch.setattr(fusion, "rerank_beams", False)
    changed, paths = (
        (solver(queries) - scores).abs().amax(1) > 1e-4,
        queries.batches[queries.types.index("2p")].position,
    )
    assert changed[paths].any() and changed.sum() == changed[paths].sum()  # 2in has anchors only.


def test_pygs_model_is_fused_on_validation_links_and_then_not_measured_on_them(umls):
    model = kge.DistMult(135, 46, 4)
    fused = fit_fusion(Fusion(model, umls.train, max_length=1), umls)
    assert evaluate_links(fused, umls)["mrr"] > 0.4 > evaluate_links(model, umls)["mrr"]
    with pytest.raises(InputError, match="fitted on 489 of the val links"):
        evaluate_links(fused, umls, "val")
    with pytest.raises(InputError, match="measured on test links only"):
        evaluate_queries(make_solver("cqd", fused, umls.train), sample_queries(umls, ["1p"], 2, split="val"), umls)
    with pytest.raises(InputError, match="the split has changed"):
        evaluate_links(fused, KnowledgeGraph(umls.train, umls.test, umls.val))
    with pytest.raises(InputError, match="build it on kg.train"):
        fit_fusion(Fusion(model, umls.full), umls)


@torch.no_grad()
def drugs_and_proteins(val_links):
    """Scores that know the types and nothing else. Few links make some counts look telling by chance."""
    rng = random.Random(1)
    links = sorted({(rng.randrange(100), 0, 100 + rng.randrange(100)) for _ in range(1000)})
    links += [(200 + i % 100, 1, rng.randrange(100)) for i in range(1500)]
    links = rng.sample(sorted(set(links)), len(set(links)))
    kg = KnowledgeGraph(graph_of(links[val_links:], 300, 2), graph_of(links[:val_links], 300, 2))
    model = TableModel(0.3 * torch.randn(300, 4, 300))
    for rel, first in enumerate((100, 0, 0, 200)):
        model.table[:, rel, first : first + 100] += 2
    return kg, model


@pytest.mark.parametrize("val_links", [4, 100])
def test_with_few_links_no_protein_is_ranked_among_the_drugs(val_links):
    kg, model = drugs_and_proteins(val_links)
    fused, solver = fit_fusion(Fusion(model, kg.train, 2), kg), CalibratedCQD(model, kg.train).fit(kg)
    for scorer in (fused, solver):
        best = scorer.probabilities(torch.arange(100, 200), torch.full((100,), 2)).topk(50).indices
        assert best.max() < 100


@pytest.mark.parametrize(("stage", "repeated"), [("fit_reranker", 0), ("fit_calibrator", 0), ("mine_rules", 1)])
def test_an_interrupted_fusion_leaves_the_embedding_and_resumes_to_the_same(stage, repeated, fusion, umls, tmp_path):
    with patch(f"torch_kgcr.training.fusion.{stage}", side_effect=KeyboardInterrupt):
        partial = train(umls, "n3", checkpoint=tmp_path / "c", **QUICK)
    assert isinstance(partial, ComplEx) and partial.record.interrupted
    with patch("torch_kgcr.training.fusion.shortlists_to_fit", side_effect=shortlists_to_fit) as gathering:
        resumed = train(umls, "n3", checkpoint=tmp_path / "c", **QUICK)
    assert gathering.called == repeated and [path.name for path in tmp_path.iterdir()] == ["c"]
    torch.testing.assert_close(resumed.state_dict(), fusion.state_dict(), atol=0, rtol=0)


def test_a_checkpoint_of_all_training_links_is_finished_and_gets_a_holdout_model(umls, tmp_path, interrupt_epoch):
    """Release 0.2.0 began a fusion in that way."""
    train(umls, "n3", checkpoint=tmp_path / "c", **QUICK | {"fusion": False, "epochs": 1})
    plain, begun = train(umls, "n3", **QUICK | {"fusion": False}), interrupt_epoch(None)
    fusion = train(umls, "n3", checkpoint=tmp_path / "c", **QUICK)
    assert begun[:3] == [1, 0, 1] and torch.equal(fusion.node_emb.weight, plain.node_emb.weight)
    assert fusion.fitted_on.numel() == 0 < fusion.trust


def test_a_further_fold_is_hidden_from_the_graph_and_from_the_rules_with_constants(monkeypatch):
    monkeypatch.setattr("torch_kgcr.nn.fusion.sizes.SMALL_GRAPH_FOLDS", 3)
    kg = read_graph(family_links(size=150))
    with patch("torch_kgcr.training.folds.shortlists_to_fit", side_effect=shortlists_to_fit) as gathering:
        assert train(kg, "n3", **QUICK | {"max_length": 2}).trust > 0
    hidden = [set(links_of(call.args[1].data())) for call in gathering.call_args_list]
    assert len(hidden) == 2 and not hidden[0] & hidden[1]
    for call, fold in zip(gathering.call_args_list, hidden, strict=True):
        scorer = call.args[0]
        assert set(links_of(scorer.observed.data())) == set(links_of(kg.train)) - fold
        assert torch.equal(scorer.model.rules.constant_confidence, constant_rules(scorer.observed)[1])


def test_a_thinned_shortlist_stands_for_as_many_true_and_false_tails_as_the_whole():
    kind = torch.multinomial(torch.tensor([0.05, 0.85, 0.1]), 50 * 128, replacement=True).view(50, 128)
    place, true, false = _thinned(kind == 0, kind == 1, torch.rand(50, 128))
    assert place.shape == (50, 48) and place[:, :32].eq(torch.arange(32)).all()
    torch.testing.assert_close([true.sum(1), false.sum(1)], [(kind == i).sum(1).float() for i in (0, 1)])


def test_a_fusion_is_refused_where_no_validation_links_could_calibrate_it(umls):
    with pytest.raises(InputError, match="a fusion needs validation links"):
        train(umls.pooled(), "n3", val_links=0, **QUICK)


def test_further_training_drops_the_calibrator_of_a_bare_predictor(model, umls):
    assert model.fusion_state["calibrator.num_links"] > 0
    assert list(train(umls, start=model, epochs=1).fusion_state) == ["first_stage.weight"]


def test_a_pipeline_names_and_times_its_stages(umls):
    pipeline = Pipeline(umls, "n3", all_links=True, hidden_channels=4, epochs=1)
    assert repr(pipeline) == "1. Train the predictor\n2. Measure the model\n3. Train on all links"
    assert pipeline.run().record.all_links and re.fullmatch(r"(\d\. [\w ]+: [\d.]+ s\s?){3}", repr(pipeline))


@register_evidence("answer key")
class AnswerKey(EvidenceSource):
    """It knows that a true tail is 7 more than its head, which no other source can tell."""

    names = ("is 7 more",)

    def propose(self, rows):
        tail = (rows.head + 7 - 14 * rows.rel) % 400
        yield torch.arange(len(tail)) * 400 + tail, torch.ones(len(tail))

    def features(self, rows, tail):
        return (tail == (rows.head + 7 - 14 * rows.rel)[:, None] % 400)[..., None]


def test_a_new_source_proposes_tails_is_saved_by_name_and_may_gain_features(tmp_path, monkeypatch):
    links = [(i, 0, (i + 7) % 400) for i in range(400)]
    kg = KnowledgeGraph(*(graph_of(part, 400, 1) for part in (links[80:], links[:40], links[40:80])))
    monkeypatch.setattr("torch_kgcr.nn.fusion.sizes.SMALL_GRAPH_EPOCHS", 15)
    model = train(kg, "n3", evidence=["scores", "answer key"], **QUICK)
    assert evaluate_links(model, kg)["mrr"] > 0.9 > 0.2 > evaluate_links(model.model, kg)["mrr"]

    save_model(model, tmp_path / "m")
    expected, features = model.score_tails(HEAD, REL % 2), AnswerKey.features
    monkeypatch.setattr(AnswerKey, "names", ("new", "is 7 more"))
    monkeypatch.setattr(AnswerKey, "features", lambda self, rows, tail: [tail, features(self, rows, tail)[..., 0]])
    assert torch.equal(load_model(tmp_path / "m").score_tails(HEAD, REL % 2), expected)
    with pytest.raises(InputError, match="unknown evidence source 'rule'; did you mean 'rules'"):
        train(kg, evidence=["rule"])


def test_a_graph_with_too_few_links_to_hold_out_keeps_the_embeddings_order():
    kg = read_graph({"train": [("a", "r", "b"), ("b", "r", "c")], "val": [("a", "r", "c")], "test": [("c", "r", "a")]})
    model = train(kg, epochs=1, hidden_channels=2)
    assert model.trust == 0 and evaluate_links(model, kg) == evaluate_links(model.model, kg)


@torch.no_grad()
def test_a_fusion_takes_the_calls_of_an_embedding(fusion):
    scores, tails = fusion.score_tails(HEAD, REL), torch.tensor([7, 2, 9])
    torch.testing.assert_close(fusion.score_tails(HEAD, REL, tails), scores[:, tails])
    torch.testing.assert_close(fusion(HEAD[:, None], REL[:, None], tails), scores[:, tails], atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(deepcopy(fusion).double().score_tails(HEAD, REL), scores, atol=1e-2, rtol=1e-3)
    assert fusion.score_tails(HEAD[:0], REL[:0]).shape == (0, 135)
