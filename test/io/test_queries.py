import os
import pickle
import shutil

import pytest
import torch
from oracles import answer_set, links_of

from torch_kgcr import (
    Entity,
    InputError,
    KnowledgeGraph,
    evaluate_queries,
    hardness,
    read_graph,
    read_queries,
    sample_queries,
    write_queries,
)
from torch_kgcr.io import betae_writer

ONE, NEGATED = ("e", ("r",)), ("e", ("r", "n"))


@pytest.fixture(scope="module")
def written(umls, tmp_path_factory):
    folder = tmp_path_factory.mktemp("betae") / "umls"
    queries = sample_queries(umls, ["1p", "pni", "up", "inp", "a>&b>", "*>&a"], 10)
    write_queries(folder, umls, [queries, sample_queries(umls, ["2p"], split="train", num_queries=5)])
    return folder, queries


@pytest.fixture
def folder(written, tmp_path):
    return shutil.copytree(written[0], tmp_path / "copy")


def load(path):
    return pickle.loads(path.read_bytes())


def pairs(queries, kg):
    trees = [kg.decode(query) for query in queries]
    return {(trees[query], kg.entities[answer]) for query, answer in queries.hard.T.tolist()}


def test_what_is_written_reads_back(written, umls, tmp_path):
    folder, queries = written
    write_queries(tmp_path / "packed", umls, queries, compress=True)
    for path in (folder, tmp_path / "packed"):
        kg = read_graph(path)
        assert kg.to_frame().equals(umls.to_frame())
        assert pairs(read_queries(path, kg), kg) == pairs(queries, umls)
    assert len(read_queries(folder, umls, "train")) == 5


def test_the_files_are_as_betaes_code_expects(written, umls):
    folder, _ = written
    queries, hard, easy = (load(folder / f"test-{name}.pkl") for name in ("queries", "hard-answers", "easy-answers"))
    assert {ONE, (("e", ("r", "r", "n")), ONE), ((ONE, ONE, ("u",)), ("r",)), ((ONE, NEGATED), ("r",))} < set(queries)
    assert (folder / "stats.txt").read_text() == "numentity: 135\nnumrelations: 92"
    assert (folder / "train.txt").read_text().startswith("0\t0\t1\n1\t1\t0\n")
    for key in queries[ONE]:
        anchor, (relation,) = key
        truth = answer_set(Entity(anchor).follow(relation // 2, relation % 2 == 1), links_of(umls.full), 135)
        assert hard[key] and hard[key] | easy[key] == truth and not hard[key] & easy[key]


def test_queries_are_matched_to_another_numbering_by_name(written, umls):
    other = read_graph(umls.to_frame().iloc[::-1])
    assert other.entities != umls.entities
    assert pairs(read_queries(written[0], other), other) == pairs(written[1], umls)
    with pytest.raises(InputError, match="made from another split"):
        read_queries(written[0], KnowledgeGraph(umls.test, umls.val, umls.train, umls.entities, umls.relations))


def test_absent_answers_are_computed_and_de_morgan_copies_count_once(folder, umls):
    for name in ("hard", "easy"):
        (folder / f"test-{name}-answers.pkl").unlink()
    union, copy = ((0, (0,)), (1, (3,)), (-1,)), (((0, (0, -2)), (1, (3, -2))), (-2,))
    swapped = (union[1], union[0], (-1,))
    content = {(ONE, ONE, ("u",)): {union, swapped}, ((NEGATED, NEGATED), ("n",)): {copy}}
    (folder / "test-queries.pkl").write_bytes(pickle.dumps(content))
    queries, tree = read_queries(folder, umls), Entity(0).follow(0) | Entity(1).follow(1, inverse=True)
    assert len(queries) == 2 and queries[0] == tree
    hard = answer_set(tree, links_of(umls.full), 135) - answer_set(tree, links_of(umls.observed("test")), 135)
    assert len(hardness(queries, umls.observed("test"), umls.test)) == 2 * len(hard)


class Runs:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_that_names_another_global_is_refused(folder, umls):
    (folder / "test-queries.pkl").write_bytes(pickle.dumps({ONE: Runs(folder / "ran")}))
    with pytest.raises(InputError, match=r"test-queries.pkl is refused: it names \w+.mkdir"):
        read_queries(folder, umls)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({ONE: {(999, (0,))}}, "entity id 999 is out of range"),
        ({ONE: {(0, (-4,))}}, "relation id -2 is out of range"),
        ({NEGATED: {(0, (0, -2))}}, r"\(0, \(0, -2\)\) has nothing but negation"),
        ({ONE: {(0, (0, 0))}}, "do not all have that form"),
        ([1], "not a dictionary"),
    ],
)
def test_bad_queries_are_named(content, message, folder, umls):
    (folder / "test-hard-answers.pkl").unlink()
    (folder / "test-queries.pkl").write_bytes(pickle.dumps(content))
    with pytest.raises(InputError, match=message):
        read_queries(folder, umls)


@pytest.mark.parametrize("name", ["test-queries.pkl", "test-hard-answers.pkl", "id2ent.pkl", "valid.txt"])
def test_a_truncated_file_is_named(name, folder, cli):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    assert name in cli.error("audit", folder)


def test_nothing_is_overwritten_unasked_or_left_half_written(folder, written, umls, monkeypatch):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(InputError, match="--overwrite"):
        write_queries(folder, umls, written[1])

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(betae_writer, "to_tuples", interrupt)
    for target in (folder, folder.with_name("new")):
        with pytest.raises(KeyboardInterrupt):
            write_queries(target, umls, written[1], overwrite=True)
    assert list(folder.parent.iterdir()) == [folder]
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    (folder / "notes.md").write_text("mine")
    with pytest.raises(InputError, match="holds more than a benchmark"):
        write_queries(folder, umls, written[1], overwrite=True)


def test_queries_come_back_in_the_order_that_they_were_written_in(umls, tmp_path):
    queries = sample_queries(umls, ["1p", "2p", "pni"], 10)
    queries = queries[torch.randperm(len(queries))]
    write_queries(tmp_path / "b", umls, queries)
    assert list(read_queries(tmp_path / "b", umls)) == list(queries)


def test_answer_files_only_say_which_hard_answers_are_ranked(tmp_path):
    """The files call every other entity an easy answer, and list a known answer and a wrong one as hard."""
    kg = read_graph({"train": [("a", "r", "b"), ("x", "r", "y")], "test": [("a", "r", "c")]})
    query = kg.encode([Entity("a").follow("r")])
    write_queries(tmp_path / "b", kg, query)
    for name, answers in (("hard", {1, 2, 4}), ("easy", {0, 3})):
        (tmp_path / f"b/test-{name}-answers.pkl").write_bytes(pickle.dumps({(0, (0,)): answers}))
    results = evaluate_queries(torch.tensor([[9.0, 9, 9, 9, 1]]), read_queries(tmp_path / "b", kg), kg)
    assert (results.ranks.tolist(), results.stale) == ([4], 2)
