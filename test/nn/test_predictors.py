from functools import partial

import pytest
import torch
from oracles import graph_of
from torch_geometric.data import Data
from torch_geometric.nn import kge

from torch_kgcr import InputError, as_scorer, evaluate_links, read_graph
from torch_kgcr.graph import triples_of
from torch_kgcr.nn import CIBLE, CP, N3, CompilE, ComplEx, DistMult, RotatE, TransE

N, R = 5, 2
HEAD, REL, TAIL = torch.cartesian_prod(torch.arange(N), torch.arange(2 * R), torch.arange(N)).T


def all_scores(scorer):
    return scorer.score_tails(HEAD[::N], REL[::N]).flatten()


def check_parts(scorer, scores):
    """Factors sum to the score, also when their indices broadcast."""
    if scorer.view == "factorization":
        h, r, t = scorer.factors(HEAD[::N, None], REL[::N, None], TAIL.view(-1, N))
        torch.testing.assert_close((h * r * t).sum(-1).real.flatten(), scores, atol=1e-4, rtol=1e-4)


def test_complex_conjugates_the_tail():
    model = ComplEx(2, 1, 1)
    model.node_emb.weight.data = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    model.rel_emb.weight.data = torch.tensor([[0.0, 1.0], [0.0, 0.0]])
    assert model(*torch.tensor([[0], [0], [1]])).item() == ((1 + 2j) * 1j * (3 - 4j)).real == -2


@pytest.mark.parametrize("kind", [ComplEx, DistMult, CP, TransE, RotatE])
def test_all_scoring_paths_agree(kind):
    model = kind(N, R, 4, init_scale=1.0)
    torch.testing.assert_close(all_scores(model), model(HEAD, REL, TAIL), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        model.score_tails(HEAD, REL, torch.tensor([3, 1])), model.score_tails(HEAD, REL)[:, [3, 1]]
    )
    check_parts(model, all_scores(model))


def test_cible_adds_the_mean_closeness_of_other_heads():
    model = CIBLE(4, 1, 2, init_scale=1.0, train=graph_of([(0, 0, 3), (1, 0, 3), (2, 0, 3)], 4, 1))
    nodes, head, rel = model.node_emb.weight, torch.tensor([0]), torch.tensor([0])
    votes = sum(8 - (nodes[0] - nodes[other]).norm() for other in (1, 2)) / 3
    rotated = -(model.translate(head, rel) - nodes).norm(dim=1)
    torch.testing.assert_close(model.score_tails(head, rel)[0], rotated + 0.1 * votes * torch.eye(4)[3])


class Custom(kge.DistMult):
    def forward(self, head_index, rel_type, tail_index):
        return super().forward(head_index, rel_type, tail_index) + head_index


@pytest.mark.parametrize("kind", [kge.ComplEx, kge.DistMult, kge.TransE, kge.RotatE, Custom])
def test_an_inverse_hop_of_a_pyg_model_scores_heads(kind):
    model = kind(N, R, 4)
    expected = torch.where(REL < R, model(HEAD, REL % R, TAIL), model(TAIL, REL % R, HEAD))
    torch.testing.assert_close(all_scores(as_scorer(model)), expected, atol=1e-4, rtol=1e-4)
    if kind is not Custom:
        check_parts(as_scorer(model), expected)


@pytest.mark.parametrize("inverses", [False, True])
@pytest.mark.parametrize("name", ["ComplEx", "DistMult", "CP", "TransE", "RotatE"])
def test_a_pykeen_model_scores_as_it_predicts(name, inverses):
    from pykeen import models, triples

    factory = triples.CoreTriplesFactory(torch.tensor([[0, 0, 1], [3, 1, 4]]), N, R, create_inverse_triples=inverses)
    model = getattr(models, name)(triples_factory=factory, embedding_dim=4, random_seed=0)
    head, rel = HEAD[::N], REL[::N]
    tails, heads = model.predict_t(torch.stack([head, rel % R], 1)), model.predict_h(torch.stack([rel % R, head], 1))
    expected, scorer = torch.where(rel[:, None] < R, tails, heads), as_scorer(model)
    torch.testing.assert_close(all_scores(scorer), expected.flatten(), atol=1e-4, rtol=1e-4)
    check_parts(scorer, expected.flatten())


def test_link_metrics_equal_pykeens():
    from pykeen import datasets, evaluation, models

    dataset = datasets.Nations()
    model = models.ComplEx(triples_factory=dataset.training, embedding_dim=8, random_seed=0)
    known = [dataset.training.mapped_triples, dataset.validation.mapped_triples]
    theirs = evaluation.RankBasedEvaluator().evaluate(
        model, dataset.testing.mapped_triples, additional_filter_triples=known, use_tqdm=False, batch_size=64
    )
    for metric, value in evaluate_links(model, read_graph(dataset)).items():
        assert value == pytest.approx(theirs.get_metric(f"both.realistic.{metric}"), abs=1e-5)


def test_an_unsuitable_model_is_refused():
    with pytest.raises(InputError, match="cannot score links with Linear"):
        as_scorer(torch.nn.Linear(2, 2))


@pytest.mark.parametrize("kind", [kge.ComplEx, kge.DistMult, partial(ComplEx, init_scale=1.0)])
def test_compiled_and_bfloat16_models_score_and_regularise_as_plain_ones(kind, umls):
    model, facts = kind(135, 46, 8), triples_of(umls.train)[:, :100]

    def measure(model):
        torch.manual_seed(0)
        loss = CompilE(umls.train, 1.0)(model, *facts) + N3(0.1)(model, *facts)
        loss.backward()
        return loss.item(), evaluate_links(model, umls)["mr"]

    plain = measure(model)
    assert measure(torch.compile(model, backend="eager")) == plain
    assert measure(model.bfloat16()) == pytest.approx(plain, rel=0.03)


def test_dropout_is_off_inside_as_scorer(umls):
    class Noisy(kge.DistMult):
        def forward(self, *triples):
            return torch.nn.functional.dropout(super().forward(*triples), 0.5, self.training)

    model = Noisy(135, 46, 2)
    assert evaluate_links(as_scorer(model), umls, max_links=50) == evaluate_links(model, umls, max_links=50)
    assert model.training


def test_rel_link_pred_data_serves_as_it_is(umls):
    data = Data(edge_index=umls.full.edge_index.repeat(1, 2), num_nodes=135)
    data.edge_type = torch.cat([umls.full.edge_type, umls.full.edge_type + 46])
    for stem, part in (("train", umls.train), ("valid", umls.val), ("test", umls.test)):
        data[f"{stem}_edge_index"], data[f"{stem}_edge_type"] = part.edge_index, part.edge_type
    model, facts, found = kge.DistMult(135, 46, 16), triples_of(umls.train)[:, :50], []
    for graph, train in ((data, data), (umls, umls.train)):
        torch.manual_seed(0)
        found.append((CompilE(train)(model, *facts).item(), evaluate_links(model, graph)))
    assert found[0] == found[1]


@pytest.mark.parametrize("kind", [ComplEx, kge.ComplEx])
def test_a_large_batch_scores_the_same_without_a_gradient(kind):
    """It then takes another matmul."""
    scorer, head = as_scorer(kind(6000, 2, 100)), torch.arange(128)
    expected = scorer.score_tails(head, head % 4)
    with torch.no_grad():
        torch.testing.assert_close(scorer.score_tails(head, head % 4), expected, atol=1e-5 * expected.max(), rtol=0)
