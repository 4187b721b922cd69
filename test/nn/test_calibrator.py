"""What a probability means, and that it is cautious."""

import random

import pandas as pd
import pytest
import torch
from oracles import TableModel, graph_of

from torch_kgcr import KnowledgeGraph, Session, TripleIndex, predict, read_graph, score, train
from torch_kgcr.graph.prior import sample_by_prior
from torch_kgcr.nn import Calibrator, Fusion, Link
from torch_kgcr.nn.fusion.around import fit_on_validation_links
from torch_kgcr.nn.fusion.calibrator import KNOTS, interpolated
from torch_kgcr.nn.solvers.search.repeats import Formula

QUICK = {"hidden_channels": 16, "epochs": 8, "lr": 0.3, "alternatives": (), "max_length": 2}


def calibrator(**state):
    made = Calibrator(1)
    made.load_state_dict({name: torch.tensor(value) for name, value in state.items()}, strict=False)
    return made


def test_the_curve_is_linear_between_its_knots_and_has_slope_one_beyond():
    curve = torch.tensor([-8.0, -7, -3, -2, -1.5, 1, 4])
    torch.testing.assert_close(interpolated(torch.tensor(KNOTS), curve), curve)
    torch.testing.assert_close(interpolated(torch.tensor([-11.0, -5, 5]), curve), torch.tensor([-10.0, -5, 7]))


def test_whole_rows_get_the_same_probabilities():
    fitted = calibrator(curve=[-8, -7, -3, -2, -1.5, 1, 4], top_odds=0.5, saturation=2.0)
    logits = torch.cat([torch.linspace(-25, 8, 99), torch.tensor([-torch.inf])]).view(4, 25)
    torch.testing.assert_close(fitted.of_rows(logits, 0.2), fitted(logits, 0.2), rtol=1e-3, atol=0)


def test_the_correction_by_hand():
    third = torch.tensor([1 / 3]).log()
    assert calibrator(top_odds=1e9)(third).item() == pytest.approx(1 / 4)
    assert calibrator(top_odds=1.0)(third).item() == pytest.approx(
        1 / 3
    )  # As many again were true, and counted as false.
    assert calibrator(top_odds=1e9)(third, missing=0.25).item() == pytest.approx(1 / 2)
    rising = calibrator(curve=[-8, -7, -3, -2, -1.5, 1, 4], top_odds=0.5)(torch.linspace(-15, 8, 99).double())
    assert (rising.diff() > 0).all() and rising[-1] < 1


@pytest.mark.parametrize(
    ("odds", "top_odds", "expected"), [(0.05, 0.5, 1 / 9), (0.2, 0.5, 1 / 9), (0.05, 1e9, 1 / 21), (0.001, 0.5, 0.001)]
)
def test_after_training_on_all_links_the_probabilities_add_up_to_the_missing_links(odds, top_odds, expected):
    """With one candidate for each observed link, each has the chance 1/9, unless the evidence is against so many."""
    logit = torch.tensor([odds]).log()
    shifted = calibrator(top_odds=top_odds, histogram=[[float(logit)], [1.0]])
    assert shifted(logit).item() == pytest.approx(expected, rel=0.015)


