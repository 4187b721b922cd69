"""The likeliest tails of some rows, and the evidence about each."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torch_kgcr.compiled import large_empty
from torch_kgcr.errors import InputError
from torch_kgcr.graph.sparse import top_columns
from torch_kgcr.nn.fusion.evidence.source import CandidateRows, EvidenceSource

BY_SCORE, BY_PROPOSAL = 96, 32
SHORTLIST = BY_SCORE + BY_PROPOSAL


class Shortlist(NamedTuple):
    """``K`` tails for each of ``B`` rows.

    Attributes:
        tail: ``[B, K]``.
        features: ``[B, K, F]``.
        logit: ``[B, K]``: the first stage's. It is minus infinity where an observed link fills up a row.
    """

    tail: Tensor
    features: Tensor
    logit: Tensor


def shortlist(sources: Sequence[EvidenceSource], names: Mapping[str, Sequence[str]], rows: CandidateRows) -> Shortlist:
    """The first stage's best tails and the best that the sources propose, with the named features of each source."""
    tail = _chosen(rows.logits.detach(), [proposal for source in sources for proposal in source.propose(rows)])
    logit, columns = rows.logits.gather(1, tail), []
    for source in sources:
        made = source.features(rows, tail)
        made = made.unbind(-1) if isinstance(made, Tensor) else made
        if len(made) != len(source.names):
            raise InputError(f"{type(source).__name__} has {len(source.names)} names, and gave {len(made)} features")
        columns += [made[source.names.index(name)] for name in names[source.name]]
    features = torch.stack([column.to(logit.dtype).expand_as(logit) for column in columns], dim=2)
    return Shortlist(tail, features.clamp(-1e4, 1e4) * logit.isfinite()[..., None], logit)


def _chosen(logits: Tensor, proposals: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    if logits.shape[1] <= SHORTLIST:
        return logits.argsort(dim=1, descending=True, stable=True)
    first = top_columns(logits, BY_SCORE)
    # Where little is proposed, the next best scores fill the list.
    support = torch.mul(logits, 1e-6, out=large_empty(logits, *logits.shape))
    for cell, amount in proposals:
        support.view(-1).index_add_(0, cell, amount.to(support.dtype))
    support.clamp_(min=-1e30).scatter_(1, first, -torch.inf)
    return torch.cat([first, top_columns(support, BY_PROPOSAL)], dim=1)
