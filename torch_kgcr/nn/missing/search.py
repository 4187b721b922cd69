"""The likeliest unobserved links, found a few rows at a time."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_kgcr.graph.edges import triple_keys, turned_forward
from torch_kgcr.graph.prior import row_priors
from torch_kgcr.graph.sparse import Best, first_occurrences
from torch_kgcr.nn.fusion.scorer import BoundFusion

SCREENED_SCORES = 3_000_000_000
RERANKED_ROWS = 20_000
_OTHER_END_SCORES = 300_000


class Found(NamedTuple):
    """``[3, K]`` links from the likeliest on, their probabilities, and whether no likelier one can have been missed."""

    links: Tensor
    scores: Tensor
    exact: bool


def best_links(scorer: BoundFusion, relations: Tensor, top: int, effort: float = 1, progress: bool = False) -> Found:
    """The likeliest links of some relations.

    A link's log-odds is the mean of two, so it is at most the higher. The rows are therefore scanned for their best
    entries, more and more of them, until ``top`` links beat every entry that was turned away.

    Where there are too many rows for that, counts choose those that are likeliest to lack a link, the fusion's first
    stage screens those, and only the rows with the best entries are scanned.
    """
    size, relations = scorer.num_nodes, torch.cat([relations, scorer.observed.invert(relations)]).sort().values
    every = len(relations) * size  # The effort may be infinite.
    most = max(int(min(effort * RERANKED_ROWS, every)), 10 * top)
    rows, whole = _likeliest_rows(scorer, relations, max(most, int(min(effort * SCREENED_SCORES / size, every))))
    if len(rows) > most:
        highest = torch.empty_like(rows, dtype=torch.float32)
        for part in scorer.blocks(len(rows), "Screening", progress):
            highest[part] = scorer.candidate_logits(*scorer.split_rows(rows[part]), rerank=False).amax(1)
        rows, whole = rows[highest.topk(most).indices].sort().values, False
    depth = 4 * top + 256
    while True:
        links, cut = _scan(scorer, rows, depth, progress)
        found = ranked(scorer, links, top, progress)
        bound = scorer.calibrated(found.scores.new_tensor(cut))
        if cut == -torch.inf or (len(found.scores) == top and found.scores[-1] >= bound):
            return found._replace(exact=whole)
        depth *= 4


def best_of_rows(scorer: BoundFusion, rows: Tensor, top: int, effort: float = 1, progress: bool = False) -> Found:
    """The likeliest links of a few rows, such as those of one entity.

    Each link needs a row of its other end too, so on a large graph only the best from this end are scored.
    """
    depth = min(effort * other_end_rows(scorer.num_nodes, top), len(rows) * scorer.num_nodes)
    links, cut = _scan(scorer, rows, max(top, int(depth)), progress)
    return ranked(scorer, links, top, progress)._replace(exact=cut == -torch.inf)


def other_end_rows(num_nodes: int, top: int) -> int:
    """How many of a row's best links are scored from their other end too, to find the ``top`` best by both ends."""
    return max(2 * top, _OTHER_END_SCORES // num_nodes)


def _likeliest_rows(scorer: BoundFusion, relations: Tensor, most: int) -> tuple[Tensor, bool]:
    """The sorted keys of the rows with the highest prior, and whether those are all that the types allow."""
    assert scorer.domains is not None
    best = Best(most, relations.device)
    for relation, prior in row_priors(scorer.observed, relations):
        allowed = scorer.domains.heads(relations.new_tensor([relation]))[0]
        best.offer((prior * allowed).log(), relation * len(prior))
    return best.items.sort().values, best.cut == -torch.inf


def _scan(scorer: BoundFusion, rows: Tensor, depth: int, progress: bool) -> tuple[Tensor, float]:
    """The distinct forward links of the ``depth`` best entries of some rows, and a bound on all other entries."""
    size, best = scorer.num_nodes, Best(depth, rows.device)
    for part in scorer.blocks(len(rows), "Searching", progress):
        best.offer(scorer.candidate_logits(*scorer.split_rows(rows[part])).flatten(), part.start * size)
    head, rel = scorer.split_rows(rows[best.items // size])
    links = turned_forward(torch.stack([head, rel, best.items % size]), scorer.num_relations)
    keys, order = triple_keys(links, size, scorer.num_relations).sort()
    return links[:, order[first_occurrences(keys)]], best.cut


def ranked(scorer: BoundFusion, links: Tensor, top: int, progress: bool = False) -> Found:
    """The likeliest of ``[3, E]`` links, less those that cannot be missing."""
    scores, order = scorer.link_probabilities(links, progress).sort(descending=True, stable=True)
    top = min(top, int((scores > 0).sum()))
    return Found(links[:, order[:top].to(links.device)], scores[:top], True)
