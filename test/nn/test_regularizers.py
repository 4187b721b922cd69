import random
from functools import partial

import pytest
import torch
from oracles import graph_of, random_links
from torch_geometric.nn import kge

from torch_kgcr import InputError, TripleIndex, evaluate_links, read_graph
from torch_kgcr.explain import composition_risk
from torch_kgcr.graph import triples_of
from torch_kgcr.nn import DURA, N3, CompilE, ComplEx, DistMult, TransE
from torch_kgcr.nn.regularizers.n3 import cubed_norms
from torch_kgcr.nn.regularizers.neighbors import SharedNeighbors
from torch_kgcr.nn.regularizers.risk import relative_residual
from torch_kgcr.nn.vectors import as_real


def one_complex(entity, relation):
    model = ComplEx(1, 1, 1)
    model.node_emb.weight.data, model.rel_emb.weight.data = torch.tensor([entity]), torch.tensor([relation] * 2)
    return model, *torch.zeros(3, 1, dtype=torch.long)


def test_n3_takes_the_modulus_of_complex_coordinates():
    model, *triple = one_complex([3.0, 4.0], [0.0, 0.0])
    loss = N3(1.0)(model, *triple)
    loss.backward()
    assert loss.item() == pytest.approx(2 * 5**3)
    assert model.node_emb.weight.grad.tolist() == [[2 * 3 * 5 * 3, 2 * 3 * 5 * 4]]
    assert model.rel_emb.weight.grad.abs().sum() == 0


def test_dura_by_hand():
    assert DURA(0.1)(*one_complex([3.0, 4.0], [0.0, 2.0])).item() == pytest.approx(0.1 * (0.5 * 50 + 1.5 * 200))


def test_table_2_of_the_paper():
    """Google and Alphabet have one CEO and orthogonal embeddings: a perfect fit, a wrong prediction, and risk 1."""
    google, alphabet, pichai, mountain_view, ceo, headquarters = 0, 1, 2, 3, 0, 1
    model = DistMult(4, 2, 2)
    model.node_emb.weight.data = torch.tensor([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0], [1.0, 0.0]])
    model.rel_emb.weight.data = torch.ones(4, 2)
    facts = [(google, ceo, pichai), (alphabet, ceo, pichai), (google, headquarters, mountain_view)]
    train, triples = graph_of(facts, 4, 2), torch.tensor(facts).T
    assert model(*triples).tolist() == [1, 1, 1]
    assert model(*torch.tensor([[alphabet], [headquarters], [mountain_view]])).item() == 0
    assert composition_risk(model, train, *triples).tolist() == [1, 1, 1]
    for mode in ("connected", "rt-hr"):
        assert CompilE(train, 1.0, mode)(model, *triples).item() == pytest.approx(1)
    model.node_emb.weight.data[alphabet] = torch.tensor([2.0, 0.0])
    assert composition_risk(model, train, *triples).tolist() == [0, 0, 1]


@pytest.mark.parametrize("mode", ["hr-rt", "rt-hr", "t-hrt", "h-hrt", "hr-t", "connected"])
def test_loss_and_gradient_equal_least_squares_over_all_neighbours(mode, device):
    links = random_links(random.Random(1), 6, 2, 12)
    facts = sorted(links | {(t, r + 2, h) for h, r, t in links})
    model = ComplEx(6, 2, 16, init_scale=1.0).to(device)
    shared, _, compared = mode.partition("-")

    def vector(fact):
        factors = model.factors(*torch.tensor(fact, device=device))
        return as_real(
            torch.stack([f for name, f in zip("hrt", factors, strict=True) if name in (compared or "hrt")]).prod(0)
        ).double()

    risks = []
    for h, r, t in facts:
        if mode == "connected":
            heads = {g for g, _, u in facts if g != h and any(f[0] == h and f[2] == u for f in facts)}
            neighbours = [(g, r, t) for g in heads if any(f[:2] == (g, r) for f in facts)]
        else:
            neighbours = [
                f for f in facts if f != (h, r, t) and all(f[i] == (h, r, t)[i] for i in map("hrt".index, shared))
            ]
        if neighbours:
            own, basis = vector((h, r, t)), torch.stack([vector(f) for f in neighbours], 1)
            risks.append((own - basis @ torch.linalg.pinv(basis) @ own).norm() / own.norm())
    expected = 0.5 * torch.stack(risks).mean()
    loss = CompilE(graph_of(links, 6, 2), 0.5, mode, neighbors=60)(model, *torch.tensor(facts, device=device).T)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
    ours, theirs = (torch.autograd.grad(value, model.node_emb.weight)[0] for value in (loss, expected))
    torch.testing.assert_close(ours, theirs, atol=1e-3 * theirs.abs().max(), rtol=0)


