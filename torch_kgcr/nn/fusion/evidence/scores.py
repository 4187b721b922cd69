"""The evidence of the predictor's scores and the first stage's."""

import torch
from torch import Tensor

from torch_kgcr.nn.fusion.evidence.source import CandidateRows, EvidenceSource, register_evidence

_OF_ROW = ("logsumexp", "unobserved share", "best", "log observed tails", "no observed tail", "log head degree")
_OF_TAIL = ("logit", "logit under the best", "score", "log-softmax", "score under the best", "log rank")


@register_evidence("scores")
class ScoreEvidence(EvidenceSource):
    """How a tail scores, and what its row is like."""

    names = (*_OF_ROW, *_OF_TAIL)

    def features(self, rows: CandidateRows, tail: Tensor) -> list[Tensor]:
        logit, score = (values.gather(1, tail).nan_to_num(neginf=-30) for values in (rows.logits, rows.inputs.scores))
        _, total, unobserved, *counts = rows.inputs.row[:, :, None].unbind(1)
        best = score[:, :1]
        log_rank = torch.arange(1, tail.shape[1] + 1, device=tail.device).log()
        of_row = [total, unobserved - total, best, *counts]
        return [*of_row, logit, logit - logit[:, :1], score, score - total, score - best, log_rank]
