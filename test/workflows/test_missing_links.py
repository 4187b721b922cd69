"""predict, score and export, and what a probability means."""

import os
import random
import re
import shutil
import subprocess

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from torch_geometric.nn import kge

from torch_kgcr import InputError, ask, export, predict, read_graph, save_model, score, train, workflows
from torch_kgcr.evaluation.classification import auc, best_threshold, cross_validated, verdicts
from torch_kgcr.training import Recipe

ROLES = ["head", "relation", "tail"]
QUICK = {"hidden_channels": 16, "epochs": 6, "lr": 0.3, "alternatives": ()}
NASTY = '=HYPERLINK("x")<script>document.title="run"</script>'


def clinic():
    """A drug treats a disease if it binds the protein behind it. A fifth of those links are missing."""
    rng = random.Random(0)
    binds = [(f"d{i}", "binds", f"p{p}") for i in range(60) for p in rng.sample(range(15), 2)]
    causes = [(f"p{p}", "causes", f"s{s}") for s in range(30) for p in [s % 15]]
    treats = sorted({(d, "treats", s) for d, _, p in binds for q, _, s in causes if p == q})
    rng.shuffle(treats)
    return binds + causes + treats[48:], set(treats[:48])


LINKS, MISSING = clinic()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    pd.DataFrame(LINKS, columns=ROLES).to_csv(folder / "links.csv", index=False)
    kinds = {"d": "drug", "p": "protein", "s": "disease"}
    ids = sorted({name for head, _, tail in LINKS for name in (head, tail)})
    names = [NASTY if name == "d0" else f"{kinds[name[0]].title()} {name[1:]}" for name in ids]
    pd.DataFrame({"id": ids, "name": names, "type": [kinds[i[0]] for i in ids]}).to_csv(folder / "n.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def kg(folder):
    return read_graph(folder / "links.csv", names=folder / "n.csv")


@pytest.fixture(scope="module")
def fusion(kg, folder):
    return workflows.train(kg, folder / "m", all_links=True, **QUICK).model


@pytest.fixture(scope="module")
def every(fusion, kg):
    """Every triple, by brute force."""
    table = score(
        fusion, kg, pd.MultiIndex.from_product([kg.entities, kg.relations, kg.entities], names=ROLES).to_frame()
    )
    return table[~table["known"] & (table["score"] > 0)].sort_values("score", ascending=False).reset_index(drop=True)


def triples(table):
    return list(table[ROLES].itertuples(index=False, name=None))


def test_the_missing_links_come_first_with_their_rule(fusion, kg):
    table = predict(fusion, kg, relation="treats", top=40)
    assert len(MISSING.intersection(triples(table))) >= 36 and table["score"].is_monotonic_decreasing
    assert table["rules"].str.contains("treats(X, Y) <- binds(X, A), causes(A, Y)", regex=False).mean() > 0.8
    assert "chance that the link is true" in table.attrs["meaning"]


@pytest.mark.parametrize(
    "only", [{}, {"relation": "binds"}, {"head": "d3"}, {"tail": "s2"}, {"head": "d3", "tail": "s2"}]
)
@pytest.mark.parametrize("top", [7, 300])
def test_predict_is_brute_force(only, top, every, fusion, kg):
    expected = every.loc[(every[list(only)] == pd.Series(only, dtype=object)).all(axis=1)].head(top)
    found = predict(fusion, kg, top=top, **only)
    assert found["score"].tolist() == pytest.approx(expected["score"].tolist(), abs=1e-4)
    assert triples(found)[:3] == triples(expected)[:3] and len(set(triples(found))) == len(found)


def test_a_search_of_few_rows_says_so_and_finds_most(every, fusion, kg, monkeypatch):
    monkeypatch.setattr("torch_kgcr.nn.missing.search.RERANKED_ROWS", 1)
    summary = workflows.predictions(kg, fusion, top=10).summary
    found = {tuple(link[role] for role in ROLES) for link in summary["links"]}
    assert not summary["exact"] and len(found.intersection(triples(every[:10]))) >= 8


def test_reasons_are_distinct_links_of_the_graph(fusion, kg):
    for link in workflows.predictions(kg, fusion, top=400).summary["links"]:
        groundings = [tuple(tuple(one[role] for role in ROLES) for one in r["links"]) for r in link["reasons"]]
        assert 0 < len(groundings) == len(set(groundings)) and all(set(path) <= set(LINKS) for path in groundings)


def test_types_rule_out_links_answers_and_questions(every, fusion, kg):
    assert {(h[0], r, t[0]) for h, r, t in triples(every)} == {(h[0], r, t[0]) for h, r, t in LINKS}
    assert {a.entity[0] for a in ask(kg, "SELECT ?x { :d1 :treats/^:causes ?x }", fusion, top=100)} == {"p"}
    answers = ask(kg, "SELECT ?x { :Disease_1 :treats ?x }", fusion)
    assert not answers and "'treats' cannot apply to 'Disease 1', which is of type disease" in repr(answers)
    with pytest.raises(InputError, match="its tail is always of type disease"):
        predict(fusion, kg, relation="treats", tail="Drug 1")


def test_the_command_writes_each_format_and_text_stays_text(cli, fusion, folder, tmp_path):
    arguments = "predict", folder / "links.csv", "--model", folder / "m", "--head", NASTY, "--top", 5, "--out"
    links = cli.json(*arguments, tmp_path / "r.csv")["links"]
    assert {(link["head"], link["head_name"]) for link in links} == {("d0", NASTY)}  # The model keeps the names.
    assert "chance that the link is true" in cli(*arguments, tmp_path / "r.parquet")
    cli(*arguments, tmp_path / "r.xlsx")
    tables = (
        pd.read_csv(tmp_path / "r.csv"),
        pd.read_parquet(tmp_path / "r.parquet"),
        pd.read_excel(tmp_path / "r.xlsx"),
    )
    assert [table["head_name"][0] for table in tables] == ["'" + NASTY, NASTY, NASTY]
    assert all(table["score"].tolist() == pytest.approx([link["score"] for link in links]) for table in tables)
    book = openpyxl.load_workbook(tmp_path / "r.xlsx")
    assert book["table"]["B2"].data_type == "s" and "chance" in book["about"]["A1"].value


def test_a_table_that_someone_added_to_is_not_replaced(cli, fusion, folder, tmp_path):
    arguments = "predict", folder / "links.csv", "--model", folder / "m", "--top", 2, "--out"
    for _ in range(2):
        cli(*arguments, tmp_path / "r.csv")
    pd.read_csv(tmp_path / "r.csv").assign(correct=["yes", "no"]).to_csv(tmp_path / "r.csv", index=False)
    assert "someone has changed it" in cli.error(*arguments, tmp_path / "r.csv")
    assert "is an input" in cli.error(*arguments, folder / "links.csv", "--overwrite")
    assert "must end in .csv" in cli.error(*arguments, tmp_path / "r.doc")
    rated = cli.json("score", folder / "links.csv", tmp_path / "r.csv", "--model", folder / "m")
    assert rated["labelled"] == 2 and [row["score"] for row in rated["links"]] == pytest.approx(
        [float(row["score_given"]) for row in rated["links"]], abs=1e-4
    )


def test_without_a_model_it_trains_one_after_checking_the_names(cli, folder, tmp_path):
    arguments = "predict", folder / "links.csv", "--epochs", 1, "--hidden-channels", 4, "--save", tmp_path / "m"
    assert "did you mean 'treats'" in cli.error(*arguments, "--relation", "treat") and not (tmp_path / "m").exists()
    found = cli.json(*arguments, "--top", 3)["links"]
    assert cli.json("predict", folder / "links.csv", "--model", tmp_path / "m", "--top", 3)["links"] == found


@pytest.mark.parametrize("architecture", ["complex", "rules", "nbfnet", "pyg"])
def test_any_predictor_gives_probabilities_and_reasons(architecture, kg):
    if architecture == "pyg":
        model = kge.DistMult(kg.num_nodes, kg.num_relations, 4)
        with pytest.raises(InputError, match="no validation links"):
            predict(model, kg.pooled())
    else:
        model = train(kg, architecture=architecture, hidden_channels=4, epochs=1, num_layers=2, max_steps=2)
    table = predict(model, kg, relation="treats", top=3)
    assert len(table) == 3 and table["score"].between(0, 1).all() and not set(triples(table)) & set(LINKS)
    assert architecture != "rules" or set(triples(table)) <= MISSING


def test_score_keeps_order_and_columns_and_marks_what_it_cannot_rate(cli, fusion, folder, tmp_path):
    head, _, tail = min(MISSING)
    rows = ["code,source,relation,target,note", f"007,{head},treats,{tail},-1", "8,Drug 1,treats,s999,b"]
    (tmp_path / "c.csv").write_text("\n".join([*rows, f"9,{','.join(LINKS[0])},", rows[1]]))
    out = tmp_path / "out.csv"
    links = cli.json("score", folder / "links.csv", tmp_path / "c.csv", "--model", folder / "m", "--out", out)["links"]
    assert [(link["tail"], link["known"]) for link in links] == [(tail, 0), ("s999", 0), (LINKS[0][2], 1), (tail, 0)]
    assert links[0]["score"] == links[3]["score"] > 0.3 and (links[1]["score"], links[2]["score"]) == (None, 1)
    table = pd.read_csv(out, dtype=str, keep_default_na=False)
    assert table.iloc[:2, :5].to_numpy().tolist() == [row.split(",") for row in rows[1:]]
    assert "unknown entity 's999'" in table["note"][1] and table["head_name"][1] == "Drug 1"


def test_known_links_do_not_count_towards_accuracy(every, fusion, kg):
    false = [link for link in triples(every) if link[1] == "treats" and link not in MISSING][::20]
    table = pd.DataFrame([*MISSING, *false, *LINKS], columns=ROLES)
    table["label"] = [1] * len(MISSING) + [0] * len(false) + [1] * len(LINKS)
    metrics = score(fusion, kg, table).attrs["metrics"]
    assert metrics["labelled"] == len(MISSING) + len(false) and metrics["auc"] > 0.95 and metrics["accuracy"] > 0.9
    upside_down = table.assign(label=1 - table["label"])
    assert score(fusion, kg, table, thresholds=upside_down).attrs["metrics"]["accuracy"] < 0.7


def test_auc_and_thresholds_by_hand():
    scores, labels = np.array([0.01, 0.04, 0.04, 0.16, 0.64]), np.array([0, 0, 1, 0, 1], bool)
    assert auc(scores, labels) == (1.5 + 3) / 6 and best_threshold(scores, labels) == pytest.approx(0.32)
    known = np.array([0.01, 0.04, 0.4, 0.9]), np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1], bool)
    assert verdicts(np.array([0.1, 0.1]), np.array([0, 1]), *known).tolist() == [True, False]
    rng = np.random.default_rng(0)
    noise = rng.random(600), rng.integers(100, size=600), rng.random(600) < 0.5
    assert (cross_validated(*noise) == noise[2]).mean() < 0.56


