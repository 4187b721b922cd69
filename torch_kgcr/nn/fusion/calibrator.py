"""From a fusion's log-odds to the chance that a link is true."""

import torch
from torch import Tensor
from torch.nn import Module

from torch_kgcr.arguments import checked
from torch_kgcr.errors import InputError
from torch_kgcr.graph.prior import MISSING, MISSING_PER_OBSERVED
from torch_kgcr.graph.syncs import prune
from torch_kgcr.nn.predictors.rules.table import resize_on_load

KNOTS = (-9.0, -6.0, -4.0, -2.5, -1.0, 0.5, 2.0)
UNLIMITED = 1e30
_LEAST_DOUBT = 0.03
_MOST_SHIFT = 1.2


def meaning(missing: float = MISSING, of: str = "link") -> str:
    """The sentence that goes with a probability."""
    return f"A score is the chance that the {of} is true, if the graph lacks {100 * missing:g}% of its true links."


def check_missing(missing: float) -> None:
    """Refuses what is no share."""
    if not 0 < checked("missing", missing, float) < 1:
        raise InputError(f"missing is a share between 0 and 1, such as 0.1; got {missing}")


def interpolated(logits: Tensor, values: Tensor) -> Tensor:
    """The function that has these values at ``KNOTS``, is linear between them, and has slope 1 beyond."""
    result = logits + (values[0] - KNOTS[0])
    for low, high, rise in zip(KNOTS, KNOTS[1:], values.diff(), strict=False):
        result.addcmul_(logits.clamp(low, high) - low, rise / (high - low) - 1)
    return result


