"""The evidence of counts of links."""

from torch import Tensor

from torch_kgcr.nn.fusion.evidence.source import CandidateRows, EvidenceSource, register_evidence

JOINED = ("joined", "log joining links")


@register_evidence("counts")
class CountEvidence(EvidenceSource):
    """How many links a tail has, how many under this relation, and how many join it to the head already."""

    names = ("log tail degree", "log frequency", "never", "tail is head", *JOINED)

    def features(self, rows: CandidateRows, tail: Tensor) -> list[Tensor]:
        of_tail = rows.inputs.tail[:, rows.inputs.run[:, None], tail]
        joins = rows.inputs.joining_links().gather(1, tail)
        return [*of_tail, tail == rows.head[:, None], joins > 0, joins.log1p()]
