"""A model meets a graph with added rows or deleted rows, a part of its graph, or another graph with the same ids."""

import logging
import random

import pandas as pd
import pytest
import torch
from torch_geometric.nn import kge

from torch_kgcr import InputError, ask, evaluate_links, load_model, predict, read_graph, save_model, score, train
from torch_kgcr import workflows as flows
from torch_kgcr.explain import explain
from torch_kgcr.nn import BetaE, ComplEx
from torch_kgcr.training import Recipe, Record

ROLES = ["head", "relation", "tail"]
QUICK = {"hidden_channels": 32, "epochs": 15, "lr": 0.3, "n3": 0.02, "batch_size": 300}
# Person i is in team i % 12, and a team is in country i % 3. Where the first nine people live is missing.
TEAMS = [(f"p{i}", "member_of", f"t{i % 12}") for i in range(96)] + [
    (f"t{i}", "based_in", f"c{i % 3}") for i in range(12)
]
LINKS = TEAMS + [(f"p{i}", "lives_in", f"c{i % 3}") for i in range(9, 96)]
LINKS += [(f"p{i}", "skill", f"s{random.Random(i).randrange(20)}") for i in range(96)]
WRONG = [(f"p{i}", "lives_in", f"c{(i + 1) % 3}") for i in range(6)]
NEW_ROWS = [(f"n{i}", "member_of", f"t{i}") for i in range(8)]


def graph(train, val=(), test=()):
    """A graph that holds out every eighth link of LINKS beyond the teams, and ``val`` and ``test``."""
    held_out = LINKS[len(TEAMS) :: 8]
    splits = {"train": [link for link in train if link not in held_out]}
    return read_graph(splits | {"val": [*held_out[::2], *val], "test": [*held_out[1::2], *test]})


def shuffled(links):
    """The same names in other links."""
    rng, names = random.Random(0), sorted({name for head, _, tail in links for name in (head, tail)})
    return [(rng.choice(names), relation, rng.choice(names)) for _, relation, _ in links]


def triples(table):
    return set(table[ROLES].itertuples(index=False, name=None))


@pytest.fixture(scope="module")
def kg():
    return graph(LINKS)


@pytest.fixture(scope="module")
def misled():
    """A fusion that was trained on five wrong rows. The sixth was a test link."""
    return train(graph(LINKS + WRONG[:5], test=WRONG[5:]), "n3", fusion=True, max_length=2, **QUICK)


@pytest.fixture(scope="module")
def unlearned(misled, kg):
    return train(kg, start=misled, epochs=1)


@pytest.fixture(scope="module")
def rules(kg):
    return train(kg, architecture="rules", max_length=2)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (LINKS[::-1], ("same", 291, 0, 0)),
        (LINKS + NEW_ROWS, ("same", 291, 8, 0)),
        (LINKS[3:] + NEW_ROWS, ("same", 288, 8, 3)),
        (LINKS[:100], ("part", 100, 0, 191)),
        (NEW_ROWS, ("part", 0, 8, 291)),
        ([(f"p{i}", "skill", f"p{i + 1}") for i in range(8)], ("other", 0, 8, 0)),
        ([(head + "x", relation, tail + "x") for head, relation, tail in LINKS], ("other", 0, 291, 0)),
    ],
)
def test_the_comparison_counts_kept_added_and_deleted_links_by_name(rows, expected):
    change = Record.of(read_graph(LINKS, split=False), Recipe()).compare(read_graph(rows, split=False))
    assert (change.kind, change.kept, change.added.shape[1], change.deleted.shape[1]) == expected


def test_a_split_that_is_withheld_was_not_deleted(kg):
    """So a model of a benchmark can be asked to find the test links, given the other two files."""
    frame, record = kg.to_frame(), Record.of(kg, Recipe())
    assert record.compare(read_graph(frame.query("split != 'test'")[ROLES], split=False)).deleted.shape[1] == 0
    one_less = record.compare(read_graph(frame[:-1]))
    assert (one_less.deleted.shape[1], one_less.memorised.shape[1]) == (1, 0)


