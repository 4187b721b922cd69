"""The likeliest unobserved links, found a few rows at a time."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_kgcr.graph.edges import triple_keys, turned_forward
from torch_kgcr.graph.promise import promises
from torch_kgcr.graph.sparse import Best, first_occurrences
from torch_kgcr.nn.missing.evidence import LinkEvidence

SCREENED_SCORES = 3_000_000_000
RERANKED_ROWS = 20_000
_OTHER_END_SCORES = 20_000_000


class Found(NamedTuple):
    """``[3, K]`` links from the likeliest on, their log-odds, and whether no likelier one can have been missed."""

    links: Tensor
    logits: Tensor
    exact: bool


def best_links(evidence: LinkEvidence, relations: Tensor, top: int, effort: float = 1) -> Found:
    """The likeliest links of some relations.

    A link's log-odds is the mean of two, so it is at most the higher. The rows are therefore scanned for their best
    entries, more and more of them, until ``top`` links beat every entry that was turned away.

    Where there are too many rows for that, counts choose the most promising, the fusion's first stage screens those,
    and only the rows with the best entries are scanned.
    """
    index, size = evidence.index, evidence.index.num_nodes
    relations = torch.cat([relations, index.invert(relations)]).sort().values
    every = len(relations) * size  # The effort may be infinite.
    most = max(int(min(effort * RERANKED_ROWS, every)), 10 * top)
    rows, whole = _promising(evidence, relations, max(most, int(min(effort * SCREENED_SCORES / size, every))))
    if len(rows) > most:
        highest = torch.empty_like(rows, dtype=torch.float32)
        for part in evidence.blocks(len(rows), "Screening"):
            highest[part] = evidence.rows(rows[part], rerank=False).amax(1)
        rows, whole = rows[highest.topk(most).indices].sort().values, False
    depth = 4 * top + 256
    while True:
        links, cut = _scan(evidence, rows, depth)
        found = ranked(evidence, links, top)
        if cut == -torch.inf or (len(found.logits) == top and found.logits[-1] >= cut):
            return found._replace(exact=whole)
        depth *= 4


def best_of_rows(evidence: LinkEvidence, rows: Tensor, top: int, effort: float = 1) -> Found:
    """The likeliest links of a few rows, such as those of one entity.

    Each link needs a row of its other end too, so past some thousands only the best from this end are scored.
    """
    size = evidence.index.num_nodes
    depth = int(min(effort * min(RERANKED_ROWS, _OTHER_END_SCORES / size), len(rows) * size))
    links, cut = _scan(evidence, rows, max(5 * top, depth))
    return ranked(evidence, links, top)._replace(exact=cut == -torch.inf)


def _promising(evidence: LinkEvidence, relations: Tensor, most: int) -> tuple[Tensor, bool]:
    """The sorted keys of the most promising rows, and whether those are all that the types allow."""
    best = Best(most, relations.device)
    for relation, promise in promises(evidence.index, relations):
        allowed = evidence.domains.heads(relations.new_tensor([relation]))[0]
        best.offer((promise * allowed).log(), relation * len(promise))
    return best.items.sort().values, best.cut == -torch.inf


def _scan(evidence: LinkEvidence, rows: Tensor, depth: int) -> tuple[Tensor, float]:
    """The distinct forward links of the ``depth`` best entries of some rows, and a bound on all other entries."""
    index, size, best = evidence.index, evidence.index.num_nodes, Best(depth, rows.device)
    for part in evidence.blocks(len(rows), "Searching"):
        best.offer(evidence.rows(rows[part]).flatten(), part.start * size)
    keys, tail = rows[best.items // size], best.items % size
    head, rel = keys % size, keys // size
    links = turned_forward(torch.stack([head, rel, tail]), index.num_relations)
    keys, order = triple_keys(links, size, index.num_relations).sort()
    return links[:, order[first_occurrences(keys)]], best.cut


def ranked(evidence: LinkEvidence, links: Tensor, top: int) -> Found:
    """The likeliest of ``[3, E]`` links, less those that cannot be missing."""
    logits, order = evidence.links(links).sort(descending=True, stable=True)
    top = min(top, int(logits.isfinite().sum()))
    return Found(links[:, order[:top]], logits[:top], True)