def test_the_reverse_of_a_lone_link_is_predicted_though_our_split_never_holds_one_out(monkeypatch):
    monkeypatch.setattr("torch_kgcr.nn.fusion.sizes.SMALL_GRAPH_FOLDS", 4)  # The real default: it has few links.
    rng = random.Random(0)
    pairs = sorted({tuple(sorted(rng.sample(range(150), 2))) for _ in range(500)})
    links = [(f"a{i}", "meets", f"a{j}") for pair in pairs for i, j in (pair, pair[::-1])]
    kg = read_graph([link for i, link in enumerate(links) if i % 20])
    table = predict(train(kg, max_length=1, **QUICK), kg, top=25)
    assert set(triples(table)) <= set(links[::20]) and table["score"].min() > 0.5


def test_export_gives_each_name_its_vector(cli, fusion, folder, tmp_path):
    assert cli.json("export", folder / "m", "--out", tmp_path / "e.parquet")["rows"] == fusion.num_nodes
    row = pd.read_parquet(tmp_path / "e.parquet").set_index("entity").loc["p3"]
    number = torch.tensor([fusion.record.entities.index("p3")])
    vector = fusion.factors(number, 0 * number, number)[0][0]
    assert (row["name"], row["types"]) == ("Protein 3", "protein") and complex(row["re5"], row["im5"]) == vector[
        5
    ].item()
    assert export(fusion, relations=True)["inverse"].tolist() == [False] * 3 + [True] * 3
    save_model(train(read_graph(LINKS), architecture="rules"), tmp_path / "r")
    assert "Rules has no embeddings" in cli.error("export", tmp_path / "r", "--out", tmp_path / "e.csv")