@pytest.mark.parametrize("kind", [kge.ComplEx, kge.DistMult, ComplEx])
def test_the_compiled_loops_draw_and_give_what_the_tensors_do(kind, umls, monkeypatch):
    model, facts, found = kind(135, 46, 16), TripleIndex(umls.train).triples()[:, ::50], []
    for is_compiled in (True, False):
        for name in ("compile", "neighbors"):
            monkeypatch.setattr(f"torch_kgcr.nn.regularizers.{name}.sizes_are_free", lambda _, own=is_compiled: own)
        torch.manual_seed(0)
        loss = CompilE(umls.train, 0.06, ["hr-rt", "rt-hr", "t-hrt"])(model, *facts)
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))])
        found.append([loss, gradient / gradient.norm(), gradient.norm().log()])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_factors_that_are_no_plain_lookups_give_the_same_risk(umls):
    class Broadcasting(DistMult):
        def factors(self, *triples):
            return torch.broadcast_tensors(*super().factors(*triples))

    risks = []
    for kind in (DistMult, Broadcasting):
        torch.manual_seed(0)
        risks.append(CompilE(umls.train, 1.0)(kind(135, 46, 32), *TripleIndex(umls.train).triples()[:, ::100]))
    torch.testing.assert_close(*risks)


def test_ten_neighbours_are_drawn_evenly_and_thirty_are_too_many():
    links = [(head, 0, 0) for head in range(1, 31)] + [(head, 0, 31) for head in range(31)]
    facts = torch.tensor([[1, 0, 0]] * 2000 + [[1, 0, 31]]).T
    (heads, _, _), mask = SharedNeighbors(TripleIndex(graph_of(links, 32, 1)), "rt", 30)(facts, 10)
    assert mask[:-1].all() and not mask[-1].any()
    assert (heads[:-1].sort().values.diff() > 0).all()  # No repeats, and never the fact itself.
    assert (torch.bincount(heads[:-1, 1:].flatten())[2:] / 2000 - 10 / 29).abs().max() < 0.05


@pytest.mark.parametrize("modes", [("hr-rt", "rt-hr"), "connected"])
@pytest.mark.parametrize("case", ["alone", "repeated", "zero", "some zero", "narrow", "empty", "autocast"])
def test_loss_and_gradients_stay_finite(case, modes, device):
    links = [(0, 0, 1)] if case == "alone" else [(head, 0, 0) for head in range(1, 9)]
    model = ComplEx(9, 1, 1 if case == "narrow" else 8).to(device)
    weight = model.node_emb.weight.data
    weight[: {"zero": 9, "some zero": 4}.get(case, 0)] = 0
    if case == "repeated":
        weight[:] = weight[0].clone()
    triples = torch.tensor(links, device=device).T[:, : 0 if case == "empty" else None]
    with torch.autocast(device, torch.bfloat16, enabled=case == "autocast"):
        loss = CompilE(graph_of(links, 9, 1), 1.0, modes)(model, *triples)
    loss.backward()
    assert 0 <= loss.item() <= 1 + 1e-6
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


