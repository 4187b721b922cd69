"""Finding damage in a model file of format 1 or 2. Those have no checksum, so only what makes no model can be found."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import Tensor
from torch.nn import Module

from torch_kgcr.errors import InputError
from torch_kgcr.graph.edges import triple_keys
from torch_kgcr.nn import KGEModel, Rules
from torch_kgcr.nn.predictors.rules.table import RuleTable
from torch_kgcr.nn.record import Record
from torch_kgcr.storage import damaged

_BLOCK = 512  # Weights. A zeroed page of 4 KB covers a whole block of these, wherever it lies.


class Damage(Exception):
    """Content that we cannot have written."""


@contextmanager
def refusing_damage(path: str | Path) -> Iterator[None]:
    """Turns any failure to make sense of a file's content into one message."""
    try:
        yield
    except InputError:
        raise
    except Damage as error:
        raise damaged(path, error) from None
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise damaged(path, f"unless the model's class has changed since it was saved: {cause}") from error


def check_links(record: Record) -> None:
    """Raises ``Damage`` unless a record's links are in range, and its training links distinct."""
    sizes = len(record.entities), len(record.relations)
    for links in (record.trained_on(), record.val_links):
        if not (_within(links[::2], 0, sizes[0]) and _within(links[1], 0, sizes[1])):
            raise Damage("a link is out of range")
    if len(triple_keys(record.links, *sizes).unique()) < record.links.shape[1]:
        raise Damage("a training link is listed twice")


def check_embeddings(model: Module, record: Record) -> None:
    """Raises ``Damage`` if an embedding that we trained has a block of zeros, which training never leaves."""
    trained = [part for part in model.modules() if isinstance(part, KGEModel) and record.history]
    for weights in (table.flatten() for part in trained for table in part.parameters()):
        blocks = weights[: len(weights) // _BLOCK * _BLOCK].view(-1, _BLOCK)
        if not blocks.any(1).all():
            raise Damage("a block of weights is zero")


def check_rules(model: Module, record: Record) -> None:
    """Raises ``Damage`` unless all rules are in range and in order, which their compiled loops do not check."""
    num_nodes, num_directed = len(record.entities), 2 * len(record.relations)
    sound = True
    for part in model.modules():
        if isinstance(part, RuleTable):
            sound &= _within(part.relation, 0, num_directed) and _within(part.relation.diff(), 0, num_directed)
            sound &= _within(part.bodies, -1, num_directed)
        elif isinstance(part, Rules):
            sound &= _within(part.constants[::2], 0, num_directed) and _within(part.constants[1::2], 0, num_nodes)
    if not sound:
        raise Damage("a rule is out of range")


def _within(ids: Tensor, low: int, high: int) -> bool:
    return bool(((ids >= low) & (ids < high)).all())