@pytest.mark.parametrize("val_share", [0.03, 0.2])
def test_a_probability_is_the_true_chance_whatever_the_size_of_the_validation_split(val_share):
    """Links are drawn with known chances, and a tenth is lost. The model knows the chances, on a scale of its own."""
    chance = torch.sigmoid(torch.randn(250, 250) * 2 - 3).fill_diagonal_(0)
    links = (torch.rand(250, 250) < chance).nonzero()
    links = links[torch.randperm(len(links))][len(links) // 10 :].tolist()
    links = [(head, 0, tail) for head, tail in links]
    cut = int(val_share * len(links))
    kg = KnowledgeGraph(graph_of(links[cut:], 250, 1), graph_of(links[:cut], 250, 1))
    logits = chance.logit(1e-9)
    fusion = Fusion(TableModel(0.7 * torch.stack([logits, logits.T], dim=1) - 3), kg.train)
    fusion.first_stage.weight[:, 1:] = 0
    fit_on_validation_links(fusion, kg, first_stage=False)
    wanted = torch.tensor([0.1, 0.3, 0.6, 0.8])
    found = fusion.calibrator(0.7 * wanted.logit() - 3)
    torch.testing.assert_close(found, 0.1 * wanted / (1 - 0.9 * wanted), rtol=0.35, atol=0)
    rows = [row for row in fusion.calibrator.reliability_rows() if row["links"] > 40]
    assert rows and all(row["found"] == pytest.approx(row["predicted"], rel=0.5) for row in rows)


def test_a_sample_of_rows_by_their_prior_stands_for_all(umls):
    index, generator = TripleIndex(umls.train), torch.Generator().manual_seed(0)
    head, rel, weight = sample_by_prior(index, torch.arange(92), 1500, generator)
    assert (weight * index.span(head, rel)[1]).sum() == pytest.approx(len(index.tails), rel=0.05) and len(head) == 1500


def test_nobody_gets_a_second_blood_group():
    rng = random.Random(0)
    sizes = {"sex": 2, "born": 12, "blood": 4}
    kg = read_graph([(f"p{i}", rel, f"{rel}{rng.randrange(size)}") for i in range(200) for rel, size in sizes.items()])
    links = predict(None, kg, top=50, **QUICK)
    assert links["score"].max() < 0.3 and not (links["head"].str.startswith("p") & (links["score"] > 0.05)).any()


@pytest.mark.parametrize("seed", range(3))
def test_a_handful_of_links_gives_no_confident_score(seed):
    links = [(f"p{i}", "born_in", f"town{i % 4}") for i in range(12)]
    links += [(f"p{i}", "citizen_of", f"land{i % 2}") for i in range(12)]
    links += [(f"town{i}", "lies_in", f"land{i % 2}") for i in range(4)]
    assert predict(None, links, top=5, seed=seed, **QUICK)["score"].max() < 0.2


def test_two_cities_that_exclude_each_other_share_one_chance():
    """Everyone works in one city of their country. Of a new person, only the country is known."""
    links = [(f"city{i}", "part_of", f"land{i % 3}") for i in range(6)]
    links += [(f"p{i}", "works_in", f"city{i % 6}") for i in range(180)]
    links += [(f"p{i}", "lives_in", f"land{i % 3}") for i in range(180)]
    model = train(read_graph(links), all_links=True, **QUICK)
    candidates = pd.DataFrame({"head": "new", "relation": "works_in", "tail": ["city0", "city3", "city1"]})
    found = score(model, [*links, ("new", "lives_in", "land0")], candidates)["score"]
    assert found.sum() <= 1.01 and found[:2].between(0.25, 0.75).all() and found[2] < 0.1


def test_a_link_under_a_bare_embedding_has_one_probability(umls):
    session = Session(umls, train(umls, "n3", hidden_channels=16, epochs=2))
    best = session.predict(head="virus", relation="causes", top=1).iloc[0]
    answers = session.ask("SELECT ?x { :virus :causes ?x }")
    assert next(answer.score for answer in answers if answer.entity == best["tail"]) == pytest.approx(
        best["score"], 1e-3
    )
    assert "chance" in answers.meaning


def test_a_predicted_link_that_is_used_twice_counts_once(umls, model):
    """The answer is the anchor itself, by way of a link there and the same link back."""
    known = set(umls.to_frame().query("relation == 'causes'")["head"])
    session = Session(umls, model)
    head = next(name for name in umls.entities if name not in known)
    question = f"SELECT ?x {{ :{head} :causes ?y . ?x :causes ?y }}"
    (answer,) = [answer for answer in session.ask(question, top=135) if answer.entity == head]
    first, second = answer.links
    assert first["tail"] == second["tail"] and not first["known"]
    assert answer.worth == pytest.approx(first["score"], rel=0.05) and answer.score >= answer.worth > 0


def test_the_chance_of_a_union_whose_branches_share_a_link_by_hand():
    shared, left, right = (Link(0, relation, 1, chance, False) for relation, chance in enumerate((0.5, 0.4, 0.2)))
    union = Formula([Formula([shared, left]), Formula([shared, right])], is_union=True)
    assert union.chance_with_repeats() == pytest.approx(0.5 * (1 - 0.6 * 0.8))
    assert Formula([shared, left]).chance_with_repeats() is None