class Calibrator(Module):
    r"""The last part of a :class:`Fusion`: a rising function from its log-odds to the chance that a link is true.

    It is fitted on links that the fusion has not seen, and gives :math:`o`: the odds that a link is one of the graph's,
    if a tenth of those were hidden. True links that the graph never had count as false in that fit, so :math:`o` levels
    off even for a certain link. It is therefore :math:`u / (1 + s u)`, where :math:`\log u` is piecewise linear.
    A positive-unlabelled correction follows (Elkan and Noto 2008). If the graph lacks the share :math:`m` of its true
    links, and :math:`k = 9m / (1 - m)`, the odds of a true link are

    .. math:: \frac{e^\delta \, k \, o}{1 - \min(k / \mathrm{observed\_share}, 1 / \mathrm{top\_odds}) \, o}

    The denominator is at least 0.03. The shift :math:`\delta` is 0, unless the fusion was trained on all links after
    the curve was fitted. Then :math:`\delta` makes the probabilities of all unobserved links add up to the number that
    are missing, as far as a shift of 1.2 can.

    Args:
        num_relations: The number of relations, without inverses.

    Attributes:
        curve: :math:`\log u` at seven log-odds from -9 to 2.
        saturation: :math:`s`.
        top_odds: A lower confidence bound on :math:`o` among the top-scoring links. If it is high, few true links can
            have counted as false, so it limits the correction.
        observed_share: The share of the graph's links that the fusion observed when the curve was fitted.
        num_links: How many true links the curve was fitted on.
        confidence: The factor on every probability. It is near 1, unless ``num_links`` is small.
        room: ``[2 * num_relations, 2]``: the most that the probabilities of a row may add up to, for a row without an
            observed tail and for a row with one. Only a relation that takes one tail for each head has a limit.
        histogram: For :math:`\delta`, log-odds and the number of unobserved links that have each, per observed link.
        reliability: For each range of probabilities, the shares of hidden links that were predicted and found, and the
            number found. It was measured on links that the curve was not fitted on.
        in_solvers: Whether solvers and :meth:`Fusion.probabilities` use it. Otherwise they take the sigmoid of the
            log-odds, as they do until it is fitted, and for a model that was saved by release 0.2.0.
    """

    curve: Tensor
    saturation: Tensor
    top_odds: Tensor
    observed_share: Tensor
    num_links: Tensor
    confidence: Tensor
    room: Tensor
    histogram: Tensor
    reliability: Tensor
    in_solvers: Tensor

    def __init__(self, num_relations: int) -> None:
        super().__init__()
        self.register_buffer("curve", torch.tensor(KNOTS))
        self.register_buffer("saturation", torch.zeros(()))
        self.register_buffer("top_odds", torch.tensor(100.0))
        self.register_buffer("observed_share", torch.ones(()))
        self.register_buffer("num_links", torch.tensor(0))
        self.register_buffer("confidence", torch.ones(()))
        self.register_buffer("room", torch.full((2 * num_relations, 2), UNLIMITED))
        self.register_buffer("histogram", torch.empty(2, 0))
        self.register_buffer("reliability", torch.empty(0, 3))
        self.register_buffer("in_solvers", torch.tensor(False))
        self.register_load_state_dict_pre_hook(resize_on_load)

    def forward(self, logits: Tensor, missing: float = MISSING) -> Tensor:
        """Returns the probabilities for a fusion's ``logits``, if the graph lacks the share ``missing``."""
        factor = missing / (1 - missing) / MISSING_PER_OBSERVED
        unlabelled = torch.minimum(factor / self.observed_share, 1 / self.top_odds)
        odds = self._true_odds(logits, unlabelled) * (factor * self._shift(factor, unlabelled)).to(logits.device)
        return self.confidence.to(logits.device) * odds / (1 + odds)

    def _true_odds(self, logits: Tensor, unlabelled: Tensor) -> Tensor:
        odds = interpolated(logits, self.curve.to(logits.device).to(logits.dtype)).clamp(max=25).exp()
        odds = odds / (1 + self.saturation.to(logits.device) * odds)
        return odds / (1 - unlabelled.to(logits.device) * odds).clamp(min=_LEAST_DOUBT)

    def _shift(self, factor: float, unlabelled: Tensor) -> Tensor:
        r""":math:`e^\delta`. It raises the sum no further than to the missing links that ``top_odds`` allows for."""
        if self.histogram.numel() == 0:
            return torch.ones_like(unlabelled)
        logits, count = self.histogram
        shifts = torch.linspace(-_MOST_SHIFT, 2 * _MOST_SHIFT, 361, device=logits.device)
        odds = factor * shifts[:, None].exp() * self._true_odds(logits, unlabelled)
        totals = (odds / (1 + odds) * count).sum(1) / MISSING_PER_OBSERVED
        least = shifts.where(totals >= unlabelled * self.observed_share, shifts[-1]).amin()
        most = shifts.where(totals <= factor, shifts[0]).amax()
        # If the fusion sees nowhere near so many missing links, the assumption is at fault, and not the fusion.
        return least.minimum(2 * _MOST_SHIFT - least).clamp(min=0).minimum(most).exp()

    def of_rows(self, logits: Tensor, missing: float) -> Tensor:
        """:meth:`forward` for whole rows. Nearly all their links are below the first knot, where it is exponential."""
        flat = logits.flatten()
        chances = (flat - KNOTS[0]).clamp_(max=0).exp() * self(flat.new_full((1,), KNOTS[0]), missing)
        high = prune(flat > KNOTS[0])
        chances[high] = self(flat[high], missing)
        return chances.view_as(logits)

    def limits(self, logits: Tensor, rel_type: Tensor, has_tail: Tensor) -> Tensor:
        """The highest probability that each link of some rows may have, which shares out the row's ``room``.

        Args:
            logits: The ``[B, N]`` log-odds of the rows.
            rel_type: Their ``[B]`` relations.
            has_tail: Whether each has an observed tail.

        Returns:
            ``[B, N]`` limits, which may be above 1.
        """
        room, limits = self.room[rel_type, has_tail.long(), None].to(logits.dtype), torch.ones_like(logits)
        rows = prune(room[:, 0] < UNLIMITED / 2)
        limits[rows] = logits[rows].clamp(min=-1e4).softmax(1).clamp(min=1 / UNLIMITED) * room[rows]
        return limits

    def reliability_rows(self) -> list[dict[str, float]]:
        """Returns ``reliability`` as rows of ``predicted``, ``found`` and ``links``."""
        return [
            {"predicted": predicted, "found": found, "links": int(links)}
            for predicted, found, links in self.reliability.tolist()
        ]