def test_the_ridge_is_relative():
    vectors, mask = torch.tensor([[[3.0, 4.0], [1.0, 0.0], [1.0, 0.0]]]), torch.ones(1, 2, dtype=torch.bool)
    assert [relative_residual(vectors * scale, mask)[0].item() for scale in (1e-9, 1e3)] == pytest.approx([0.8, 0.8])


@pytest.mark.parametrize("modes", ["rt-hr", "connected"])
def test_memory_is_linear_with_a_hub(modes):
    links = [(head, 0, 0) for head in range(1, 100_001)]
    regularizer = CompilE(graph_of(links, 100_001, 1), 1.0, modes, skip_from=None)
    assert 0 < regularizer(ComplEx(100_001, 1, 16), *torch.tensor(links[:64]).T) < 1
    assert sum(buffer.numel() for buffer in regularizer.buffers()) < 30 * len(links)


def test_held_out_edges_are_no_neighbours():
    data = graph_of([(0, 0, 2), (1, 0, 2)], 3, 1)
    model, triple = kge.ComplEx(3, 1, 4), torch.tensor([[0], [0], [2]])
    assert CompilE(data)(model, *triple) > 0
    data.train_mask = torch.tensor([True, False])
    assert CompilE(data)(model, *triple) == 0


def test_the_model_tells_where_inverses_start():
    data = graph_of([(0, 0, 1), (0, 0, 2)], 3, 1)
    del data.num_relations
    assert CompilE(data, modes="rt-hr")(ComplEx(3, 5, 4), *torch.tensor([[1], [5], [0]])) > 0


def test_bad_input_is_named():
    data, triple = graph_of([(0, 0, 1)], 2, 1), torch.tensor([[0], [0], [1]])
    with pytest.raises(InputError, match="TransE is not a factorisation model"):
        CompilE(data)(TransE(2, 1, 4), *triple)
    with pytest.raises(InputError, match="from another graph"):
        CompilE(data)(ComplEx(3, 1, 4), *triple)
    with pytest.raises(InputError, match="unknown CompilE mode 'hr-h'"):
        CompilE(data, modes="hr-h")


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_n3s_first_and_second_derivatives_are_right(dtype):
    vectors = torch.randn(2, 3, dtype=dtype, requires_grad=True)
    for function in (cubed_norms, lambda x: cubed_norms(x.conj())):
        assert torch.autograd.gradcheck(function, vectors) and torch.autograd.gradgradcheck(function, vectors)


def test_the_risks_gradient_is_right_and_a_second_is_refused():
    vectors = torch.randn(3, 3, 6, dtype=torch.float64, requires_grad=True)
    mask = torch.tensor([[True, True], [True, False], [False, False]])
    assert torch.autograd.gradcheck(lambda x: relative_residual(x, mask)[0], vectors, atol=1e-4)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(relative_residual(vectors, mask)[0].sum(), vectors, create_graph=True)


def test_the_gradient_shrinks_with_tiny_embeddings_and_the_value_does_not():
    """The risk's own gradient grows as 1 / length, and the damping is length squared."""
    links, found = [(head, 0, 0) for head in range(1, 5)], []
    for scale in (1e-2, 1e-3):
        torch.manual_seed(0)
        model = ComplEx(5, 1, 8, init_scale=scale)
        loss = CompilE(graph_of(links, 5, 1), 1.0)(model, *torch.tensor(links).T)
        found.append((loss.item(), torch.autograd.grad(loss, model.node_emb.weight)[0].norm().item()))
    assert found[1] == pytest.approx((found[0][0], found[0][1] / 10), rel=1e-3)


