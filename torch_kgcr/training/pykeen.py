"""Our regularisers in PyKEEN's training loops. Its own regularisers are given no ids, so ours come as a callback."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_kgcr.errors import InputError, import_extra, unknown
from torch_kgcr.graph import TripleIndex
from torch_kgcr.nn import CompilE, Predictor


def with_regularizer(regularizer: Callable[[Predictor, Tensor, Tensor, Tensor], Tensor], loop: str = "sLCWA") -> type:
    """A PyKEEN training loop that adds a regulariser's gradient to each batch's.

    The losses that PyKEEN reports are its own, without the regulariser.

    Args:
        regularizer: Such as ``CompilE(read_graph(dataset).train)``. Its graph must have PyKEEN's ids.
        loop: ``"sLCWA"`` or ``"LCWA"``.

    Returns:
        A class of training loop, which ``pipeline(training_loop=…)`` takes.
    """
    training = import_extra("pykeen.training", "pykeen")
    loops = {"slcwa": training.SLCWATrainingLoop, "lcwa": training.LCWATrainingLoop}
    if loop.lower() not in loops:
        raise unknown("training loop", loop, ["sLCWA", "LCWA"])

    class Regularize(training.TrainingCallback):  # type: ignore[name-defined]
        batch: Any = None
        checked = False

        def on_batch(self, epoch: int, batch: Any, batch_loss: float, **_: Any) -> None:
            self.batch = batch

        def pre_step(self, **_: Any) -> None:
            facts = _facts(self.batch, self.training_loop)
            if isinstance(regularizer, CompilE) and not self.checked:
                _check_ids(regularizer, facts, self.model.num_real_relations)
            self.checked = True
            if torch.is_tensor(term := regularizer(self.model, *facts)) and term.requires_grad:
                term.backward()
            self.model.collect_regularization_term()  # Our lookups have added to PyKEEN's own term: discard that.

    class Regularized(loops[loop.lower()]):  # type: ignore[misc]
        def train(self, *arguments: Any, callbacks: Any = None, callbacks_kwargs: Any = None, **options: Any) -> Any:
            theirs = training.callback_resolver.make_many(callbacks, callbacks_kwargs) if callbacks else []
            return super().train(*arguments, callbacks=[*theirs, Regularize()], **options)

    return Regularized


def _facts(batch: Any, loop: Any) -> Sequence[Tensor]:
    """The heads, relations and tails of a batch, with inverse relations numbered as ours are."""
    model = loop.model
    if "positives" in batch:
        head, rel, tail = batch["positives"].view(-1, 3).to(model.device).T
    elif loop.target == 2:
        row, tail = batch["target"].to(model.device).nonzero().T
        head, rel = batch["pairs"].to(model.device)[row].T
    else:
        raise InputError("the LCWA loop must predict tails for a regulariser to see whole triples")
    return head, rel // 2 + rel % 2 * model.num_real_relations if model.use_inverse_triples else rel, tail


def _check_ids(regularizer: CompilE, facts: Sequence[Tensor], num_relations: int) -> None:
    index = TripleIndex(regularizer.links, num_relations=num_relations).to(facts[0].device)
    if index.contains(*facts).float().mean() < 0.9:
        raise InputError(
            "CompilE's graph has other ids than PyKEEN's, which numbers names in sorted order; "
            "build it on read_graph of the PyKEEN dataset, or on kg.sort_names()"
        )
