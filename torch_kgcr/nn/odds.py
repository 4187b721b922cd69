"""From a link's log-odds to the chance that it is true."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torch_kgcr.arguments import checked
from torch_kgcr.errors import InputError

KNOTS = (-9.0, -6.0, -4.0, -2.5, -1.0, 0.5, 2.0)
MISSING = 0.1
_LEAST_DOUBT = 0.03


def meaning(missing: float = MISSING, of: str = "link") -> str:
    """The sentence that goes with a probability."""
    return f"A score is the chance that the {of} is true, if the graph lacks {100 * missing:g}% of its true links."


def check_missing(missing: float) -> None:
    """Refuses what is no share."""
    if not 0 < checked("missing", missing, float) < 1:
        raise InputError(f"missing is a share between 0 and 1, such as 0.1; got {missing}")


def interpolated(logits: Tensor, values: Tensor) -> Tensor:
    """The function that has these values at ``KNOTS``, is linear between them, and has slope 1 beyond."""
    knots = logits.new_tensor(KNOTS)
    inside = logits.clamp(KNOTS[0], KNOTS[-1])
    piece = torch.bucketize(inside, knots[1:-1])
    return values[piece] + (values.diff() / knots.diff())[piece] * (inside - knots[piece]) + (logits - inside)


@dataclass(frozen=True)
class Odds:
    r"""A rising function from a model's log-odds for a link to the chance that the link is true.

    Validation links give :math:`o`: the odds that a link is one of the graph's, if a tenth of those were hidden.
    True links that the graph lacks count as false there, which keeps :math:`o` low even for a certain link. If the
    graph lacks the share :math:`m` of its true links, and :math:`k = 9m / (1 - m)`, the odds of a true link are

    .. math:: \frac{k \, o}{1 - \min(k / \mathrm{seen}, 1 / \mathrm{ceiling}) \, o}

    as in learning from positive and unlabelled data (Elkan and Noto 2008). The denominator is at least 0.03.

    Attributes:
        values: :math:`\log o` at each of ``KNOTS``.
        ceiling: An :math:`o` that the likeliest links surely reach. If it is high, few true links counted as false.
        seen: The share of the graph's links that the model observed when these were fitted.
        links: How many true links they were fitted on.
    """

    values: tuple[float, ...] = KNOTS
    ceiling: float = 100.0
    seen: float = 1.0
    links: int = 0

    def hidden(self, logits: Tensor) -> Tensor:
        r"""Returns :math:`\log o` for a model's ``logits``."""
        return interpolated(logits, logits.new_tensor(self.values))

    def __call__(self, logits: Tensor, missing: float = MISSING) -> Tensor:
        """Returns the probabilities for a model's ``logits``, if the graph lacks the share ``missing``."""
        odds, k = self.hidden(logits).clamp(max=12).exp(), 9 * missing / (1 - missing)
        return k * odds / (k * odds + (1 - min(k / self.seen, 1 / self.ceiling) * odds).clamp(min=_LEAST_DOUBT))
