import math
from functools import partial

import pytest
import torch
from oracles import TableModel, answer_set, fuzzy, graph_of, random_case
from torch_geometric.nn import kge

from torch_kgcr import Entity, InputError, evaluate_links, evaluate_queries, memory_budget, sample_queries
from torch_kgcr.nn import CQD, QTO, CalibratedCQD, ComplEx, CQDHybrid
from torch_kgcr.training import train_solver

N, R = 7, 2
a, b = Entity(0).follow(0), Entity(1).follow(1, inverse=True)


def setting(seed, device="cpu", scale=3.0):
    links, _, queries = random_case(seed, queries=12)
    table = scale * torch.randn(N, 2 * R, N, generator=torch.Generator().manual_seed(seed))
    known = links | {(t, r + R, h) for h, r, t in links}
    return TableModel(table).to(device), graph_of(links, N, R, device), known, queries


def check(solver, queries, link, tolerance=1e-5, **options):
    expected = [
        fuzzy(query, lambda h, r, inverse, t, negated: link(h, r + R * inverse, t, negated), N, **options)
        for query in queries
    ]
    for gradient in (True, False):
        with torch.set_grad_enabled(gradient):
            torch.testing.assert_close(solver(queries).cpu(), torch.tensor(expected), atol=tolerance, rtol=1e-4)


@pytest.mark.parametrize("t_norm", ["product", "min"])
@pytest.mark.parametrize("seed", range(3))
class TestAgainstEnumeration:
    @pytest.mark.parametrize("normalization", ["softmax", "sigmoid"])
    def test_cqd_and_hybrid(self, seed, t_norm, normalization, device):
        model, observed, known, queries = setting(seed, device)
        p = (model.table.softmax(2) if normalization == "softmax" else model.table.sigmoid()).tolist()
        check(CQD(model, observed, N, t_norm, normalization), queries, lambda h, r, t, _: p[h][r][t], t_norm=t_norm)
        hybrid = CQDHybrid(model, observed, N, t_norm, normalization, max_known=1)
        check(hybrid, queries, lambda h, r, t, _: 1 if (h, r, t) in known else 0.9 * p[h][r][t], t_norm=t_norm)

    def test_qto(self, seed, t_norm, device):
        model, observed, known, queries = setting(seed, device)
        softmax = model.table.softmax(2).tolist()

        def link(h, r, t, _):
            p = min(0.9999, softmax[h][r][t] * max(1, sum(k[:2] == (h, r) for k in known)))
            return 1 if (h, r, t) in known else p * (p >= 0.0002)

        check(QTO(model, observed, t_norm), queries, link, t_norm=t_norm, negate=lambda x: 1 - min(1, 3 * x))


@pytest.mark.parametrize("seed", range(3))
def test_calibrated_is_a_noisy_or_that_starts_from_qtos_odds(seed, device):
    model, observed, known, queries = setting(seed, device)
    softmax = model.table.softmax(2).tolist()

    def link(h, r, t, negated):
        odds = softmax[h][r][t] * max(1, sum(k[:2] == (h, r) for k in known))
        return (1 if negated else 0.3) if (h, r, t) in known else odds / (1 + odds)

    solver = CalibratedCQD(model, observed, N, observed_weight=0.3)
    check(solver, queries, link, 2e-5, over=lambda values: 1 - math.prod(1 - value for value in values))


def test_minmax_ranges_over_the_rows_of_the_beam():
    table = torch.zeros(3, 2, 3)
    table[:, 0] = torch.tensor([[0.0, 4.0, 2.0], [-2.0, 0.0, 2.0], [6.0, 0.0, 0.0]])
    # The beam is 1 (worth 1) and 2 (worth 0.5), whose rows span -2 to 6.
    assert CQD(TableModel(table), beam=2, normalization="minmax")([a.follow(0)]).tolist() == [[0.5, 0.25, 0.5]]


@pytest.mark.parametrize("mask", [-torch.inf, -1e9, -1e4])
@pytest.mark.parametrize("gradient", [False, True])
def test_a_masked_tail_does_not_stretch_the_range_of_min_max(mask, gradient, device):
    table = torch.zeros(4, 4, 4)
    table[0, 0] = torch.tensor([mask, 0.0, 4.0, 2.0])
    solver = CQD(TableModel(table).to(device))
    with torch.set_grad_enabled(gradient):
        assert solver([a]).tolist() == [[0, 0, 1, 0.5]]
    assert [links[0].score for links in solver.explain(a, [0, 3])] == [0, 0.5]


