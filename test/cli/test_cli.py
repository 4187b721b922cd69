import pickle
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from torch_kgcr import load_model, read_graph, read_queries, save_model, workflows
from torch_kgcr.cli import main
from torch_kgcr.explain import explain
from torch_kgcr.nn import CQD, ComplEx

METRICS = {"mrr", "mr", "hits@1", "hits@3", "hits@10"}
QUESTION = "SELECT ?x WHERE { :virus :causes ?x }"


def test_info(cli):
    result = cli.json("info", "kinships")
    assert (result["entities"], result["relations"], result["edges"]) == (
        104,
        25,
        {"train": 8544, "val": 1068, "test": 1074},
    )
    assert "8,544" in cli("info", "kinships")


def test_generated_queries_are_audited_and_evaluated_as_they_are(cli, model_file, tmp_path):
    folder = tmp_path / "benchmark"
    made = cli.json("generate", "umls", "--out", folder, "--types", "2p,2u1p", "--pairs", 15, "--train-queries", 5)
    assert made["rows"] == cli.json("audit", folder)["rows"] == cli.json("audit", "umls", "--queries", folder)["rows"]
    assert [row["pairs"] for row in cli.json("audit", folder, "--split", "val", "--types", "2p")["rows"]] == [15, 15]
    for solver in ("cqd", "cqd-hybrid", "qto", "calibrated"):
        rows = cli.json("evaluate", folder, "--model", model_file, "--solver", solver, "--types", "2p")["rows"]
        assert [(row["reduces_to"], row["pairs"]) for row in rows] == [
            ("1p", 15),
            ("2p", 15),
            ("all", 30),
            ("balanced", 30),
        ]
        untrained = workflows.evaluate(folder, ComplEx(135, 46, 32), solver=solver, types=["2p"]).summary["rows"]
        assert set(rows[0]) > METRICS and rows[2]["mrr"] > untrained[2]["mrr"] + 0.1
    assert "--overwrite" in cli.error("generate", "umls", "--out", folder)
    cli("generate", "umls", "--out", folder, "--types", "2i", "--pairs", 5, "--sampling", "classic", "--overwrite")

    queries = read_queries(folder, read_graph(folder))
    perfect = np.zeros((len(queries), 135))
    perfect[tuple(queries.hard.numpy())] = 1
    np.save(tmp_path / "mine.npy", perfect)
    assert {row["mrr"] for row in cli.json("evaluate", folder, "--scores", tmp_path / "mine.npy")["rows"]} == {1}


def test_a_users_own_sparql_is_audited_and_evaluated(cli, model_file, umls, tmp_path):
    head, relation, *_ = umls.to_frame().iloc[-1]
    hard = len(umls.to_frame().query("head == @head and relation == @relation and split == 'test'"))
    path = tmp_path / "mine.rq"
    path.write_text(f"\ufeff# Mine\r\nSELECT ?x {{\r\n :{head} :{relation} ?x }}\r\n")
    assert f"{hard} " in cli("audit", "umls", "--queries", path, "--out", tmp_path / "report")
    assert len(pd.read_csv(tmp_path / "report/pairs.csv")) == hard
    assert cli.json("evaluate", "umls", "--model", model_file, "--queries", path)["rows"][0]["pairs"] == hard
    path.write_text(QUESTION + "\n" + QUESTION.replace("virus", "virsu"))
    assert "line 2: unknown entity 'virsu'" in cli.error("audit", "umls", "--queries", path)


def test_one_file_is_split_by_its_own_seed(cli, umls, tmp_path):
    graph, path = tmp_path / "graph.csv", tmp_path / "models/m"
    umls.to_frame().drop(columns="split").to_csv(graph)
    result = cli.json(
        "train", graph, "--out", path, "--recipe", "n3", "--epochs", 1, "--hidden-channels", 4, "--seed", 5
    )
    assert set(result["val"]) == METRICS and [file.name for file in path.parent.iterdir()] == ["m"]
    assert load_model(path).fusion_state["calibrator.num_links"] > 0
    assert "balanced" in cli("evaluate", graph, "--model", path, "--types", "1p", "--pairs", 5, "--seed", 9)
    assert "--split-seed" in cli.error("evaluate", graph, "--model", path, "--split-seed", 1)
    own, built_in = (cli.json("ask", source, QUESTION) for source in (graph, "umls"))
    assert own["answers"] == built_in["answers"] and own["notes"] == ["Columns not read: 1.", *built_in["notes"]]
    assert "not a model" in cli.error("train", graph, "--out", graph)
    assert "graph.csv" in cli.error("audit", graph, "--out", tmp_path)


