"""Setting training links aside, so that they resemble the held-out ones."""

import torch
from torch import Tensor

from torch_kgcr.graph import KnowledgeGraph, triples_of
from torch_kgcr.graph.edges import pair_keys
from torch_kgcr.graph.mirrors import implied_mirrors, mirror_pairs, spread_least

SHARE = 0.1
MOST_LINKS = 30_000


def set_aside(kg: KnowledgeGraph, seed: int) -> tuple[KnowledgeGraph, Tensor]:
    """Samples a tenth of the training links, and at most about 30,000.

    How a graph was split decides what a link between two entities says about another: after a random split it speaks
    for it, and in FB15k-237 it rules it out. So four ways are tried: single links; a link with its mirrors; all
    links of a pair; and links that are their pair's only one. The way is kept whose sample is most like the
    validation links, in its relations and in whether the remaining links join its pairs. Without
    ``kg.imitate_split``, it is single links.

    Returns:
        The graph with the sample moved to its test links, and the ``[3, E]`` sample. Of a few links, it may be empty.
    """
    links, val = triples_of(kg.train), triples_of(kg.val)
    draw = torch.rand(links.shape[1], generator=torch.Generator().manual_seed(seed), device="cpu").to(kg.device)
    share = min(SHARE, MOST_LINKS / max(1, len(draw)))
    aside = (_like_validation(kg, draw, share) if kg.imitate_split else draw) < share
    aside &= ~aside.all()
    test = torch.cat([triples_of(kg.test), links[:, aside]], dim=1)
    return kg.with_splits([links[:, ~aside], val, test]), links[:, aside]


def _like_validation(kg: KnowledgeGraph, draw: Tensor, share: float) -> Tensor:
    """The draw of each training link under the way whose sample is most like the validation links."""
    links, val = triples_of(kg.train), triples_of(kg.val)
    pairs, pair, count = pair_keys(links, kg.num_nodes).unique(return_inverse=True, return_counts=True)
    own, lone = torch.arange(len(draw), device=kg.device), count[pair] == 1
    ways = [
        draw,
        draw[spread_least(own, mirror_pairs(links, kg.num_nodes, kg.num_relations))],
        draw[pair],
        torch.where(lone, draw * lone.float().mean().clamp(min=0.5), 1),
    ]

    def profile(rel: Tensor, joined: Tensor) -> Tensor:
        return torch.bincount(2 * rel + joined, minlength=2 * kg.num_relations) / max(1, len(rel))

    def distance(way: Tensor) -> float:
        aside = way < share
        remaining = count - torch.bincount(pair[aside], minlength=len(count))
        difference = (profile(links[1, aside], remaining[pair[aside]] > 0) - wanted).view(-1, 2)
        return float(difference.abs().sum() + difference.sum(0).abs().sum()) if aside.any() else torch.inf

    wanted = profile(val[1], torch.isin(pair_keys(val, kg.num_nodes), pairs))
    return min(ways, key=distance)


def cut_at_random(kg: KnowledgeGraph, part: KnowledgeGraph, aside: Tensor) -> bool:
    """Whether the validation links may be single links drawn at random, as those ``aside`` of ``part`` are."""
    if implied_mirrors(triples_of(kg.train), kg.num_nodes, kg.num_relations).numel():
        return False
    one, other = (
        torch.isin(pair_keys(links, kg.num_nodes), pair_keys(triples_of(rest.train), kg.num_nodes)).float()
        for links, rest in ((triples_of(kg.val), kg), (aside, part))
    )
    return bool((one.mean() - other.mean()).abs() <= 0.05 + min(len(one), len(other)) ** -0.5)
