"""The solvers that are trained on queries, against their formulas written out for one query at a time."""

from math import pi

import pytest
import torch
import torch.nn.functional as F
from torch.distributions import Beta, kl_divergence

from torch_kgcr import AnyEntity, Entity, InputError, QuerySet, TripleIndex, answers, load_model, memory_budget
from torch_kgcr.graph import to_data
from torch_kgcr.nn import CLMPT, GNNQE, ULTRA, BetaE, ComplEx, ConE, UltraQuery
from torch_kgcr.query import QUERY_TYPES, parse_shape

LINKS = torch.tensor([(0, 0, 1), (1, 1, 2), (0, 2, 2), (3, 0, 1), (3, 2, 4), (4, 1, 2)]).T
GRAPH = to_data(LINKS, 5, 3)
A, B, C = Entity(0).follow(0), Entity(2).follow(1, inverse=True), Entity(3).follow(2)
SOLVERS = {
    "betae": lambda: BetaE(5, 3, 6, 16, margin=4.0),
    "cone": lambda: ConE(5, 3, 6, 16, margin=4.0),
    "clmpt": lambda: CLMPT(5, 3, 8, 16),
    "gnn-qe": lambda: GNNQE(3, 8, 2).bind(GRAPH),
    "gnn-qe, all layers": lambda: GNNQE(3, 8, 2, concat_layers=True).bind(GRAPH),
    "ultraquery": lambda: UltraQuery(ULTRA(8, 2), GRAPH, threshold=0.3),
}


def grounded(spelling):
    def pick(size):
        return int(torch.randint(size, ()))

    return parse_shape(spelling).rename(lambda _: pick(5), lambda _: (pick(3), bool(pick(2))))


def with_answers(queries):
    return QuerySet(QuerySet.of(queries).batches, answers(queries, GRAPH), split="train")


@torch.no_grad()
@pytest.mark.parametrize("name", SOLVERS)
def test_scores_depend_on_neither_the_batch_nor_the_budget(name, device):
    solver = SOLVERS[name]().to(device).eval()
    queries = [
        grounded(kind) for kind in [*QUERY_TYPES, "(a|b)&(c|d>)&~(e|f)", "*>&a", "a&~(b|c)>", "((a&b)>&~c)>"] * 2
    ]
    together = solver(queries)
    assert together.isfinite().all() and (together.std(1) > 0).all()
    assert torch.allclose(together, torch.cat([solver([query]) for query in queries]), atol=1e-3)
    with memory_budget(1000):
        assert torch.allclose(together, solver(queries), atol=1e-3)


@torch.no_grad()
def test_betae_is_the_margin_less_the_kl_of_torch_distributions():
    solver = SOLVERS["betae"]()

    def hop(source, rel):
        return (solver.projection(torch.cat([source, solver.relations[rel]])) + 1).clamp(min=0.05)

    def scores(query):
        return 4 - kl_divergence(Beta(*nodes.chunk(2, dim=1)), Beta(*query.chunk(2))).sum(1)

    nodes = (solver.nodes + 1).clamp(min=0.05)
    a, b, c = hop(nodes[0], 0), hop(nodes[2], 1 + 3), hop(nodes[3], 2)
    weight = solver.attention(branches := torch.stack([a, b, 1 / c])).softmax(0)
    met = torch.cat([(weight * half).sum(0) for half in branches.chunk(2, dim=1)])
    expected = [scores(a), scores(hop(met, 1)), scores(hop(a, 1)).maximum(scores(hop(c, 1))), scores(hop(a**0, 2))]
    queries = [A, (A & B & ~C).follow(1), (A | C).follow(1), AnyEntity().follow(2)]
    assert torch.allclose(solver(queries), torch.stack(expected), atol=1e-4)


@torch.no_grad()
def test_cones_distance_is_that_to_the_nearer_side_and_a_fiftieth_of_the_inside():
    solver = ConE(3, 1, 1, 4, margin=2.0)  # Angles are π tanh(x / 4), and the modulus starts at 2.
    solver.nodes[:, 0] = 4 * (torch.tensor([0, pi / 6, 2 * pi / 3]) / pi).atanh()
    inside, outside = torch.tensor([0, (2 - 3**0.5) ** 0.5 / 2, 0.5]), torch.tensor([0, 0, 0.5])
    assert torch.allclose(solver.compare(torch.tensor([[0, pi / 3]]), None)[0], 2 - 2 * (outside + 0.02 * inside))
    assert solver.negate(torch.tensor([[1.0, 0.5], [-1, 3]])).flatten().tolist() == pytest.approx(
        [1 - pi, pi - 0.5, pi - 1, pi - 3]
    )