@pytest.fixture(scope="module")
def page(cli, fusion, folder):
    cli("predict", folder / "links.csv", "--model", folder / "m", "--top", 1000, "--report", folder / "report")
    return folder / "report" / "report.html"


def test_the_report_opens_with_the_predictions_and_how_far_to_trust_them(page):
    text = page.read_text()
    order = ["Expect about", "A score is the chance", "<h2>Predicted links", "<h2>How far", "before the held-out links"]
    assert (
        sorted(order, key=text.index) == order and "<script" not in text and (page.parent / "reliability.png").exists()
    )
    trust = pd.read_csv(page.parent / "trust.csv").set_index("relation")
    assert trust.index[0] == "treats" and trust["predicted"].sum() == 1000
    assert pd.read_csv(page.parent / "precision.csv")["top"].tolist() == [10, 100, 1000]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_report_in_a_browser(page, tmp_path):
    probe = """<script>onload = () => { document.title = [
        [...document.images].every(image => image.naturalWidth > 0),
        document.querySelectorAll("#first_links tr").length,
        document.documentElement.scrollWidth <= innerWidth,
        document.body.firstElementChild.textContent,
        document.querySelector("#further_links").textContent.includes("<script>document"),
        document.title,
    ].join(" ") }</script>"""
    (tmp_path / "page.html").write_text(page.read_text() + probe)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom window-size=500,900" + " no-sandbox" * (
        hasattr(os, "geteuid") and os.geteuid() == 0
    )
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run(
        [*command, (tmp_path / "page.html").as_uri()], capture_output=True, text=True, timeout=60
    ).stdout
    assert re.search("<title>(.*?)</title>", dom)[1] == "true 11 true links.csv true links.csv · torch-kgcr"


