import random
from collections import Counter

import pytest
import torch
from oracles import graph_of, links_of, random_links
from torch_geometric.data import Data, HeteroData, InMemoryDataset
from torch_geometric.transforms import RandomLinkSplit

from torch_kgcr import InputError, KnowledgeGraph, evaluate_links, read_graph, train


def named(seed, size, count, relations="rs"):
    links = random_links(random.Random(seed), size, len(relations), count)
    return sorted((f"e{h}", relations[r], f"e{t}") for h, r, t in links)


def splits(links, **options):
    return {(h, r, t): split for h, r, t, split in read_graph(links, **options).to_frame().to_numpy()}


def test_a_split_is_about_80_10_10_and_goes_by_its_seed():
    links = named(0, 200, 4000)
    counts = Counter(splits(links).values())
    assert counts["val"] == pytest.approx(400, rel=0.15) and counts["test"] == pytest.approx(400, rel=0.15)
    other = splits(links, split_seed=1)
    assert sum(split == other[link] == "test" for link, split in splits(links).items()) < 70


def test_the_hash_never_changes():
    """A new one would hold out links that saved models were trained on."""
    chain = splits([(f"e{i}", "r", f"e{i + 1}") for i in range(40)])
    assert [head for (head, _, _), split in chain.items() if split == "test"] == ["e3", "e6", "e13", "e26", "e28"]


def test_every_entity_and_relation_stays_in_train():
    links = [(f"e{i}", "r" if i % 5 else f"r{i}", f"e{i + 1}") for i in range(300)]
    kg = read_graph(links)
    assert (kg.train.edge_index.unique().numel(), kg.train.edge_type.unique().numel()) == (301, 61)
    assert min(kg.val.num_edges, kg.test.num_edges) > 10
    with pytest.raises(InputError, match="too few links to hold out"):
        read_graph(links[:4])


@pytest.mark.parametrize("seed", range(20))
def test_a_tiny_graph_has_all_three_splits(seed):
    assert set(splits(named(0, 4, 20), split_seed=seed).values()) == {"train", "val", "test"}


def test_the_order_of_rows_does_not_matter_and_new_rows_move_almost_none():
    links = named(0, 300, 3000)
    before = splits(links)
    assert splits(random.Random(0).sample(links, len(links))) == before
    after = splits([("new", "q", "e0"), *named(1, 310, 300), *links])
    assert sum(after[link] != split for link, split in before.items()) <= 3


def test_mirrors_stay_together_and_other_links_between_two_entities_do_not():
    base = named(0, 150, 1000, "r")
    most = [link for i, link in enumerate(base) if i % 10]
    kinds = {
        "reverse": [(t, "r", h) for h, _, t in base],
        "duplicate": [(h, "copy", t) for h, _, t in most],
        "inverse": [(t, "back", h) for h, _, t in most],
        "half an inverse": [(t, "back", h) for h, _, t in base[::2]],
        "unrelated": [(h, "q", t) for h, _, t in base[::4]] + named(1, 150, 300, "q"),
    }
    for kind, extra in kinds.items():
        found = splits(base + extra)
        twin = {frozenset((h, t)): found[h, r, t] for h, r, t in base}
        parted = sum(found[h, r, t] != twin.get(frozenset((h, t)), found[h, r, t]) for h, r, t in extra)
        assert parted > 40 if kind == "unrelated" else parted == 0
        assert Counter(found.values())["test"] == pytest.approx(len(found) / 10, rel=0.25)


def test_random_links_stored_both_ways_score_as_chance():
    links = named(0, 120, 700)
    kg = read_graph(links + [(t, r, h) for h, r, t in links])
    assert evaluate_links(train(kg, "n3", hidden_channels=32, epochs=6), kg)["mrr"] < 0.1  # Chance is 0.045.


def test_mirrored_links_of_a_users_split():
    twins = [(f"p{i}", "parent", f"c{i}") for i in range(5)] + [(f"c{i}", "child", f"p{i}") for i in range(4)]
    kg = read_graph(
        {
            "train": [("a", "r", "b"), *twins],
            "val": [("c", "r", "d")],
            "test": [("b", "r", "a"), ("c4", "child", "p4"), ("d", "r", "c"), ("p0", "r", "c0"), ("a", "r", "a")],
        }
    )
    assert kg.mirrored("test").tolist() == [True, True, True, False, False]
    assert kg.mirrored("test", train_only=True).tolist() == [True, True, False, False, False]


def test_wn18rr_has_a_mirror_for_a_third_of_its_test_links(data):
    kg = read_graph(data / "wn18rr")
    train_links = links_of(kg.train)
    assert kg.mirrored(train_only=True).sum() == sum((t, r, h) in train_links for h, r, t in links_of(kg.test)) > 1000


