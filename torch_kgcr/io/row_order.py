"""Whether rows of scores belong to other queries than those that they stand for.

Rows in another order still know the answers of some query, but no longer those of their own. Noise, and scores that
ignore the query, know no answers. A useful method knows its own. So neither is taken for misplaced.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array

from torch_kgcr.graph import QuerySet, TripleIndex
from torch_kgcr.symbolic.audit import audit_on
from torch_kgcr.symbolic.exact import batch_answers

_SAMPLED_ROWS = 64  # Of each type.
_FEWEST_ROWS = 8  # Fewer prove nothing.
_COMPARED_QUERIES = 1000  # The most queries of each type whose answers a row is compared with.
_STANDARD_ERRORS = 4  # By how many the rows must fit some query better than noise does.
_MARGIN_OF_A_TYPE = 1.4  # A sound method may be useless on one type, so one type needs stronger evidence.
_OWN_SHARE = 0.15  # Rows that fit their own queries by this share of their best fit are in order.


class _Fits(NamedTuple):
    """``[2, B]`` each: how well rows fit the hard answers of a query, and all its answers."""

    own: np.ndarray
    best: np.ndarray
    best_by_chance: np.ndarray

    def are_misplaced(self, margin: float = 1.0) -> bool:
        """Whether the best fit is over ``margin`` times that by chance, while the rows' own is next to none."""
        count = self.own.shape[1]
        gain = self.best - margin * self.best_by_chance
        knows_answers = gain.mean(1) > _STANDARD_ERRORS * gain.std(1) / np.sqrt(count)
        knows_its_own = np.abs(self.own.mean(1)) > _OWN_SHARE * self.best.mean(1)
        return bool(count >= _FEWEST_ROWS and knows_answers.any() and not knows_its_own.any())


def misplaced_rows(scores: np.ndarray, queries: QuerySet, index: TripleIndex) -> str | None:
    """Returns ``"all"`` or a query type if its rows of the ``[Q, N]`` ``scores`` are in another order, or ``None``."""
    rng = np.random.default_rng(0)
    drawn = [rng.permutation(batch.position.cpu().numpy())[:_COMPARED_QUERIES] for batch in queries.batches]
    positions = np.concatenate(drawn)
    compared = queries[positions.tolist()]
    answer_sets = _answer_sets(compared, index)
    fits = {}
    for batch in compared.batches:
        own = batch.position[:_SAMPLED_ROWS].cpu().numpy()
        rows = _standardized(scores[positions[own]])
        noise = rng.permuted(rows, axis=1)
        fit = np.stack([answers @ rows.T for answers in answer_sets])  # [2, queries, rows]
        by_chance = np.stack([answers @ noise.T for answers in answer_sets])
        fits[batch.type] = _Fits(fit[:, own, np.arange(len(own))], fit.max(1), by_chance.max(1))
    pooled = _Fits(*map(np.hstack, zip(*fits.values(), strict=True)))
    if pooled.are_misplaced():
        return "all"
    return next((kind for kind, found in fits.items() if found.are_misplaced(_MARGIN_OF_A_TYPE)), None)


def _answer_sets(queries: QuerySet, index: TripleIndex) -> list[csr_array]:
    """The hard answers and all answers, each as ``[Q, N]`` with rows of length 1. A method may mask the easy ones."""
    hard = audit_on(index, queries).only_hard().tuples if queries.hard is None else queries.hard
    true = torch.cat([batch_answers(index, batch, or_observed=True) for batch in queries.batches], dim=1)
    matrices = []
    for query, answer in (hard.cpu().numpy(), true.cpu().numpy()):
        weight = np.bincount(query)[query] ** -0.5
        matrices.append(csr_array((weight, (query, answer)), shape=(len(queries), index.num_nodes)))
    return matrices


def _standardized(scores: np.ndarray) -> np.ndarray:
    """Rows as z-scores, less what they have in common, such as an entity's popularity."""
    finite = np.ma.masked_invalid(scores.astype(np.float64))
    rows = ((finite - finite.mean(1, keepdims=True)) / finite.std(1, keepdims=True)).filled(0)
    return (rows - rows.mean(0)).round(9)  # Equal rows would leave their rounding errors.
