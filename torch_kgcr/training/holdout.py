"""Choosing the holdout links, which a fusion is fitted on because its predictors have not seen them."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_kgcr.graph import KnowledgeGraph, triples_of
from torch_kgcr.graph.edges import pair_keys
from torch_kgcr.graph.mirrors import implied_mirrors, mirror_pairs, spread_least
from torch_kgcr.graph.prior import MISSING
from torch_kgcr.nn.fusion.sizes import Sizes


class Holdout(NamedTuple):
    """Which links each part of a fusion sees.

    Attributes:
        graph: The graph whose training links the predictors are fitted on. The holdout links are among its test links.
        fitting: The ``[3, E]`` links that the first stage and the reranker are fitted on.
        choosing: The links that choose the reranker's epoch and the blend weight.
        reserved: The quarter of the holdout that is reserved for choosing and for calibration. It is empty if the
            validation links can do both: they are like missing links, and are not the holdout themselves.
        further_folds: Masks of further sets of training links, which a small graph's reranker learns from too.
    """

    graph: KnowledgeGraph
    fitting: Tensor
    choosing: Tensor
    reserved: Tensor
    further_folds: list[Tensor]


def hold_out_training_links(kg: KnowledgeGraph, seed: int) -> Holdout:
    """Holds out a tenth of the training links, and at most about 30,000. Of a few links, it may hold out none.

    How a graph was split decides what a link between two entities says about another: after a random split it is
    evidence for it, and in FB15k-237 it rules it out. So four strategies are tried: single links; a link with its
    mirrors; all links of a pair; and links that are their pair's only one. The strategy is kept whose sample is most
    like the validation links, in its relations and in whether the remaining links join its pairs. Without
    ``kg.imitate_split``, it is single links.
    """
    links, sizes = triples_of(kg.train), Sizes.of(kg)
    draw = torch.rand(links.shape[1], generator=torch.Generator().manual_seed(seed), device="cpu").to(kg.device)
    fold = (_draw_like_validation(kg, draw, sizes.holdout_share) if kg.imitate_split else draw) // sizes.holdout_share
    is_held, further = fold == 0, [fold == number for number in range(1, sizes.folds)]
    is_held &= ~is_held.all()
    held = links[:, is_held]
    graph = kg.with_splits([links[:, ~is_held], triples_of(kg.val), torch.cat([triples_of(kg.test), held], dim=1)])
    is_reserved = torch.arange(held.shape[1], device=kg.device) % 4 == 3
    if kg.imitate_split or _is_cut_at_random(kg, graph, held):
        is_reserved[:] = False
    reserved, most = held[:, is_reserved], sizes.validation_links
    choosing = torch.cat([_shuffled_validation_links(kg, seed)[:, :most], reserved[:, :most]], dim=1)
    return Holdout(
        graph, held[:, ~is_reserved], choosing, reserved, [mask for mask in further if mask.any() & ~mask.all()]
    )


def hold_out_validation_links(kg: KnowledgeGraph, seed: int) -> Holdout:
    """For a predictor that may have seen every training link: three quarters of the validation links."""
    val = _shuffled_validation_links(kg, seed)
    fitting, choosing = val.tensor_split([3 * val.shape[1] // 4], dim=1)
    return Holdout(kg, fitting, choosing[:, : Sizes.of(kg).validation_links], choosing, [])


def nine_tenths(kg: KnowledgeGraph, seed: int) -> KnowledgeGraph:
    """One of our splits, with half of its held-out links moved to train. The others are its validation links.

    The split keeps a link with its mirrors, while a graph can lose any link alone. So mirrors are parted here, except
    for the tenth that a graph would lose together.
    """
    links, generator = triples_of(kg.full), torch.Generator().manual_seed(seed)
    order = torch.randperm(links.shape[1], generator=generator, device="cpu").to(kg.device)
    group = spread_least(order, mirror_pairs(links, kg.num_nodes, kg.num_relations))[kg.train.num_edges :]
    held = links[:, kg.train.num_edges :][:, group.argsort(stable=True)]
    is_flipped = torch.rand(held.shape[1], generator=generator, device="cpu") < MISSING / 2
    is_flipped[0] = False  # One link at least stays hidden.
    is_hidden = ((torch.arange(held.shape[1], device="cpu") % 2 == 0) ^ is_flipped).to(kg.device)
    train = torch.cat([triples_of(kg.train), held[:, ~is_hidden]], dim=1)
    return kg.with_splits([train, held[:, is_hidden], held[:, :0]])


def _shuffled_validation_links(kg: KnowledgeGraph, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return triples_of(kg.val)[:, torch.randperm(kg.val.num_edges, generator=generator, device="cpu")]


def _draw_like_validation(kg: KnowledgeGraph, draw: Tensor, share: float) -> Tensor:
    """A random number for each training link, from the holdout strategy that best matches the validation split."""
    links, val = triples_of(kg.train), triples_of(kg.val)
    pairs, pair, count = pair_keys(links, kg.num_nodes).unique(return_inverse=True, return_counts=True)
    own, lone = torch.arange(len(draw), device=kg.device), count[pair] == 1
    strategies = [
        draw,
        draw[spread_least(own, mirror_pairs(links, kg.num_nodes, kg.num_relations))],
        draw[pair],
        torch.where(lone, draw * lone.float().mean().clamp(min=0.5), 1),
    ]

    def profile(rel: Tensor, joined: Tensor) -> Tensor:
        return torch.bincount(2 * rel + joined, minlength=2 * kg.num_relations) / max(1, len(rel))

    def distance(strategy: Tensor) -> float:
        held = strategy < share
        remaining = count - torch.bincount(pair[held], minlength=len(count))
        difference = (profile(links[1, held], remaining[pair[held]] > 0) - wanted).view(-1, 2)
        return float(difference.abs().sum() + difference.sum(0).abs().sum()) if held.any() else torch.inf

    wanted = profile(val[1], torch.isin(pair_keys(val, kg.num_nodes), pairs))
    return min(strategies, key=distance)


def _is_cut_at_random(kg: KnowledgeGraph, part: KnowledgeGraph, held: Tensor) -> bool:
    """Whether the validation links may be single links drawn at random, as the links ``held`` out of ``part`` are."""
    if implied_mirrors(triples_of(kg.train), kg.num_nodes, kg.num_relations).numel():
        return False
    one, other = (
        torch.isin(pair_keys(links, kg.num_nodes), pair_keys(triples_of(rest.train), kg.num_nodes)).float()
        for links, rest in ((triples_of(kg.val), kg), (held, part))
    )
    return bool((one.mean() - other.mean()).abs() <= 0.05 + min(len(one), len(other)) ** -0.5)