USES = {
    "predict": lambda model, kg: predict(model, kg),
    "score": lambda model, kg: score(model, kg, WRONG),
    "ask": lambda model, kg: ask(kg, "SELECT ?x { ?x :member_of ?y } LIMIT 1", model),
    "start": lambda model, kg: train(kg, start=model),
}
MEASURES = {
    "evaluate_links": lambda model, kg: evaluate_links(model, model.record.align(kg)),
    "evaluate": lambda model, kg: flows.evaluate(kg, model),
    "compare": lambda model, kg: flows.compare(kg, model),
    "explain": lambda model, kg: flows.explain(kg, model),
    "composition": lambda model, kg: explain(model, kg, "p0", "member_of"),
    "rules": lambda model, kg: flows.rules(kg, model),
    "train in place": lambda model, kg: train(model.record.align(kg), model=model.model),
}


@pytest.mark.parametrize("use", [*USES, *MEASURES])
def test_another_graph_with_the_same_ids_is_refused(use, misled):
    with pytest.raises(InputError, match="from another graph: this one has .* of the 273 links"):
        (USES | MEASURES)[use](misled, read_graph(shuffled(LINKS)))


@pytest.mark.parametrize("use", USES)
def test_new_rows_alone_are_refused_with_the_advice_to_give_the_old_ones(use, misled, rules):
    for model in (misled, rules):
        with pytest.raises(InputError, match="only its new rows; give the old rows too"):
            USES[use](model, read_graph(NEW_ROWS, split=False))


def test_rules_go_to_another_graph_with_the_same_ids(rules):
    """There the teams are called as people were here, and the people as teams."""
    swap = str.maketrans("pt", "tp")
    other = [(head.translate(swap), relation, tail.translate(swap)) for head, relation, tail in LINKS]
    found = predict(rules, read_graph(other), relation="lives_in", top=9)
    assert triples(found) == {(f"t{i}", "lives_in", f"c{i % 3}") for i in range(9)}


def test_deleted_rows_are_not_predicted_and_the_output_says_so(misled, kg, tmp_path, caplog):
    save_model(misled, tmp_path / "m")
    with caplog.at_level(logging.INFO, "torch_kgcr"):
        result = flows.predictions(kg, tmp_path / "m", relation="lives_in", top=10**6)
    found = triples(result.report.predictions.to_frame())
    assert not found & set(WRONG) and ("p6", "lives_in", "c1") in found and result.summary["deleted_links"] == 6
    assert "deleted since the model was trained: 6." in caplog.text and "trained on 5 of them" in repr(result)


@pytest.mark.parametrize("solver", ["calibrated", "cqd"])
def test_no_answer_rests_on_a_deleted_row(solver, misled, kg):
    for pattern in (":p0 :lives_in ?x", ":t0 ^:member_of/:lives_in ?x", ":t0 ^:member_of ?y . ?y :lives_in ?x"):
        question = f"SELECT {'?y ?x' if '?y' in pattern else '?x'} {{ {pattern} }}"
        links = [link for answer in ask(kg, question, misled, solver=solver) for link in answer.links]
        scores = [link["score"] for link in links if tuple(link[role] for role in ROLES) in WRONG]
        assert links and max(scores, default=0) < 1e-3


def test_a_learned_solver_gives_no_answer_that_a_deleted_row_gave(kg):
    before = graph(LINKS + WRONG)
    solver = BetaE(before.num_nodes, before.num_relations, 4, 8)
    solver.record = Record.of(before, Recipe("betae"))
    answers = ask(kg, "SELECT ?x { :p0 :lives_in ?x }", solver, top=kg.num_nodes)
    assert set(kg.entities) - {answer.entity for answer in answers} == {"c1"}


