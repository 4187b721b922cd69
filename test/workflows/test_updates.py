"""Training on all links, going on from a model, and entities that a model has not seen."""

import pandas as pd
import pytest
import torch

from torch_kgcr import (
    InputError,
    as_scorer,
    ask,
    evaluate_links,
    load_model,
    predict,
    read_graph,
    save_model,
    train,
    workflows,
)

ROLES = ["head", "relation", "tail"]
QUICK = {"hidden_channels": 16, "epochs": 4, "batch_size": 500, "lr": 0.3, "max_length": 1, "fusion": True}


@pytest.fixture(scope="module")
def rows(umls):
    return umls.to_frame()[ROLES]


@pytest.fixture(scope="module")
def earlier(rows):
    """Last week's rows lack an entity and a relation."""
    return read_graph(rows[~rows.isin(["fungus", "uses"]).any(axis=1)])


@pytest.fixture(scope="module")
def old(earlier):
    return train(earlier, "n3", **QUICK)


@pytest.fixture(scope="module")
def for_use(earlier):
    return train(earlier, "n3", all_links=True, **QUICK)


def test_all_links_is_measured_before_they_are_added_and_never_after(for_use, old, earlier, tmp_path):
    save_model(for_use, tmp_path / "m")
    record = load_model(tmp_path / "m").record
    assert record.held_out["test"]["metrics"] == evaluate_links(old, earlier) and old.calibrator.num_links > 0
    assert record.links.shape[1] == earlier.full.num_edges and not torch.equal(
        for_use.node_emb.weight, old.node_emb.weight
    )
    with pytest.raises(InputError, match="trained on all links"):
        evaluate_links(load_model(tmp_path / "m"), earlier)


@pytest.mark.parametrize("architecture", ["distmult", "rules", "neurallp"])
def test_the_command_says_that_its_figures_are_from_before(architecture, cli, family, tmp_path):
    pd.DataFrame(family, columns=ROLES).to_csv(tmp_path / "g.csv", index=False)
    arguments = "train", tmp_path / "g.csv", "--architecture", architecture, "--epochs", 1, "--hidden-channels", 4
    plain = cli.json(*arguments, "--out", tmp_path / "plain")
    assert cli.json(*arguments, "--all-links", "--out", tmp_path / "m")["test"] == plain["test"]
    assert "before the held-out links were added" in cli(
        *arguments[:2], "--from", tmp_path / "m", "--epochs", 1, "--out", tmp_path / "m"
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["g.csv", "m", "plain"]


def test_a_new_entity_is_answered_for_from_its_links(old, rows):
    own = rows.isin(["fungus"]).any(axis=1)
    hidden = rows[own & (rows["head"] == "fungus")][::3]
    before, kg = old.node_emb.weight.clone(), read_graph(rows.drop(hidden.index), split=False)
    found = predict(old, kg, head="fungus", top=len(hidden))
    assert len(found.merge(hidden)) > 0.6 * len(hidden) and torch.equal(old.node_emb.weight, before)
    assert (predict(old, kg, top=200)[ROLES] == "fungus").any(axis=1).sum() < 100
    answers = [a.entity for a in ask(kg, "SELECT ?x { :fungus :causes ?x }", old) if not a.known]
    assert answers[0] in set(hidden.query("relation == 'causes'")["tail"])


def test_an_entity_that_left_the_graph_is_not_predicted(old, earlier):
    frame = earlier.to_frame()[ROLES]
    kg = read_graph(frame[~frame.isin(["virus"]).any(axis=1)], split=False)
    assert "virus" not in predict(old, kg, top=300)[ROLES].to_numpy()


def test_from_takes_a_new_entity_keeps_what_was_learned_and_leaks_nothing(old, earlier, rows, tmp_path):
    kg, before = read_graph(rows.query("relation != 'uses'")), old.node_emb.weight.clone()
    result = workflows.train(kg, tmp_path / "m", start=old)
    new = load_model(tmp_path / "m")
    assert new.record.entities[-1] == "fungus" and len(new.record.history) == 1
    assert torch.cosine_similarity(new.node_emb.weight[:-1], before).min() > 0.9 and torch.equal(
        old.node_emb.weight, before
    )
    aligned = new.record.align(kg)
    metrics = evaluate_links(new, aligned)
    assert metrics == result.summary["test"] and metrics["mrr"] > evaluate_links(old, earlier)["mrr"] - 0.03
    assert (
        aligned.to_frame().query("split != 'train'").merge(earlier.to_frame().query("split == 'train'"), on=ROLES).empty
    )
    assert [rule.text(aligned) for rule in new.rules.rules(3, 50) if not rule.constants][:2] == [
        rule.text(earlier) for rule in old.rules.rules(3, 50) if not rule.constants
    ][:2]


def test_a_link_that_only_the_earlier_model_saw_cannot_measure_the_later(family):
    """NeuralLP has no table of entities, so it trains on after rows were deleted, and is not trained anew."""
    frame = read_graph(family).to_frame()
    old = train(read_graph(frame), architecture="neurallp", hidden_channels=4, epochs=1, max_steps=1)
    new = train(read_graph(frame[30:]), start=old)
    frame.loc[:29, "split"] = "test"
    with pytest.raises(InputError, match="trained on 30 of"):
        evaluate_links(new, new.record.align(read_graph(frame)))


def test_from_a_model_of_all_links_gives_another(for_use, rows):
    rows = rows.query("relation != 'uses'")
    new = train(read_graph(rows), start=for_use)
    assert (
        new.record.all_links
        and new.record.links.shape[1] == len(rows)
        and new.record.held_out == for_use.record.held_out
    )


def clubs(people):
    """Person i is in club i % 4, and has that club's colour."""
    return [
        (f"p{i}", relation, f"{kind}{i % 4}") for i in people for relation, kind in (("in", "club"), ("has", "hue"))
    ]


@pytest.mark.parametrize("architecture", ["cp", "transe", "rotate", "cible", "rules"])
def test_every_embedding_grows(architecture, other_family):
    model = train(read_graph(clubs(range(40))), architecture=architecture, hidden_channels=8, epochs=10, lr=0.5)
    frame = read_graph(clubs(range(40))).to_frame()
    newcomers = pd.DataFrame([(f"new{i}", "in", f"club{i}", "train") for i in range(4)], columns=frame.columns)
    grown = read_graph(pd.concat([frame, newcomers]))
    new = train(grown, start=model)
    aligned = new.record.align(grown)
    heads, hues = (torch.tensor(aligned.entities.ids_of(f"{kind}{i}" for i in range(4))) for kind in ("new", "hue"))
    scores = as_scorer(new, aligned.train).score_tails(heads, torch.full_like(heads, aligned.relations.index("has")))
    assert scores[:, hues].argmax(1).tolist() == [0, 1, 2, 3]  # Each newcomer gets the colour of their club.
    assert train(grown, start=model, all_links=True).record.links.shape[1] == grown.full.num_edges
    if architecture != "rules":
        with pytest.raises(InputError, match="from another graph"):
            train(read_graph(other_family), start=model)
