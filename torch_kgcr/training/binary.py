"""Link prediction as telling each fact from a few false ones."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_kgcr.errors import require_positive
from torch_kgcr.graph.negatives import others
from torch_kgcr.memory import chunks
from torch_kgcr.nn.predictors.message_passing.base import PathScorer
from torch_kgcr.training.links import LinkTask


class BinaryTask(LinkTask):
    """Binary cross-entropy, with negatives that count by the softmax of their logits (Sun et al. 2019)."""

    def losses(self, batch: Tensor) -> Iterator[Tensor]:
        scorer, facts = self.scorer, self.facts.facts(batch)
        assert scorer is not None
        require_positive(negatives=self.recipe.batches.negatives)
        for part in (parts := chunks(len(batch), self.rows_at_once(len(batch), scorer.num_nodes))):
            head, rel, tail = (ids[part] for ids in facts)
            false, exists = others(
                *self.index.lookup(head, rel), (len(head), self.recipe.batches.negatives), scorer.num_nodes
            )
            candidates = torch.cat([tail[:, None], false], dim=1)
            if isinstance(scorer, PathScorer):
                logits = scorer.score_tails(head, rel, candidates)
            else:
                logits = scorer.score_tails(head, rel).gather(1, candidates)
            weight = (logits[:, 1:].detach() / self.recipe.loss.temperature).softmax(1) * exists[:, None]
            loss = (F.softplus(-logits[:, 0]).sum() + (weight * F.softplus(logits[:, 1:])).sum()) / (2 * len(batch))
            yield loss + self._penalty(scorer, *facts) if part is parts[-1] else loss
