"""Scores made elsewhere are matched to their queries."""

import numpy as np
import pytest

from torch_kgcr import InputError, sample_queries
from torch_kgcr.io.scores import ordered_scores
from torch_kgcr.io.structures import to_tuples


@pytest.fixture(scope="module")
def queries(umls):
    return sample_queries(umls, ["2p", "2i"], sampling="classic", num_queries=30)


@pytest.fixture(scope="module")
def perfect(queries):
    scores = np.random.default_rng(0).random((60, 135)) / 10
    scores[tuple(queries.hard.numpy())] += 1
    return scores


def test_rows_in_another_order_are_refused(umls, queries, perfect, tmp_path):
    one_type_reversed = np.concatenate([perfect[:30], perfect[:29:-1]])
    for scores, kind in ((perfect[::-1], "all"), (one_type_reversed, "2i")):
        np.save(tmp_path / "mine.npy", scores)
        with pytest.raises(InputError, match=f"the rows of {kind} queries .* another order.*mine.queries.txt"):
            ordered_scores(tmp_path / "mine.npy", umls, queries.select(["2i"]), queries)


def test_good_and_useless_scores_in_order_pass(umls, queries, perfect, tmp_path):
    noise = np.random.default_rng(1).random(perfect.shape)
    masked = np.where(noise < 0.2, -np.inf, perfect)
    for scores in (perfect, -perfect, masked, noise, 0 * noise, noise + perfect.sum(0)):
        np.save(tmp_path / "mine.npy", scores)
        assert np.array_equal(ordered_scores(tmp_path / "mine.npy", umls, queries), scores)


def test_rows_that_name_their_queries_may_have_any_order(umls, queries, perfect, tmp_path):
    keys = [f"{query}\n" for batch in queries.batches for query in to_tuples(batch)[1]]
    np.save(tmp_path / "mine.npy", perfect[::-1])
    (tmp_path / "mine.queries.txt").write_text("".join(keys[::-1]))
    assert np.array_equal(ordered_scores(tmp_path / "mine.npy", umls, queries), perfect)
    assert np.array_equal(ordered_scores(tmp_path / "mine.npy", umls, queries.select(["2i"]), queries), perfect[30:])
    for lines, message in ((keys[1:], "lists 59 queries"), ([keys[1], *keys[1:]], "lacks the 2p query")):
        (tmp_path / "mine.queries.txt").write_text("".join(lines))
        with pytest.raises(InputError, match=message):
            ordered_scores(tmp_path / "mine.npy", umls, queries)