def test_the_default_weight_sets_in_slowly_only_after_a_tiny_start():
    links = [(head, 0, 0) for head in range(1, 5)]  # 8 epochs are 16 calls with these four facts.
    graph, facts = graph_of(links, 5, 1), torch.tensor(links).T
    for scale, shares in ((1.0, [1] * 20), (1e-3, [min(1, (call / 16) ** 2) for call in range(1, 21)])):
        model, default = ComplEx(5, 1, 8, init_scale=scale), CompilE(graph)
        full = CompilE(graph, 0.06)(model, *facts).item()
        assert [default(model, *facts).item() / full for _ in shares] == pytest.approx(shares, rel=1e-3)


def test_a_large_weight_does_not_flatten_embeddings_that_start_tiny():
    kg = read_graph("kinships")
    model, regularizer = ComplEx(kg.num_nodes, kg.num_relations, 32), CompilE(kg.train, 0.5, max_facts=32)
    optimizer, facts = torch.optim.Adagrad(model.parameters(), lr=0.1), triples_of(kg.train)
    for batch in facts[:, torch.randint(facts.shape[1], (150, 200))].unbind(1):
        optimizer.zero_grad()
        (model.loss(*batch) + N3(0.01)(model, *batch) + regularizer(model, *batch)).backward()
        optimizer.step()
    assert evaluate_links(model, kg, "val")["mrr"] > 0.55  # Without the damping it is 0.13.


def test_a_large_weight_does_not_flatten_a_pyg_model():
    kg, found = read_graph("kinships"), []
    for ease_in in (True, False):
        torch.manual_seed(0)
        model, facts = kge.ComplEx(kg.num_nodes, kg.num_relations, 32), triples_of(kg.train)
        regularizer = CompilE(kg.train, 1.0, max_facts=32, ease_in=ease_in)
        optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1)
        for batch in facts[:, torch.randint(facts.shape[1], (150, 1000))].unbind(1):
            optimizer.zero_grad()
            (model.loss(*batch) + regularizer(model, *batch)).backward()
            optimizer.step()
        found.append(evaluate_links(model, kg, "val")["mrr"])
    assert found[0] > 0.5 > 0.25 > found[1]


@pytest.mark.parametrize(
    ("kind", "weight"),
    [(partial(ComplEx, init_scale=1e-3), 0.5), (kge.DistMult, None)],
)
def test_compiled_it_is_one_graph_with_the_eager_gradient_at_any_batch_size(kind, weight, device):
    """No fact has over ten neighbours, so none is drawn by chance."""
    links = sorted(random_links(random.Random(1), 8, 2, 30))
    graph, facts, model = graph_of(links, 8, 2), torch.tensor(links, device=device).T, kind(8, 2, 32).to(device)
    torch.compiler.reset()
    eager, compiled = (CompilE(graph, weight, "rt-hr").to(device) for _ in range(2))
    compiled.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    for size in (20, 7):
        terms = [regularizer(model, *facts[:, :size].clone()) for regularizer in (compiled, eager)]
        found, expected = (torch.autograd.grad(term, model.node_emb.weight)[0] for term in terms)
        assert terms[0].item() == pytest.approx(terms[1].item(), rel=1e-4)
        assert (found - expected).norm() < 1e-3 * expected.norm()


def test_a_new_regulariser_goes_on_from_a_state_dict():
    """The embeddings have grown since, so without the state it would take the full weight."""
    links = [(head, 0, 0) for head in range(1, 5)]
    graph, facts, model = graph_of(links, 5, 1), torch.tensor(links).T, ComplEx(5, 1, 8)
    first, resumed, fresh = CompilE(graph), CompilE(graph), CompilE(graph)
    first(model, *facts)
    model.node_emb.weight.data *= 1000
    resumed.load_state_dict(first.state_dict())
    fresh.load_state_dict({})  # What a checkpoint from 0.2.0 holds.
    terms = [regularizer(model, *facts).item() for regularizer in (first, resumed, fresh)]
    assert terms == pytest.approx([terms[2] * (2 / 16) ** 2] * 2 + [terms[2]], rel=1e-3)