def test_run_on_ones_own_graph_puts_hardness_after_the_predictions(cli, folder, tmp_path):
    options = "--epochs", 1, "--hidden-channels", 4, "--no-fusion", "--types", "2p", "--pairs", 5
    assert len(cli.json("run", folder / "links.csv", "--out", tmp_path, *options)["predictions"]["links"]) == 100
    text = (tmp_path / "report.html").read_text()
    assert text.index("<h2>Predicted links") < text.index("<h2>How far") < text.index("hard answers")


@pytest.mark.parametrize(
    "pattern",
    [":d1 :binds/:causes ?x", "?x :treats :s1, :s2", "{ ?x :treats :s1 } UNION { ?x :binds :p2 }"]
    + ["?x :treats :s1 FILTER NOT EXISTS { ?x :binds :p3 }"],
)
@pytest.mark.parametrize("solver", ["calibrated", "cqd-hybrid", "qto"])
def test_an_answers_reasons_add_up_to_its_score_or_say_how_many_more(pattern, solver, fusion, kg):
    answers = [answer for answer in ask(kg, f"SELECT ?x {{ {pattern} }}", fusion, solver=solver) if not answer.known]
    for answer in answers:
        scores = np.array([link["score"] for link in answer.links])
        worth = 1 - (1 - scores).prod() if "UNION" in pattern else scores.prod() * answer.unnegated
        assert answer.worth == pytest.approx(worth, rel=1e-2, abs=1e-6)
        assert answer.more == (14 if solver == "calibrated" and "/" in pattern else 0)  # One for each other protein.
        assert answer.score > answer.worth if answer.more else answer.score == pytest.approx(worth, rel=1e-2, abs=1e-6)
    assert answers and any("14 more chains" in answer.reasons()[-1] for answer in answers) == bool(answers[0].more)


def test_a_link_has_one_probability_however_it_is_asked_for(fusion, kg):
    head, _, tail = min(MISSING)
    scores = [
        next(
            answer.score for answer in ask(kg, f"SELECT ?x {{ {pattern} }}", fusion, missing=0.2) if answer.entity == x
        )
        for pattern, x in ((f":{head} :treats ?x", tail), (f"?x :treats :{tail}", head))
    ]
    assert scores == pytest.approx([predict(fusion, kg, "treats", head, tail, missing=0.2)["score"][0]] * 2, abs=1e-4)


def test_candidates_under_a_header_in_other_words(fusion, kg, tmp_path):
    (tmp_path / "c.csv").write_text("drug,how,disease\nd1,treats,s1\nd2,treats,s1\n")
    table = score(fusion, kg, tmp_path / "c.csv")
    assert table["drug"].tolist() == ["d1", "d2"] and table["score"].notna().all()