def test_ask_and_explain(cli, model_file, model, umls):
    known = cli.json("ask", "umls", QUESTION)["answers"]
    answers = cli.json("ask", "umls", QUESTION, "--model", model_file, "--top", len(known) + 2)["answers"]
    assert answers[:-2] == known and [answer["known"] for answer in answers[-2:]] == [False, False]
    assert set(answers[-1]["links"][0]) == {"head", "relation", "tail", "score", "known"}
    assert "Predicted answers" in cli("ask", "umls", QUESTION, "--model", model_file)
    result = cli.json("explain", "umls", "--model", model_file, "--head", "virus", "--relation", "location_of")
    assert len(result["entities"]) == 8 and set(result["entities"][0]) == {"entity", "weight", "connected"}
    assert "Residual ratio" in result.pop("notes")[0]
    assert result == asdict(explain(model, umls, "virus", "location_of"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info", "nowhere"], "nowhere: no such file or folder"),
        (["info", "umls", "--device", "tpu"], "unknown device 'tpu'"),
        (["info", "umls", "--memory", "lots"], "memory budget"),
        (["run", "--recipe", "compile"], "did you mean 'compile-"),
        (["run", "--architecture", "complx"], "did you mean 'complex'"),
        (["audit", "umls", "--types", "9x"], "unknown query type '9x'"),
        (["evaluate", "umls"], "--model"),
        (["evaluate", "umls", "--model", "nowhere"], "no such model file"),
        (["evaluate", "kinships", "--model", "MODEL"], "the model is from another graph"),
        (["evaluate", "umls", "--model", "MODEL", "--solver", "cdq"], "unknown solver 'cdq'"),
        (["explain", "umls", "--model", "MODEL", "--head", "virus", "--relation", "cause"], "did you mean 'causes'"),
        (["evaluate", "umls", "--model", "MODEL", "--tune", "--split", "val"], "cannot report on them"),
        (["train", "umls", "--out", "MODEL", "--optimizer", "adamm"], "did you mean 'adam'"),
        (["info", "umls", "--encoding", "latin-99"], "unknown --encoding"),
        (["ask", "umls", "SELECT ?x { ?x :causes+ ?x }"], "not supported"),
        (["predict", "umls", "--head", "virus", "--head=bird"], "--head is given 2 times"),
        (["run", "--fusion", "--no-fusion"], "--fusion/--no-fusion is given 2 times"),
        (["export", "MODEL", "--out", "a.csv", "--out", "b.csv"], "--out is given 2 times"),
        (["predict", "umls", "--effort", "inf"], "--effort takes finite numbers"),
        (["predict", "umls", "--missing", "nan"], "--missing takes finite numbers"),
        (["train", "umls", "--out", "MODEL", "--lr", "1e999"], "--lr takes finite numbers"),
        (["generate", "umls", "--out", "MODEL", "--weights", "1p=inf"], "--weights takes finite numbers"),
    ],
)
def test_bad_input_gets_one_message(arguments, message, cli, model_file):
    printed = cli.error(*(model_file if argument == "MODEL" else argument for argument in arguments))
    assert message in printed and printed.count("\n") == 1


def test_a_model_with_nan_weights_gets_a_message(cli, model_file, tmp_path):
    model = load_model(model_file)
    model.node_emb.weight.data[3] = float("nan")
    save_model(model, tmp_path / "m")
    for question in ([], ["--head", "virus", "--relation", "location_of"]):
        assert "NaN" in cli.error("explain", "umls", "--model", tmp_path / "m", *question)


def test_answers_print_on_a_terminal_that_lacks_their_letters(tmp_path):
    (tmp_path / "g.tsv").write_text("a\tr\tKöln\na\tr\t東京\n", encoding="utf-8")
    result = CliRunner(charset="cp1252").invoke(main, ["ask", str(tmp_path / "g.tsv"), "SELECT ?x { :a :r ?x }"])
    assert result.exit_code == 0 and "a -r-> Köln" in result.stdout and r"\u6771" in result.stdout


def test_compare_takes_models_and_score_files(cli, model_file, tmp_path):
    folder = tmp_path / "benchmark"
    cli("generate", "umls", "--out", folder, "--types", "2p,2i", "--pairs", 20, "--sampling", "plus-h")
    queries = read_queries(folder, read_graph(folder))
    np.save(tmp_path / "flat.npy", scores := np.zeros((len(queries), 135)))
    scores[tuple(queries.hard.numpy())] = 1
    np.save(tmp_path / "perfect.npy", scores)
    files = ["--scores", tmp_path / "flat.npy", tmp_path / "perfect.npy"]
    result = cli.json(
        "compare", folder, "--model", model_file, "--solvers", "cqd,qto", *files, "--out", tmp_path / "out"
    )
    assert list(result["solvers"]) == ["cqd", "qto", "flat", "perfect", "frequency", "paths", "distrust"]
    assert (
        result["solvers"]["qto"]["rows"]
        == cli.json("evaluate", folder, "--model", model_file, "--solver", "qto")["rows"]
    )
    leads = result["differences"]
    assert len(leads) == 21 and all(row["solver"] == "perfect" and row["low"] > 0 for row in leads[:6])
    assert r"perfect & \textbf{100.0}" in (tmp_path / "out/comparison_matched_mrr.tex").read_text()
    shown = cli("compare", folder, *files, "--published", "NELL995+H")
    assert "QTO (paper)" in shown and "this is another graph" in shown
    assert cli.json("compare", folder, *files, "--types", "2i")["means"][1]["mrr"] == 1
    assert "--model, or --scores" in cli.error("compare", folder)
    np.save(tmp_path / "reversed.npy", scores[::-1])
    for command in ("evaluate", "compare"):
        assert "another order" in cli.error(command, folder, "--scores", tmp_path / "reversed.npy")
    np.save(tmp_path / "flat.npy", scores[1:])
    assert "'flat' have shape" in cli.error("compare", folder, *files)
    assert "--sampling plus-h" in cli.error("compare", "umls", "--model", model_file, "--published", "ICEWS18+H")