@pytest.mark.parametrize("kind", [CQD, CQDHybrid, CalibratedCQD])
def test_scores_may_be_a_transposed_tensor_and_the_default_type_float64(kind):
    model, observed, _, queries = setting(0)
    expected, plain = kind(model, observed)(queries), model.score_tails
    model.score_tails = lambda *rows: plain(*rows).T.contiguous().T
    torch.testing.assert_close(kind(model, observed)(queries), expected)
    if kind is not CalibratedCQD:
        torch.set_default_dtype(torch.float64)
        try:
            torch.testing.assert_close(kind(model, observed)(queries).float(), expected)
        finally:
            torch.set_default_dtype(torch.float32)


def test_by_default_a_positive_branch_takes_min_max_and_a_negated_one_a_softmax():
    table = torch.zeros(3, 4, 3)
    table[0, 0], table[1, 3] = torch.tensor([0.0, 4.0, 2.0]), torch.tensor([1.0, 2.0, 5.0]).log()
    model, nothing = TableModel(table), graph_of([(2, 1, 2)], 3, 2)
    # Min-max gives a 0, 1 and 0.5. The softmax of b is 1/8, 2/8 and 5/8, or 0.2, 0.4 and 1 of its largest.
    assert CQD(model)([a & ~b])[0].tolist() == pytest.approx([0, 1 - 0.4, 0])
    hybrid = [0, 0.9 * (1 - 0.9 * 2 / 8), 0.45 * (1 - 0.9 * 5 / 8)]
    assert CQDHybrid(model, nothing)([a & ~b])[0].tolist() == pytest.approx(hybrid)


@pytest.mark.parametrize("kind", [CQD, CQDHybrid])
@pytest.mark.parametrize("types", ["2p,2i,3i,pi,ip", "2in,3in,inp,pin"])
def test_the_default_is_within_a_hundredth_of_the_better_normalisation(kind, types, model, umls):
    queries = sample_queries(umls, types, sampling="classic", num_queries=100)
    auto, *others = (
        evaluate_queries(kind(model, umls.observed("test"), 16, normalization=name), queries, umls).mean("all")
        for name in ("auto", "softmax", "minmax")
    )
    assert auto > max(others) - 0.01


def test_training_through_the_hybrid_improves_its_model(umls):
    torch.manual_seed(0)
    model, val = ComplEx(135, 46, 16, init_scale=0.3), sample_queries(umls, "2i", 20, split="val")
    queries = sample_queries(umls, "1p,2p,2i", split="train", num_queries=300)
    assert evaluate_links(model, umls)["mrr"] < 0.1  # Chance is about 0.05.
    train_solver(CQDHybrid(model, umls.train, beam=4), umls, queries, val, epochs=6, lr=0.05, batch_size=150)
    assert evaluate_links(model, umls)["mrr"] > 0.3


def test_ties_in_a_beam_go_to_the_lower_id():
    table = torch.zeros(40, 4, 40)
    table[:, 1] = 9 * torch.eye(40)
    scores = CQD(TableModel(table), beam=3, normalization="softmax")([a.follow(1)])[0]
    assert (scores > scores.min()).nonzero().flatten().tolist() == [0, 1, 2]


def test_known_entities_do_not_use_up_the_beam():
    table = torch.full((5, 4, 5), -9.0)
    table[0, 0, 3] = table[3, 1, 4] = 9
    solver = CQDHybrid(TableModel(table), graph_of([(0, 0, 1), (0, 0, 2)], 5, 2), beam=1, normalization="sigmoid")
    assert solver([a.follow(1)])[0, 4].item() == pytest.approx(0.81, abs=1e-3)


@pytest.mark.parametrize("normalization", ["softmax", "sigmoid", "minmax"])
@pytest.mark.parametrize("seed", range(3))
def test_hybrid_gives_one_to_easy_answers_alone(seed, normalization):
    model, observed, known, queries = setting(seed, scale=40)
    wide = Entity(0).follow(0)
    for _ in range(12):
        wide |= a
    queries = [query for query in [*queries, wide] if "~" not in repr(query)]
    scores = CQDHybrid(model, observed, beam=1, normalization=normalization, max_known=1)(queries)
    assert [set((row == 1).nonzero().flatten().tolist()) for row in scores] == [
        answer_set(q, known, N) for q in queries
    ]


ALL = [
    partial(CQD, beam=3),
    partial(CQD, beam=3, normalization="softmax"),
    partial(CQDHybrid, beam=2),
    QTO,
    partial(CalibratedCQD, beam=3),
]