def test_a_new_relation_is_left_out_by_a_model_that_cannot_place_it(kg):
    grown = read_graph([*LINKS, ("d1", "new", "d2")], split=False)
    assert set(triples(predict(train(kg, architecture="rules"), grown, "treats", top=5))) <= MISSING


def test_ask_takes_a_file_of_queries_and_writes_a_table(cli, fusion, folder, tmp_path):
    questions = ['SELECT ?x { ?x :treats "Disease 1" ; a :drug } LIMIT 3', "SELECT ?x { :s1 :binds ?x }"]
    (tmp_path / "q.rq").write_text("\n\n".join(questions))
    pd.DataFrame({"who": "me", "query": questions}).to_excel(tmp_path / "q.xlsx", index=False)
    for name in ("q.rq", "q.xlsx"):
        cli("ask", folder / "links.csv", tmp_path / name, "--model", folder / "m", "--out", tmp_path / "a.csv")
        table = pd.read_csv(tmp_path / "a.csv")
        assert table["question"].tolist() == [1, 1, 1, 2] and "cannot apply" in table["note"][3]
        assert set(zip(table["entity"][:3], ["treats"] * 3, ["s1"] * 3, strict=True)) <= set(LINKS)
    (tmp_path / "q.rq").write_text(questions[1] + "\nSELECT ?x { :s1 :bind ?x }")
    assert "line 2: unknown relation 'bind'" in cli.error("ask", folder / "links.csv", tmp_path / "q.rq")


@pytest.mark.parametrize("name", ["q.csv", "q.parquet"])
def test_ask_keeps_the_other_columns_of_a_table_of_queries(name, cli, folder, tmp_path):
    sparql = ["SELECT ?x { :p0 :causes ?x }", "SELECT ?x { :s1 :causes ?x }"]
    table = pd.DataFrame({"ticket": ["007", "8"], "question": ["Two?", "None?"], "sparql": sparql, "score": [3, 4]})
    table.to_csv(tmp_path / name, index=False) if name == "q.csv" else table.to_parquet(tmp_path / name)
    found = cli.json("ask", folder / "links.csv", tmp_path / name, "--out", tmp_path / "a.csv")
    answers = pd.read_csv(tmp_path / "a.csv", dtype=str, keep_default_na=False)
    assert answers[["question", "ticket", "question_given", "score_given", "entity"]].to_numpy().tolist() == [
        ["1", "007", "Two?", "3", "s0"],
        ["1", "007", "Two?", "3", "s15"],
        ["2", "8", "None?", "4", ""],
    ]
    assert found["questions"][1]["columns"] == {
        "ticket": "8",
        "question": "None?",
        "score": "4" if "csv" in name else 4,
    }


@pytest.mark.parametrize("only", [{}, {"head": "d3"}])
def test_an_infinite_effort_searches_every_row(only, every, fusion, kg, monkeypatch):
    monkeypatch.setattr("torch_kgcr.nn.missing.search.RERANKED_ROWS", 1)
    summary = workflows.predictions(kg, fusion, top=3, effort=float("inf"), **only).summary
    expected = every.query("head == 'd3'") if only else every
    assert summary["exact"] and triples(pd.DataFrame(summary["links"])) == triples(expected[:3])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"lr": "1e-1"}, "lr must be a number, got the text '1e-1'"),
        ({"n3": None}, "n3 must be a number, got None"),
        ({"epochs": 2.5}, "epochs must be a whole number, got 2.5"),
        ({"fusion": "false"}, "fusion must be True or False"),
        ({"architecture": kge.DistMult}, "architecture must be text"),
        ({"modes": [1]}, "each of modes must be text"),
        ({"alternatives": {"lr": 1}}, "alternatives must be a list of dictionaries"),
        ({"seed": "1"}, "seed must be a whole number"),
    ],
)
def test_a_setting_of_the_wrong_type_is_named(settings, words, kg):
    for function in (train, workflows.train):
        with pytest.raises(InputError, match=words):
            function(kg, **settings)


@pytest.mark.parametrize("name", ["top", "effort", "missing"])
def test_an_option_of_predict_as_text_is_named(name, kg):
    with pytest.raises(InputError, match=f"{name} must be a.* number, got the text '1'"):
        predict(None, kg, **{name: "1"})


def test_a_whole_float_is_an_integer_and_an_infinite_limit_is_none():
    recipe = Recipe(epochs=1e2, patience=float("inf"))
    assert (repr(recipe.epochs), recipe.patience) == ("100", None)
