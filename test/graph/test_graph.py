import random
import sys

import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import graph_of, links_of, random_links
from torch_geometric.data import Data

from torch_kgcr import Entity, InputError, KnowledgeGraph, QuerySet, TripleIndex, connected, memory_budget, read_graph
from torch_kgcr.graph import graph_health, to_data
from torch_kgcr.graph.sparse import top_columns


@given(seed=st.integers(0, 999))
def test_the_index_lists_each_link_once_in_both_directions(seed, device):
    links = random_links(random.Random(seed), 6, 2, 15)
    index = TripleIndex(graph_of([*links, *links], 6, 3, device))
    both = links | {(t, r + 3, h) for h, r, t in links}
    head, rel = torch.cartesian_prod(torch.arange(6), torch.arange(6)).T.to(device)
    for budget in (1, "1GB"):  # With and without the table of rows.
        with memory_budget(budget):
            row, tail = index.lookup(head, rel)
        assert list(zip(head[row].tolist(), rel[row].tolist(), tail.tolist(), strict=True)) == sorted(both)


@given(seed=st.integers(0, 999), budget=st.sampled_from([1, "1GB"]))
def test_connected_is_equation_23(seed, budget, device):
    links, heads = random_links(random.Random(seed), 9, 2, 14), [3, 0, 3, 8]
    with memory_budget(budget):
        pairs = connected(graph_of(links, 9, 2, device), torch.tensor(heads, device=device))
    expected = {
        (i, g) for i, head in enumerate(heads) for h, _, t in links for g, _, u in links if h == head != g and t == u
    }
    assert list(map(tuple, pairs.T.tolist())) == sorted(expected)


@pytest.mark.parametrize(("compiled", "budget"), [(True, "1GB"), (False, "1GB"), (False, "1MB")])
def test_connected_is_scipys_product_on_a_graph_with_hubs(compiled, budget, monkeypatch):
    monkeypatch.setattr(sys.modules["torch_kgcr.graph.connected"], "can_compile", lambda tensor: compiled)
    head, tail, asked = torch.randint(9000, (20_000,)), (9000 ** torch.rand(20_000)).long(), torch.randint(9000, (200,))
    links = scipy.sparse.csr_matrix((torch.ones(20_000).numpy(), (head.numpy(), tail.numpy())), shape=(9000, 9000))
    expected = torch.from_numpy((links[asked.numpy()] @ links.T).toarray()).scatter(1, asked[:, None], 0).nonzero().T
    with memory_budget(budget):
        assert torch.equal(connected(to_data(torch.stack([head, 0 * head, tail]), 9000, 1), asked), expected)


def test_the_top_columns_of_long_rows_are_those_of_topk():
    values = torch.randn(5, 10_007)
    values[0, -1], values[1, 100:] = 9, -torch.inf
    assert torch.equal(top_columns(values, 96), values.topk(96).indices)


def test_edges_outside_the_train_mask_never_count():
    data = graph_of([(0, 0, 2), (1, 0, 2), (3, 0, 2)], 4, 1)
    data.train_mask, data.test_mask = torch.tensor([True, True, False]), torch.tensor([False, False, True])
    assert connected(data, torch.tensor([0])).tolist() == [[0], [1]]
    assert links_of(KnowledgeGraph(data).test) == {(3, 0, 2)}


def test_every_split_knows_all_relations():
    bare = [Data(edge_index=torch.tensor([[0], [1]]), edge_type=torch.tensor([r]), num_nodes=2) for r in (0, 2)]
    kg = KnowledgeGraph(bare[0], test=bare[1])
    assert kg.train.num_relations == kg.val.num_relations == kg.observed("test").num_relations == 3


def test_health_counts_what_would_mislead():
    kg = read_graph(
        {"train": [("a", "r", "b")] * 3, "val": [("a", "r", "b"), ("b", "s", "a")], "test": [("a", "r", "new")]}
    )
    assert graph_health(kg) == {
        "duplicate_rows": 2,
        "links_in_two_splits": 1,
        "held_out_entities_absent_from_train": 1,
        "held_out_links_with_reverse_in_train": 1,
    }
    assert links_of(kg.val) == {(1, 1, 0)}


def test_unknown_names_and_ids_get_one_message(umls):
    with pytest.raises(InputError, match="unknown relation 'treat'; did you mean 'treats'"):
        umls.encode([Entity("virus").follow("treat")])
    with pytest.raises(InputError, match="entity id 135 is out of range"):
        umls.encode([Entity(135).follow(0)])
    with pytest.raises(InputError, match="entity id -1 is out of range"):
        connected(umls.train, torch.tensor([-1]))
    with pytest.raises(InputError, match="kg.encode"):
        QuerySet.of([Entity("virus").follow("causes")])


def test_a_query_set_is_a_sequence():
    queries = [
        Entity(0).follow(1) & Entity(2).follow(0, inverse=True),
        Entity(3).follow(1),
        Entity(4).follow(0).follow(1),
    ]
    found = QuerySet.of(queries)
    assert list(found) == queries
    assert (found[-1], list(found[[2, 0, 2]])) == (queries[2], [queries[2], queries[0], queries[2]])
    assert list(found.select(["2p", "1p"])) == queries[1:]
