"""NBFNet, ULTRA and NeuralLP against their definitions, written out with no sharing and no compiled loop."""

import random

import pytest
import torch
import torch.nn.functional as F
from oracles import graph_of, random_links

from torch_kgcr import InputError, TripleIndex, load_model, memory_budget, read_graph
from torch_kgcr.evaluation.links import link_ranks
from torch_kgcr.graph import triples_of
from torch_kgcr.nn import ULTRA, NBFNet, NeuralLP
from torch_kgcr.nn.predictors.message_passing import aggregation, propagation
from torch_kgcr.nn.predictors.message_passing.ultra import relation_graph

N, R = 30, 3
LINKS = sorted(random_links(random.Random(0), N, R, 26))
BOTH_WAYS = [*LINKS, *((t, r + R, h) for h, r, t in LINKS)]
HEAD, REL = torch.tensor([LINKS[0][0], 7, LINKS[9][2], LINKS[-1][0]]), torch.tensor([4, 0, 4, 1])
EXAMPLE = graph_of([(0, 0, 1), (1, 1, 2), (0, 2, 2), (3, 0, 1), (3, 2, 4), (4, 1, 2)], 5, 3)


def nbfnet_row(model, head, rel):
    query = model.query.weight[rel]
    x = boundary = torch.outer((torch.arange(N) == head).float(), query)
    scale = torch.tensor([sum(t == v for _, _, t in BOTH_WAYS) + 1.0 for v in range(N)]).log()
    for layer in model.layers:
        weight, states = layer.relation(query).view(2 * R, -1) if model.dependent else layer.relation.weight, []
        for v, s in enumerate(scale / scale.mean()):
            sent = torch.stack([boundary[v], *(x[h] * weight[r] for h, r, t in BOTH_WAYS if t == v)])
            std = sent.var(0, correction=0).clamp(min=1e-6).sqrt()
            moments = torch.cat([sent.mean(0), sent.amax(0), sent.amin(0), std])
            states.append(torch.cat([x[v], moments, moments * s, moments / max(s, 0.01)]))
        x = x + layer.layer_norm(layer.linear(torch.stack(states))).relu()
    return model.mlp(torch.cat([x, query.expand(N, -1)], dim=1))[:, 0]


def gradients(model, scores):
    return torch.autograd.grad(scores.sin().sum(), list(model.parameters()))


@pytest.fixture(params=["compiled", "tensors"])
def either_version(request, monkeypatch):
    if request.param == "tensors":
        monkeypatch.setattr(aggregation, "can_compile", lambda tensor: False)


