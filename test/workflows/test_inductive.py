"""Models that read the graph, as a user meets them: trained, saved, resumed, explained and taken to another graph."""

import hashlib

import pandas as pd
import pytest
import torch

from torch_kgcr import InputError, KnowledgeGraph, evaluate_links, load_model, read_graph, save_model, train
from torch_kgcr.graph import triples_of
from torch_kgcr.graph.negatives import others
from torch_kgcr.io import pretrained
from torch_kgcr.nn import ULTRA, NBFNet
from torch_kgcr.training import make_recipe
from torch_kgcr.training.binary import BinaryTask

SMALL = {"hidden_channels": 8, "num_layers": 2, "max_length": 2, "lr": 0.02, "negatives": 8}


@pytest.fixture(scope="module")
def files(family, other_family, tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    for name, links in (("one", family), ("other", other_family), ("more", [*other_family, ("q1", "likes", "q2")])):
        pd.DataFrame(links, columns=["head", "relation", "tail"]).to_csv(folder / f"{name}.csv", index=False)
    kg = read_graph(folder / "one.csv")
    for name in ("nbfnet", "ultra", "rules", "neurallp", "complex"):
        save_model(train(kg, architecture=name, epochs=3, **SMALL), folder / name)
    return folder


@pytest.mark.parametrize("name", ["nbfnet", "ultra", "rules", "neurallp"])
def test_a_model_without_entities_predicts_links_and_answers_queries_on_another_graph(name, files, cli):
    found = cli.json("evaluate", files / "other.csv", "--model", files / name, "--links")
    rows = pd.DataFrame(found["relations"]).set_index("relation")
    assert rows.loc["grandparent", "mrr"] > 0.3 > rows.loc["knows", "mrr"]
    assert (rows["mrr"] * rows["links"]).sum() / rows["links"].sum() == pytest.approx(found["test"]["mrr"])
    assert evaluate_links(load_model(files / name), read_graph(files / "other.csv")) == found["test"]
    rows = cli.json("evaluate", files / "other.csv", "--model", files / name, "--types", "2p", "--pairs", 5)["rows"]
    assert {row["reduces_to"]: row["pairs"] for row in rows} == {"1p": 5, "2p": 5, "all": 10, "balanced": 10}
    answers = cli.json("ask", files / "other.csv", "SELECT ?x { :q50 :parent ?x }", "--model", files / name)["answers"]
    assert len(answers) == 1 + 10 and all(answer["entity"][0] == "q" for answer in answers)  # One parent is known.


def test_names_that_a_model_cannot_score_are_refused(files, cli):
    assert "unknown entity 'q" in cli.error("evaluate", files / "other.csv", "--model", files / "complex", "--links")
    assert "unknown relation 'likes'" in cli.error(
        "evaluate", files / "more.csv", "--model", files / "nbfnet", "--links"
    )
    rows = cli.json("evaluate", files / "more.csv", "--model", files / "ultra", "--links")["relations"]
    mrr = {row["relation"]: row["mrr"] for row in rows}
    assert mrr["grandparent"] > 0.3 > mrr["knows"]  # The one follows a rule, and the other is random.
    assert "--beam does not go with --links" in cli.error("evaluate", "umls", "--model", "m", "--links", "--beam", 3)


@pytest.mark.parametrize("name", ["nbfnet", "ultra", "rules"])
def test_its_own_training_links_are_refused_as_held_out_under_any_ids(name, files, cli):
    assert "the split has changed" in cli.error(
        "evaluate", files / "one.csv", "--model", files / name, "--links", "--split-seed", 1
    )
    kg = read_graph(files / "one.csv", split_seed=1).sort_names()
    with pytest.raises(InputError, match="the split has changed"):
        evaluate_links(load_model(files / name), kg)


def test_rules_and_reasons_are_shown_by_name(files, cli, family):
    arguments = "explain", files / "one.csv", "--relation", "grandparent", "--model"
    assert cli.json(*arguments, files / "rules", "--rules")["rules"][0]["rule"].endswith("parent(X, A), parent(A, Y)")
    head, _, tail = next(link for link in family if link[:2] == ("p50", "grandparent"))
    for name in ("rules", "nbfnet"):
        reasons = cli.json(*arguments, files / name, "--head", head, "--tail", tail)["reasons"]
        links = [[tuple(link.values()) for link in reason["links"]] for reason in reasons]
        assert ["parent", "parent"] in [[link[1] for link in path] for path in links]
        assert all(set(path) <= set(family) - {(head, "grandparent", tail)} for path in links)
    assert "–parent→" in cli(*arguments, files / "rules", "--head", head, "--tail", tail)
    assert "has no rules" in cli.error(*arguments, files / "nbfnet", "--rules")
    assert "--tail" in cli.error(*arguments, files / "nbfnet", "--head", head)


@pytest.mark.parametrize("name", ["nbfnet", "neurallp", "rnnlogic"])
def test_training_resumes_to_the_same_model_which_a_file_keeps(name, family, tmp_path, quick_rnnlogic):
    kg, settings = read_graph(family), SMALL | {"architecture": name, "max_steps": 3}
    train(kg, epochs=1, checkpoint=tmp_path / "c", **settings)
    save_model(train(kg, epochs=2, checkpoint=tmp_path / "c", **settings), tmp_path / "m")
    torch.testing.assert_close(load_model(tmp_path / "m").state_dict(), train(kg, epochs=2, **settings).state_dict())


def test_a_step_hides_its_pairs_and_draws_every_false_tail_and_no_true_one(umls):
    recipe = make_recipe("default", umls, architecture="nbfnet", hide_pairs=True, negatives=3000)
    task = BinaryTask(NBFNet(46, 4, 1), umls, recipe)
    head, rel, tail = task.facts.facts(batch := task.batches(0)[0])
    with task.step(batch):
        assert not any(task.scorer.observed.contains(head, torch.full_like(rel, r), tail).any() for r in range(92))
    drawn = torch.zeros(len(head), 135, dtype=torch.bool).scatter_(
        1, others(*task.index.lookup(head, rel), (len(head), task.recipe.negatives), 135)[0], True
    )
    assert torch.equal(drawn, torch.ones_like(drawn).index_put_(task.index.lookup(head, rel), torch.tensor(False)))


def test_pairs_are_hidden_where_no_validation_link_is_joined(umls):
    train_links, val = triples_of(umls.train), triples_of(umls.val)
    apart = ~torch.isin(train_links[0] + train_links[2], (val[0] + val[2])[:20])
    cut = umls.with_splits([train_links[:, apart], val[:, :20], val[:, :0]])
    assert [make_recipe("default", kg, architecture="nbfnet").hide_pairs for kg in (umls, cut)] == [False, True]


def test_weights_are_downloaded_once_checked_and_fine_tuned(server, tmp_path, monkeypatch, files, cli):
    (folder, url), model = server, ULTRA()
    torch.save({"model": model.state_dict(), "optimizer": {}}, folder / "ultra_4g.pth")
    monkeypatch.setenv("KGCR_WEIGHTS_URL", url)
    monkeypatch.setenv("KGCR_CACHE", str(tmp_path / "cache"))
    with pytest.raises(InputError, match="checksum"):
        load_model("ultra_4g")
    monkeypatch.setitem(
        pretrained.CHECKSUMS, "ultra_4g", hashlib.sha256((folder / "ultra_4g.pth").read_bytes()).hexdigest()
    )
    torch.testing.assert_close(load_model("ultra_4g").state_dict(), model.state_dict())
    (folder / "ultra_4g.pth").unlink()
    assert "not zero-shot" in cli("evaluate", files / "other.csv", "--model", "ultra_4g", "--links")
    cli("train", files / "other.csv", "--from", "ultra_4g", "--epochs", 1, "--negatives", 2, "--out", tmp_path / "m")
    change = load_model(tmp_path / "m").entity_model.mlp[0].weight - model.entity_model.mlp[0].weight
    assert 0 < change.abs().max() < 0.03


@pytest.mark.parametrize("content", [b"", b"not a checkpoint", {"model": {"x": torch.ones(1)}}, [1], KnowledgeGraph])
def test_another_pth_file_is_refused(content, tmp_path):
    path = tmp_path / "weights.pth"
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    with pytest.raises(InputError, match="nor ULTRA's weights"):
        load_model(path)


def test_a_graph_with_most_of_the_same_names_gains_no_entities(files, family):
    part = read_graph([link for link in family if "p11" not in (link[0][:3], link[2][:3])], split=False)
    assert load_model(files / "nbfnet").record.align(part).entities == part.entities


def test_a_fusion_of_rules_goes_to_other_graphs_and_one_of_an_embedding_trains_on(files, tmp_path, cli):
    arguments = "train", files / "one.csv", "--epochs", 1, "--out", tmp_path / "m"
    cli(*arguments, "--architecture", "rules", "--fusion")
    assert cli.json("evaluate", files / "other.csv", "--model", tmp_path / "m", "--links")["test"]["mrr"] > 0.2
    cli(*arguments, "--hidden-channels", 4, "--recipe", "n3", "--fusion")
    cli(*arguments, "--from", tmp_path / "m", "--no-fusion")
    assert "val" not in cli.json(*arguments, "--from", tmp_path / "m", "--fusion")  # It was fitted on those.
