"""Our regularisers in PyKEEN's training loops. Its own regularisers are given no ids, so ours hook into the loop."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_kgcr.errors import InputError, import_extra, unknown


def with_regularizer(regularizer: Callable[[Any, Tensor, Tensor, Tensor], Tensor], loop: str = "sLCWA") -> type:
    """A PyKEEN training loop that adds a regulariser to each batch's loss: ``pipeline(training_loop=…)`` takes it.

    Args:
        regularizer: Such as ``CompilE(read_graph(dataset).train)``. Its graph must have PyKEEN's ids.
        loop: ``"sLCWA"`` or ``"LCWA"``.
    """
    training = import_extra("pykeen.training", "pykeen")
    loops = {"slcwa": training.SLCWATrainingLoop, "lcwa": training.LCWATrainingLoop}
    if loop.lower() not in loops:
        raise unknown("training loop", loop, ["sLCWA", "LCWA"])

    class Regularized(loops[loop.lower()]):  # type: ignore[misc]
        def _process_batch(self, batch: Any, start: int, stop: int, *arguments: Any, **options: Any) -> Tensor:
            loss = super()._process_batch(batch, start, stop, *arguments, **options)
            if loop.lower() == "slcwa":
                head, rel, tail = batch["positives"][start:stop].view(-1, 3).to(loss.device).T
            elif self.target == 2:
                row, tail = batch["target"][start:stop].to(loss.device).nonzero().T
                head, rel = batch["pairs"][start:stop].to(loss.device)[row].T
            else:
                raise InputError("the LCWA loop must predict tails for a regulariser to see whole triples")
            if self.model.use_inverse_triples:
                rel = torch.where(rel % 2 == 0, rel // 2, rel // 2 + self.model.num_real_relations)
            return loss + regularizer(self.model, head, rel, tail)

    return Regularized