def timed(times):
    links = [(f"e{i % 5}", f"r{i // 25 % 2}", f"e{(i // 5 + i // 50 * 5) % 10}") for i in range(100)]
    random.Random(0).shuffle(links)
    return {link: times[i * len(times) // 100] for i, link in enumerate(links)}


def by_time(times):
    return read_graph([(*link, time) for link, time in timed(times).items()], temporal=True)


def test_a_cut_by_time_never_goes_through_a_large_tie():
    years = [2020, 2021, 2022, 2023, 2024]
    frame = by_time(years).to_frame()
    assert {(timed(years)[h, r, t], split) for h, r, t, split in frame.to_numpy()} == set(
        zip(years, ["train"] * 3 + ["val", "test"], strict=True)
    )
    with pytest.raises(InputError, match="only 1 distinct time,"):
        by_time(["2024-01-01"])


@pytest.mark.parametrize(
    "times",
    [
        "12.2015 01.2016 02.2016",
        "31122015 01012016 02012016",
        "2015.8 2015.9 2015.10",
        "2015.1 2015.10 2015.40",
        "311215 010116 020116",
        "1215 0116 0216",
    ],
)
def test_dates_that_look_like_numbers_are_refused(times):
    with pytest.raises(InputError, match="may be a number or a date"):
        by_time(times.split())


LINKS = set(random.Random(0).sample([(h, (h + t) % 3, t) for h in range(40) for t in range(h)], 200))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"neg_sampling_ratio": 0},
        {"add_negative_train_samples": False},
        {"split_labels": True},
        {"disjoint_train_ratio": 0.3},
        {"key": "edge_type"},
        {"key": "target"},
    ],
)
@pytest.mark.parametrize("relations", [1, 3])
def test_random_link_split_is_followed_without_its_false_links(options, relations):
    links = {(h, r % relations, t) for h, r, t in LINKS}
    data = graph_of(links, 40, relations)
    del data.num_relations
    if relations > 1:
        data[options.get("key", "edge_label")] = data.edge_type
    outputs = RandomLinkSplit(0.1, 0.2, **options)(data)
    for kg in (KnowledgeGraph(*outputs), read_graph(outputs)):
        assert [kg.split(split).num_edges for split in ("train", "val", "test")] == [140, 20, 40]
        assert links_of(kg.full) == links and kg.num_relations == relations
        assert not set(map(tuple, outputs[2].edge_index.T.tolist())) & {(h, t) for h, _, t in links_of(kg.test)}


def test_random_link_split_is_refused_where_it_lost_the_relations():
    outputs = RandomLinkSplit(0.1, 0.2)(graph_of(LINKS, 40, 3))
    with pytest.raises(InputError, match="edge_label = data.edge_type"):
        read_graph(outputs)
    with pytest.raises(InputError, match="pass all three"):
        read_graph(outputs[1])


def test_random_link_split_of_a_hetero_graph_loses_its_reversed_copies():
    edges = graph_of(LINKS, 40, 3).edge_index
    graph = HeteroData(a={"num_nodes": 40}, b={"num_nodes": 40})
    graph["a", "likes", "b"].edge_index, graph["b", "rev_likes", "a"].edge_index = edges, edges.flip(0)
    graph["a", "knows", "a"].edge_index = edges[:, :5]
    split = RandomLinkSplit(0.1, 0.2, edge_types=("a", "likes", "b"), rev_edge_types=("b", "rev_likes", "a"))
    counts = read_graph(split(graph)).to_frame().groupby(["relation", "split"]).size().to_dict()
    assert counts == {("knows", "train"): 5, ("likes", "train"): 140, ("likes", "val"): 20, ("likes", "test"): 40}


def test_a_test_mask_alone_is_followed_and_a_dataset_is_its_graph():
    data = graph_of(sorted(LINKS), 40, 3)
    data.test_mask = torch.arange(200) < 30
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate([data])
    for source in (data, dataset):
        kg = read_graph(source)
        assert (links_of(kg.test), kg.train.num_edges) == (set(sorted(LINKS)[:30]), 170)


def test_random_link_split_of_bare_edges_has_one_relation():
    kg = read_graph(RandomLinkSplit(0.1, 0.2)(Data(edge_index=graph_of(LINKS, 40, 3).edge_index, num_nodes=40)))
    assert repr(kg) == "KnowledgeGraph(entities=40, relations=1, train=140, val=20, test=40)"


def test_other_ways_to_hold_links_out_are_followed_or_refused():
    def given(**attributes):
        return read_graph(graph_of(sorted(LINKS), 40, 3).update(attributes))

    first = torch.arange(200) < 30
    assert given(valid_mask=first).val.num_edges == 30
    for name, value in {
        "test_edge_mask": first,
        "test_idx": torch.arange(30),
        "test_edge_index": torch.tensor([[1], [0]]),
        "split": first.long(),
        "edge_label": first.long(),
    }.items():
        with pytest.raises(InputError, match=f"the graph's {name} may"):
            given(**{name: value})
    of_nodes = given(train_idx=torch.arange(9), train_y=torch.ones(9), test_mask=torch.arange(40) < 5)
    assert links_of(of_nodes.test) == links_of(given().test)