@torch.no_grad()
def test_cone_follows_its_formulas():
    solver, rho = SOLVERS["cone"]().eval(), 1.0
    angle, (of_axis, of_aperture) = pi * (solver.nodes / rho).tanh(), (pi * solver.relations.tanh()).chunk(2, dim=1)

    def hop(entity, rel):
        y, z = solver.projection(torch.cat([angle[entity] + of_axis[rel], of_aperture[rel]])).chunk(2)
        return pi * y.tanh(), pi / 2 * ((2 * z).tanh() + 1)

    axis, aperture = map(torch.stack, zip(hop(0, 0), hop(2, 4), hop(3, 2), strict=True))
    sides = torch.cat([axis - aperture, axis + aperture], dim=1)
    axis = torch.polar(solver.attention(sides).softmax(0), axis).sum(0).angle()
    aperture = aperture.amin(0) * solver.narrowing[2](solver.narrowing[0](sides).relu().mean(0)).sigmoid()
    c, w = ((angle - axis) / 2).sin().abs(), (aperture / 2).sin().abs()
    outside = torch.minimum(*(((angle - axis + sign * aperture) / 2).sin().abs() for sign in (1, -1))) * (c >= w)
    expected = 4 - rho / 2 * (outside + 0.02 * c.minimum(w)).sum(1)
    assert torch.allclose(solver([A & B & C])[0], expected, atol=1e-5)


@torch.no_grad()
def test_clmpt_updates_every_variable_once_for_each_variable():
    model = ComplEx(5, 3, 8, init_scale=0.5)
    solver = SOLVERS["clmpt"]().start_from(model).eval()
    node, rel = (torch.view_as_complex(table.weight.view(-1, 8, 2)) for table in (model.node_emb, model.rel_emb))
    x, y = torch.view_as_complex(solver.existential.view(8, 2)), torch.view_as_complex(solver.free.view(8, 2))
    z = {"a": node[0], "b": node[3], "x": x, "z": x, "y": y}
    atoms = [("a", 0, "x", 1), ("x", 1, "z", 1), ("b", 2, "z", -1), ("z", 5, "y", 1)]

    def updated(v):
        tokens = [z[v]] + [s * z[h] * rel[r] for h, r, t, s in atoms if t == v]
        tokens += [s * z[t] * rel[r].conj() for h, r, t, s in atoms if h == v]
        return torch.view_as_complex(
            solver.encoder(torch.view_as_real(torch.stack(tokens)).view(1, -1, 16)).mean(1).view(8, 2)
        )

    for _ in range(3):
        z |= {v: updated(v) for v in "xzy"}
    expected = F.cosine_similarity(torch.view_as_real(z["y"]).view(1, 16), model.node_emb.weight)
    assert torch.allclose(solver([(A.follow(1) & ~C).follow(2, inverse=True)])[0], expected, atol=1e-5)


@pytest.mark.parametrize(("query", "words"), [(A & ~(B & C), "negates single links"), (A & Entity(1), "cannot fix")])
def test_clmpt_refuses_what_its_operators_lack(query, words):
    with pytest.raises(InputError, match=words):
        SOLVERS["clmpt"]()([query])


def test_unions_that_multiply_out_too_far_are_refused():
    with pytest.raises(InputError, match="more than 64 cases"):
        SOLVERS["betae"]()([grounded("&".join(["(a|b)"] * 7))])