@pytest.mark.parametrize("kind", ALL)
class TestEverySolver:
    def test_scores_depend_on_neither_batch_nor_budget(self, kind, device):
        model, observed, _, queries = setting(5, device)
        queries += [Entity(e).follow(r).follow(0).follow(1) for e in range(N) for r in range(R)]
        solver = kind(model, observed)
        with torch.no_grad():
            alone = torch.cat([solver([query]) for query in queries])
            for budget in (1, 2000, "1GB"):
                with memory_budget(budget):
                    torch.testing.assert_close(solver(queries), alone)

    def test_extreme_scores_stay_truth_values(self, kind):
        model, observed, _, queries = setting(1)
        model.table.data = 40 * model.table.sign()
        scores = kind(model, observed)([a, b, a | b, *queries])
        assert ((scores >= 0) & (scores <= 1)).all()
        assert (scores[2] >= scores[:2]).all()

    def test_gradients_reach_the_model(self, kind):
        model, observed = ComplEx(N, R, 4, init_scale=1.0), setting(2)[1]
        solver, query = kind(model, observed), [(a.follow(1) & ~b).follow(0) | b]
        (gradient,) = torch.autograd.grad(solver(query).sum(), model.rel_emb.weight)
        step, values = 1e-4 * gradient / gradient.norm(), []
        with torch.no_grad():
            for shift in (step, -2 * step):
                model.rel_emb.weight += shift
                values.append(solver(query).sum().item())
        assert (values[0] - values[1]) / 2e-4 == pytest.approx(gradient.norm().item(), rel=0.02, abs=5e-3)

    def test_a_nan_is_not_hidden(self, kind):
        model, observed, _, _ = setting(1)
        for row in ((0, 0), (slice(None), 1)):
            broken = TableModel(model.table.detach().clone())
            broken.table.data[row] = torch.nan
            with torch.no_grad(), pytest.raises(InputError, match="NaN"):
                kind(broken, observed)([a.follow(1).follow(0)])


@pytest.mark.parametrize("kind", ALL[:4])
@pytest.mark.parametrize("seed", range(3))
def test_an_explanations_links_recombine_to_the_score(kind, seed, device):
    model, observed, known, _ = setting(seed, device)
    solver = kind(model, observed)
    alpha = getattr(solver, "negation_scale", 1)
    formulas = {
        a.follow(1).follow(0, inverse=True): lambda x, y, z: x * y * z,
        (a & b).follow(1): lambda x, y, z: x * y * z,
        (a | b).follow(1): lambda x, y, z: (x + y - x * y) * z,
        a.follow(1) & ~b: lambda x, y, z: x * y * (1 - min(1, alpha * z)),
    }
    for query, formula in formulas.items():
        for answer, (score, links) in enumerate(
            zip(solver([query])[0].tolist(), solver.explain(query, range(N)), strict=True)
        ):
            if score > 0:
                assert formula(*(link.score for link in links)) == pytest.approx(score, rel=1e-4, abs=1e-7)
                assert all(link.known == (link[:3] in known) for link in links)
                assert answer in (links[-1].head, links[-1].tail)


@pytest.mark.parametrize("kind", [CQD, CQDHybrid, QTO, CalibratedCQD])
def test_solvers_take_pyg_models_and_refuse_wrong_ids(kind):
    solver = kind(kge.RotatE(N, R, 4), setting(0)[1])
    assert solver([b.follow(0)]).shape == (1, N) and solver([]).shape == (0, N)
    with pytest.raises(InputError, match="relation id 2 is out of range"):
        solver([Entity(0).follow(R)])
    with pytest.raises(InputError, match="from another graph"):
        kind(kge.RotatE(N + 1, R, 4), setting(0)[1])


def test_qto_scores_a_row_once_while_it_is_cached(model, umls):
    queries, solver = sample_queries(umls, ["2p"], 20), QTO(model, umls.train)
    with torch.no_grad(), solver.caching():
        first, rows = solver(queries), solver.rows_scored
        assert torch.equal(solver(queries), first) and solver.rows_scored == rows


def test_calibrated_probabilities_add_up_to_the_held_out_links(model, umls):
    rel, head = torch.cartesian_prod(torch.arange(2 * umls.num_relations), torch.arange(umls.num_nodes)).T
    with torch.no_grad():
        fitted = CalibratedCQD(model, umls.train).probabilities(head, rel)
        again = CalibratedCQD(
            TableModel(model.score_tails(head, rel).view(92, 135, 135).transpose(0, 1)), umls.train
        ).fit(umls)
        torch.testing.assert_close(again.probabilities(head, rel), fitted, atol=1e-2, rtol=0)
    first_stage = again.model.bind(umls.train).logits(head, rel, rerank=False).sigmoid()
    assert first_stage.sum().item() == pytest.approx(2 * umls.val.num_edges, rel=0.1)
