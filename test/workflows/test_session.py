"""A model on a graph, for many requests."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
import torch
from conftest import family_links

from torch_kgcr import InputError, Session, TripleIndex, ask, predict, read_graph, score, train

QUESTION = "SELECT ?x { :p100 :parent/:grandparent ?x }"


@pytest.fixture(scope="module")
def kg():
    return read_graph(family_links(size=150))


@pytest.fixture(scope="module")
def fusion(kg):
    return train(kg, hidden_channels=16, epochs=3, alternatives=(), max_length=2)


def requests(session, i):
    return (
        session.predict(head=f"p{i}", relation="grandparent", top=3, missing=0.1 + i / 100).to_dict(),
        session.score([(f"p{i}", "knows", "p7")]).to_dict(),
        session.ask(f"SELECT ?x {{ :p{i} :parent/:knows ?x }}", solver=[None, "cqd"][i % 4 == 0], top=3).rows(),
    )


def test_a_session_gives_what_the_functions_give(kg, fusion):
    session, links = Session(kg, fusion), [("p9", "knows", "p7")]
    assert session.predict(head="p100", top=5).equals(predict(fusion, kg, head="p100", top=5))
    assert session.score(links).equals(score(fusion, kg, links))
    assert session.ask(QUESTION) == ask(kg, QUESTION, fusion) != []


def test_eight_threads_get_what_one_does_in_any_order(kg, fusion, monkeypatch):
    expected, session = [requests(Session(kg, fusion), i) for i in range(8)], Session(kg, fusion.train())
    torch.set_float32_matmul_precision("high")
    try:
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(lambda i: requests(session, i % 8), reversed(range(16))))
        assert torch.get_float32_matmul_precision() == "high" and fusion.training
    finally:
        torch.set_float32_matmul_precision("highest")
        fusion.eval()
    assert found == expected[::-1] * 2


def test_a_second_request_indexes_no_link_and_compares_no_graph(kg, fusion):
    requests(session := Session(kg, fusion), 1)
    with (
        patch.object(TripleIndex, "__init__", autospec=True, side_effect=TripleIndex.__init__) as index,
        patch.object(fusion.record, "compare", side_effect=AssertionError),
    ):
        requests(session, 2)
    assert sum(call.args[1].num_edges for call in index.call_args_list) == 0


def test_an_answer_does_not_depend_on_whether_predict_has_calibrated_the_model(kg):
    session = Session(kg, train(kg, architecture="rules", max_length=2))
    before = session.ask(QUESTION)
    session.predict(top=1)
    assert session.ask(QUESTION) == before != []


def test_a_session_without_a_model_gives_known_answers_only(kg):
    assert {answer.known for answer in Session(kg).ask("SELECT ?x { :p100 :parent ?x }")} == {True}
    with pytest.raises(InputError, match="this needs a model"):
        Session(kg).predict()


def test_a_session_does_not_change_a_model_that_it_calibrates(kg):
    model = train(kg, "n3", hidden_channels=8, epochs=2)
    assert len(Session(kg, model).predict(top=3)) == 3 and not hasattr(model, "fusion_state")