@torch.no_grad()
@pytest.mark.parametrize("concat", [False, True])
def test_gnnqe_is_nbfnet_from_a_fuzzy_boundary_under_product_logic(concat):
    solver = GNNQE(3, 8, 2, concat_layers=concat).bind(GRAPH)
    network, edges = solver.network, TripleIndex(GRAPH).triples().T.tolist()
    scale = torch.tensor([sum(t == v for *_, t in edges) for v in range(5)]).log1p()
    scale = scale / scale.mean()

    def hop(p, q):
        query = network.query.weight[q]
        x = boundary = p[:, None] * query
        states = []
        for layer in network.layers:
            w, rows = layer.relation(query).view(6, 8), []
            for v in range(5):
                m = torch.stack([boundary[v], *(x[h] * w[r] for h, r, t in edges if t == v)])
                moments = torch.cat([m.mean(0), m.amax(0), m.amin(0), m.var(0, False).clamp(min=1e-6).sqrt()])
                rows.append(torch.cat([x[v], moments, moments * scale[v], moments / scale[v]]))
            states.append(x := x + layer.layer_norm(layer.linear(torch.stack(rows))).relu())
        return network.mlp(torch.cat([*(states if concat else [x]), query.expand(5, -1)], dim=1))[:, 0].sigmoid()

    a, b, c = (hop(torch.eye(5)[entity], q) for entity, q in ((0, 0), (2, 4), (3, 2)))
    expected = hop((a + b - a * b) * (1 - c), 1)
    assert torch.allclose(solver([((A | B) & ~C).follow(1)])[0].sigmoid(), expected, atol=1e-4)


@torch.no_grad()
def test_ultraquery_gives_the_reference_values(data):
    solver = load_model(data / "weights" / "ultraquery.pth").bind(GRAPH)
    one, two = solver([Entity(2).follow(2, inverse=True), Entity(3).follow(0).follow(1)])
    assert one.tolist() == pytest.approx([5.7885, -8.1895, -4.6178, -3.3608, -7.4132], abs=2e-4)
    assert two.sigmoid().tolist() == pytest.approx([0.0003, 0.0029, 0.9999, 0.0007, 0.0072], abs=1e-4)
    other = UltraQuery(load_model(data / "weights" / "ultra_3g.pth"), GRAPH)
    assert other.threshold == 0.8 and other([Entity(2).follow(2, inverse=True)])[0].tolist() == pytest.approx(
        [1.6345, -7.4020, -2.4586, 2.2501, -0.8073], abs=2e-4
    )


def test_the_fuzzy_loss_weighs_answers_alike_and_the_rest_by_their_softmax():
    solver, queries = GNNQE(3, 8, 2, dropout=0).bind(GRAPH), with_answers([Entity(1).follow(0, inverse=True), A])
    scores = solver(queries)[0]
    false = scores[[1, 2, 4]]
    expected = -F.logsigmoid(scores[[0, 3]]).mean() - ((false / 0.2).softmax(0) * F.logsigmoid(-false)).sum()
    assert solver.loss(queries)[0].item() == pytest.approx(expected.item() / 2, abs=1e-5)


def test_traversal_dropout_hides_the_links_of_each_hop_but_no_entitys_last():
    links = torch.cat([LINKS, torch.tensor([[1], [1], [5]])], dim=1)
    solver, seen = GNNQE(3, 8, 2, dropout=1.0).bind(to_data(links, 6, 3)), []
    solver.network_on = lambda index: seen.append(index.triples().T.tolist()) or GNNQE.network_on(solver, index)
    solver.score_batches(QuerySet.of([A.follow(1)]).batches, hiding=True)
    every = {*map(tuple, solver.observed.triples().T.tolist())}
    assert [every - {*map(tuple, kept)} for kept in seen] == [{(0, 0, 1), (1, 3, 0)}, {(1, 1, 2), (2, 4, 1)}]


def test_no_gradient_flows_into_a_hops_input():
    solver = SOLVERS["gnn-qe"]()
    solver([A.follow(1)]).sum().backward()
    assert solver.network.query.weight.grad.abs().sum(1).nonzero().flatten().tolist() == [1]


@pytest.mark.parametrize("name", ["betae", "cone"])
def test_the_margin_loss_takes_one_answer_and_only_non_answers(name):
    solver, query = SOLVERS[name]().eval(), Entity(1).follow(0, inverse=True) | Entity(2).follow(1, inverse=True)
    solver.nodes.data[[1, 3, 4]] = solver.nodes.data[
        0
    ].clone()  # Every answer is alike, and entity 2 is the only other.
    scores = solver([query])[0]
    expected = -(F.logsigmoid(scores[0]) + F.logsigmoid(-scores[2])) / 2
    assert solver.loss(with_answers([query, A]))[0].item() == pytest.approx(expected.item(), abs=1e-5)
    assert solver.query_weights(torch.tensor([5, 12])).tolist() == pytest.approx([1 / 3, 1 / 4])