@pytest.mark.parametrize("dependent", [True, False])
def test_nbfnet_and_its_gradient_follow_the_definition(dependent, either_version):
    model = NBFNet(R, 5, 3, dependent)
    expected = torch.stack([nbfnet_row(model, *row) for row in zip(HEAD, REL, strict=True)])
    scorer, some = model.bind(graph_of(LINKS, N, R)), torch.randint(N, (4, 3))
    found = scorer.score_tails(HEAD, REL)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(scorer.score_tails(HEAD, REL, some), found.gather(1, some), atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(gradients(model, found), gradients(model, expected), atol=5e-3, rtol=5e-3)


def test_the_compiled_sum_has_the_gradient_of_the_tensor_one_on_two_threads(monkeypatch):
    graph, model = graph_of(random_links(random.Random(1), 1500, R, 3000), 1500, R), ULTRA(40, 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(aggregation.Edges, "spread", lambda self, mask: torch.ones_like(mask))
    compiled = gradients(model, model.bind(graph).score_tails(HEAD, REL) / 1500)
    monkeypatch.setattr(aggregation, "can_compile", lambda tensor: False)
    torch.testing.assert_close(
        compiled, gradients(model, model.bind(graph).score_tails(HEAD, REL) / 1500), atol=1e-4, rtol=1e-3
    )


@torch.no_grad()
def test_rows_of_one_relation_share_the_states_that_they_have_not_reached(monkeypatch):
    chain, targets = graph_of([(i, 0, i + 1) for i in range(99)], 100, 1), []
    aggregate = propagation.aggregate
    monkeypatch.setattr(propagation, "aggregate", lambda *given: targets.append(len(given[3][0])) or aggregate(*given))
    NBFNet(1, 4, 2).bind(chain).score_tails(torch.tensor([20, 50, 80]), torch.zeros(3, dtype=torch.long))
    assert targets == [100 + 3 * 3, 100 + 3 * 5]


@torch.no_grad()
@pytest.mark.parametrize("model", [lambda: NBFNet(R, 8, 3), lambda: ULTRA(8, 3), lambda: NeuralLP(R, 8)])
def test_scores_depend_on_neither_the_batch_nor_the_budget(model, either_version, device):
    scorer, head, rel = model().to(device).bind(graph_of(LINKS, N, R)), HEAD.to(device), REL.to(device)
    with memory_budget(20_000):
        alone = torch.cat([scorer.score_tails(head[i, None], rel[i, None]) for i in range(4)])
    torch.testing.assert_close(scorer.score_tails(head, rel), alone, atol=1e-4, rtol=1e-4)


def test_the_relation_graph_of_the_example_has_14_edges_of_each_type():
    assert relation_graph(TripleIndex(EXAMPLE)).kind.bincount().tolist() == [14] * 4


@torch.no_grad()
@pytest.mark.parametrize(
    ("weights", "head", "rel", "logits"),
    [
        ("ultra_3g", 3, 2, [0.9551, -6.8920, 1.8547, -1.4155, 1.4812]),
        ("ultra_3g", 2, 5, [0.8247, -7.4042, -4.9098, 1.3096, -2.6154]),
        ("ultra_4g", 3, 2, [2.5550, -7.3490, 5.5852, -2.0237, 2.6227]),
        ("ultraquery", 3, 2, [-5.8102, -5.6538, -1.0458, -2.8367, 2.5837]),
    ],
)
def test_ultra_gives_the_logits_of_the_authors_code(weights, head, rel, logits, data, either_version):
    scorer = load_model(data / "weights" / f"{weights}.pth").bind(EXAMPLE)
    assert scorer.score_tails(torch.tensor([head]), torch.tensor([rel]))[0].tolist() == pytest.approx(logits, abs=2e-4)


def test_ultra_has_its_published_mrr_on_an_inductive_graph(data):
    kg, model = read_graph(data / "grail" / "wn18rr_v1_ind"), load_model(data / "weights" / "ultra_3g.pth")
    links = torch.cat([triples_of(kg.val), triples_of(kg.test)], dim=1)
    assert (1 / link_ranks(model, TripleIndex(kg.full), links, observed=kg.train)).mean() == pytest.approx(
        0.593, abs=1e-3
    )


def test_a_paths_weight_is_the_mean_derivative_by_its_edges():
    scorer = NBFNet(3, 8, 2).bind(EXAMPLE)
    reasons = scorer.reasons(3, 2, 2)
    assert {tuple(reason.links) for reason in reasons} == {((3, 0, 1), (1, 1, 2)), ((3, 2, 4), (4, 1, 2))}
    receiver, step = scorer.edges.start.diff(), torch.zeros(2, 12, dtype=torch.float64)
    for layer, (head, _, tail) in enumerate(reasons[0].links):
        step[layer, (scorer.edges.sender == head) & (torch.repeat_interleave(receiver) == tail)] = 1e-6
    up, down = (scorer.double()._logits(*torch.tensor([[3], [2]]), torch.tensor([[2]]), 1 + s) for s in (step, -step))
    assert reasons[0].weight == pytest.approx((up - down).item() / 4e-6, abs=1e-4)


@torch.no_grad()
def test_neurallp_follows_the_definition():
    model, matrices = NeuralLP(R, 8, max_length=3), torch.zeros(2 * R, N, N)
    for head, rel, tail in BOTH_WAYS:
        matrices[rel, tail, head] = 1
    (operators,), (memories,) = model.attention(REL[:1])
    held = [F.one_hot(HEAD[0], N).float()]
    for step in range(3):
        written = torch.einsum("k,kij,j->i", operators[step], matrices, memories[step, : step + 1] @ torch.stack(held))
        held.append(written / written.sum())
    found = model.bind(graph_of(LINKS, N, R)).score_tails(HEAD, REL)[0].exp()
    torch.testing.assert_close(found, memories[3] @ torch.stack(held))
    rules = model.rules(int(REL[0]), top=1000)
    assert sum(rule.weight for rule in rules) + memories[3, 0] == pytest.approx(1) and len(rules) == 6 + 36 + 216


def test_a_network_refuses_a_graph_with_other_relations():
    with pytest.raises(InputError, match="has 2 relations, and this graph has 3"):
        NBFNet(2).bind(EXAMPLE)