def test_a_default_benchmark_has_what_other_loaders_open_and_no_type_that_they_lack(cli, tmp_path):
    made = cli.json("generate", "umls", "--out", tmp_path, "--pairs", 3, "--sampling", "classic")

    def load(name):
        return pickle.loads((tmp_path / f"{name}.pkl").read_bytes())

    hop, negated = ("e", ("r",)), ("e", ("r", "n"))
    betae = {hop, ("e", ("r", "r")), ("e", ("r", "r", "r")), (hop, hop), (hop, hop, hop), ((hop, hop), ("r",))}
    betae |= {(("e", ("r", "r")), hop), (hop, negated), (hop, hop, negated), ((hop, negated), ("r",))}
    betae |= {
        (("e", ("r", "r")), negated),
        (("e", ("r", "r", "n")), hop),
        (hop, hop, ("u",)),
        ((hop, hop, ("u",)), ("r",)),
        ((negated, negated), ("n",)),
        ((negated, negated), ("n", "r")),
    }
    for split in ("valid", "test"):
        assert load(f"{split}-queries").keys() == betae
        assert set().union(*load(f"{split}-queries").values()) < load(f"{split}-hard-answers").keys()
    hard, easy = load("test-hard-answers"), load("test-easy-answers")
    for (a, (r,)), (b, (s,)), union in load("test-queries")[hop, hop, ("u",)]:
        plain, de_morgan = ((a, (r,)), (b, (s,)), union), (((a, (r, -2)), (b, (s, -2))), (-2,))
        assert (hard[de_morgan], easy[de_morgan]) == (hard[plain], easy[plain])
    for ((a, (r,)), (b, (s,)), union), (last,) in load("test-queries")[(hop, hop, ("u",)), ("r",)]:
        plain, de_morgan = (((a, (r,)), (b, (s,)), union), (last,)), (((a, (r, -2)), (b, (s, -2))), (-2, last))
        assert (hard[de_morgan], easy[de_morgan]) == (hard[plain], easy[plain])
    train = {(e, (r,), a) for (e, (r,)), found in load("train-answers").items() for a in found}
    assert load("train-queries") == {hop: set(load("train-answers"))} and len(train) == 2 * 5216
    assert cli.json("audit", tmp_path)["rows"] == made["rows"] and len(made["types"]) == 16


@pytest.mark.parametrize(
    ("types", "drawn"),
    [(None, ["2p", "3p", "2i", "3i", "2in", "3in", "inp", "pin", "pni"]), (["2p", "2u1p"], ["2p"]), (["ip"], [])],
)
def test_training_queries_follow_betaes_protocol(types, drawn, umls, tmp_path):
    workflows.generate(umls, tmp_path, types=types, pairs=1, sampling="classic", train_queries=3)
    links = umls.to_frame().query("split == 'train'")
    one_hop = sum(len(links[[end, "relation"]].drop_duplicates()) for end in ("head", "tail"))
    sizes = {batch.type: len(batch) for batch in read_queries(tmp_path, umls, "train").batches}
    assert sizes == {"1p": one_hop} | dict.fromkeys(drawn, 3)


def test_compare_names_models_by_their_folders_and_distrusts_a_saved_cqd(model, umls, tmp_path):
    paths = [tmp_path / folder / "model.safetensors" for folder in ("saved", "plain")]
    for path, saved in zip(paths, (CQD(model, umls.train, normalization="sigmoid"), model), strict=True):
        path.parent.mkdir()
        save_model(saved, path, umls)
    found = workflows.compare(umls, paths, solvers=["qto"], types=["2p"], pairs=10, beam=3).summary["solvers"]
    assert list(found)[:2] == ["saved", "plain/qto"] and found["plain/qto"]["settings"]["beam"] == 3
    assert found["distrust"]["settings"] == {"beam": 3, "t_norm": "product", "normalization": "sigmoid"}