def test_the_models_own_training_links_are_not_scored_or_measured(misled, kg):
    true = [(f"p{i}", "lives_in", f"c{i % 3}") for i in (6, 7, 8)]
    false = [(f"p{i}", "lives_in", f"s{i}") for i in (6, 7, 8)]
    candidates = pd.DataFrame(WRONG + true + false, columns=ROLES).assign(label=[1] * 9 + [0] * 3)
    table = score(misled, kg, candidates)
    assert table["score"].isna().tolist() == [True] * 5 + [False] * 7 and "was trained on" in table["note"][0]
    assert table.attrs["metrics"]["labelled"] == 7


def test_from_unlearns_deleted_rows_as_a_new_model_would_not_know_them(misled, unlearned, kg):
    """The epochs that were given for an update do not shorten the new training."""
    new = train(unlearned.record.align(kg), "n3", fusion=True, max_length=misled.max_length, **QUICK)
    torch.testing.assert_close(unlearned.state_dict(), new.state_dict())
    assert unlearned.record.compare(kg).deleted.numel() == 0
    assert score(unlearned, kg, WRONG)["score"].max() < 0.2


def test_from_without_new_rows_changes_no_score(unlearned, kg):
    model = train(read_graph(kg.to_frame()[::-1]), start=train(kg, start=unlearned))
    pd.testing.assert_frame_equal(predict(model, kg, top=20), predict(unlearned, kg, top=20))
    assert not train(kg, start=model, epochs=1).node_emb.weight.equal(model.node_emb.weight)


def test_from_trains_anew_for_a_new_relation_so_that_a_random_one_scores_low(unlearned):
    rng = random.Random(0)
    met = sorted({(f"p{rng.randrange(96)}", "met", f"p{rng.randrange(96)}") for _ in range(100)})
    grown = graph(LINKS + met[10:], val=met[:10])
    model = train(grown, start=unlearned)
    assert len(model.record.history) == len(unlearned.record.history) and model.record.relations[-1] == "met"
    assert predict(model, grown, relation="met", top=1)["score"][0] < 0.2


def test_from_trains_anew_once_updates_add_up_or_a_relation_has_grown(kg):
    def with_people(count):
        return graph(LINKS + [(f"n{i}", "member_of", f"t{i % 12}") for i in range(count)])

    first = model = train(kg, "plain", hidden_channels=2, epochs=2)
    updates = []
    for count in (20, 40, 60, 80):
        model = train(with_people(count), start=model)
        updates.append(model.record.updates)
    # The first adds 0.08 + 1.5 * 20 / 288 of the epochs. The fourth would pass the 0.53 of one update of 30%.
    assert updates == pytest.approx([0.184, 0.362, 0, 0.166], abs=1e-3)
    assert train(with_people(45), start=first).record.updates == 0  # Those are 32% of member_of.


def test_a_model_that_no_recipe_builds_cannot_unlearn(kg):
    before = graph(LINKS + WRONG)
    model = train(before, "plain", model=kge.DistMult(before.num_nodes, before.num_relations, 2), epochs=1)
    with pytest.raises(InputError, match="cannot unlearn them. No recipe builds this DistMult"):
        train(kg, start=model)
    train(model.record.align(kg), "plain", model=model, epochs=1)
    assert model.record.compare(kg).memorised.shape[1] == 6


def test_another_graphs_model_is_replaced_only_with_overwrite(kg, cli, tmp_path):
    path, other = tmp_path / "m", tmp_path / "other.csv"
    save_model(ComplEx(kg.num_nodes, kg.num_relations, 2), path, kg)
    before = path.read_bytes()
    pd.DataFrame(shuffled(LINKS), columns=ROLES).to_csv(other, index=False)
    training = "train", other, "--architecture", "rules", "--out", path
    for command in (training, ("predict", other, "--save", path)):
        assert "another graph" in cli.error(*command) and path.read_bytes() == before
    cli(*training, "--overwrite")
    assert load_model(path).record.compare(read_graph(other)).kind == "same"
