"""The one comparison of the links that a model was trained on with a graph's."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, Vocabulary, triples_of
from torch_kgcr.graph.edges import triple_keys
from torch_kgcr.graph.sparse import find

Names = tuple[Vocabulary, Vocabulary]  # Of entities, and of relations.


class GraphChange(NamedTuple):
    """How a graph differs from the one that a model was trained on. Links are compared by name.

    Attributes:
        kind: ``"same"`` if the graph has at least half of the model's training links, whatever was added to it or
            deleted from it. Otherwise ``"part"`` if it is a part of the model's graph or only that graph's new rows,
            and ``"other"`` if it is another graph, with the same names or with others.
        trained: The number of the model's training links.
        kept: How many of those the graph has, in any split.
        added: The ``[3, A]`` training links of the graph that the model was not trained on, by the graph's ids and on
            its device.
        deleted: The ``[3, D]`` links that the model's graph had and this one lacks, by the model's ids and on the
            CPU. Nothing was deleted from another graph. A held-out split that is mostly absent was withheld on
            purpose, as from a benchmark's training file, so it is not listed.
        memorised: Those of the deleted links that the model was trained on.
    """

    kind: Literal["same", "part", "other"]
    trained: int
    kept: int
    added: Tensor
    deleted: Tensor
    memorised: Tensor

    def check(self, inductive: bool) -> None:
        """Refuses a part of the model's graph and, unless the model is ``inductive``, another graph."""
        if self.kind == "part":
            raise InputError(
                f"the graph has {self.overlap()} that the model was trained on, so it is a part of the model's graph, "
                "or only its new rows; give the old rows too, or train a new model on this graph"
            )
        if self.kind == "other" and not inductive:
            raise InputError(
                f"the model is from another graph: this one has {self.overlap()} that it was trained on; "
                "train a new model on it or, if these are new rows of the model's graph, give the old rows too"
            )

    def overlap(self) -> str:
        """Returns how few of the model's training links the graph has, in words."""
        return f"{f'only {self.kept:,}' if self.kept else 'none'} of the {self.trained:,} links"


def compare_links(
    trained: Tensor, learned: Tensor, holdout: Sequence[Tensor], names: Names, kg: KnowledgeGraph
) -> GraphChange:
    """Compares a model's links with a graph's.

    Args:
        trained: The ``[3, E]`` links of the model's last training.
        learned: Those, followed by any others that the model still remembers.
        holdout: The links of each split that its last training held out.
        names: The names of the model's ids.
        kg: The graph, under any ids.

    Returns:
        What changed.
    """
    sizes, count = (len(names[0]), len(names[1])), trained.shape[1]
    links = translated(triples_of(kg.full), (kg.entities, kg.relations), names)
    keys = triple_keys(links, *sizes).where((links >= 0).all(0), -1)
    graph_keys, learned_keys = keys.sort().values, triple_keys(learned.to(kg.device), *sizes)
    is_kept = find(graph_keys, learned_keys)[1]
    kept = int(is_kept[:count].sum())
    trained_keys = learned_keys[:count].sort().values
    added = triples_of(kg.train)[:, ~find(trained_keys, keys[: kg.train.num_edges])[1]]
    memorised = learned[:, ~is_kept.cpu()]

    if 2 * kept < count:
        is_subset = 2 * kept > len(keys)
        if is_subset or (2 * len(keys) < count and _continues(trained.to(kg.device), links, *sizes)):
            return GraphChange("part", count, kept, added, memorised, memorised)
        return GraphChange("other", count, kept, added, memorised[:, :0], memorised[:, :0])
    deleted = [memorised]
    for split in holdout:
        split_keys = triple_keys(split.to(kg.device), *sizes)
        was_unseen = ~find(trained_keys, split_keys)[1]  # A large graph's fusion holds some training links out too.
        is_absent = was_unseen & ~find(graph_keys, split_keys)[1]
        if 2 * is_absent.sum() <= was_unseen.sum():
            deleted.append(split[:, is_absent.cpu()])
    return GraphChange("same", count, kept, added, torch.cat(deleted, dim=1), memorised)


def translated(links: Tensor, old: Names, new: Names) -> Tensor:
    """``[3, E]`` links under the ``new`` vocabularies, with -1 for a name that those lack."""
    if old == new:
        return links
    entity, relation = (links.new_tensor(ours.ids_of(theirs, -1)) for theirs, ours in zip(old, new, strict=True))
    return torch.stack([entity[links[0]], relation[links[1]], entity[links[2]]])


def _continues(trained: Tensor, links: Tensor, num_nodes: int, num_relations: int) -> bool:
    """Whether some links use the model's entities as its own graph does, and so are more rows of that graph.

    Each relation is judged by the end that has fewer distinct entities, such as the country of ``lives_in``. In new
    rows, that end is mostly an entity which has been there before. In another graph it is so only by chance.
    The test is that Cohen's kappa of this agreement is at least a half.
    """
    links = links[:, links[1] >= 0]
    sizes, fits = [], []
    for end in (0, 2):
        seen = (trained[1] * num_nodes + trained[end]).unique()
        sizes.append(torch.bincount(seen // num_nodes, minlength=num_relations)[links[1]])
        fits.append(torch.isin(links[1] * num_nodes + links[end], seen) & (links[end] >= 0))
    agreeing = int(torch.where(sizes[0] < sizes[1], fits[0], fits[1]).sum())
    by_chance = int(torch.minimum(*sizes).sum()) / num_nodes
    return agreeing > 0 and 2 * (agreeing - by_chance) >= links.shape[1] - by_chance
