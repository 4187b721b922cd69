"""Queries as the nested tuples of BetaE.

A *structure* has ``"e"`` for an anchor and a tuple of ``"r"`` and ``"n"`` for hops and negation, and a union ends in
``("u",)``. A query has ids there, with -2 for ``"n"``, -1 for ``"u"``, and ``2r + 1`` for the inverse of ``r``.
BetaE has no free variable: ours is ``"x"`` and -3.
"""

from collections.abc import Iterator, Sequence
from itertools import count, repeat
from typing import Any

import torch

from torch_kgcr.errors import InputError
from torch_kgcr.graph import QueryBatch
from torch_kgcr.query import (
    AnyEntity,
    Entity,
    Intersection,
    Negation,
    Projection,
    Query,
    Union,
    parse_shape,
    split_shape,
)
from torch_kgcr.query.tree import check_query

_MARKS = {"u": -1, "n": -2, "x": -3}


def to_batch(structure: Any, queries: Sequence[Any]) -> QueryBatch:
    """The queries of one structure as tensors, in order."""
    try:
        letters = [column[0] for column in _columns([structure])]
        table = torch.tensor(list(_columns(queries)), dtype=torch.long, device="cpu").T
        tree = _tree(structure, count())
        sound = table.shape[1] == len(letters) and all(
            (table[:, i] == _MARKS[x]).all() for i, x in enumerate(letters) if x in _MARKS
        )
    except (TypeError, ValueError, IndexError, RuntimeError):
        sound = False
    if not sound:
        raise InputError(f"the queries of the structure {structure} do not all have that form")
    try:
        check_query(tree)
    except InputError as error:
        cause = "has nothing but negation in one part" if "negation" in str(error) else f"is too large: {error}"
        raise InputError(f"the query {queries[0]} {cause}") from None
    spelling, anchors, hops = split_shape(tree)
    relations = table[:, [int(column) for column, _ in hops]]
    return QueryBatch(
        parse_shape(spelling),
        table[:, list(map(int, anchors))],
        relations // 2,
        relations % 2 == 1,
        torch.arange(len(table), device="cpu"),
    )


def is_de_morgan(structure: Any) -> bool:
    """Whether a structure spells a union as a negated intersection of negations."""
    return "u" not in str(structure) and any(isinstance(node, Union) for node in _tree(structure, count()).nodes())


def _columns(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Equally nested tuples as one sequence for each leaf."""
    if isinstance(items[0], tuple):
        for part in zip(*items, strict=True):
            yield from _columns(part)
    else:
        yield items


def _tree(structure: Any, leaves: Iterator[int]) -> Query:
    """A structure as a tree whose names are the numbers of its leaves."""
    if structure in ("e", "x"):
        leaf = next(leaves)
        return Entity(leaf) if structure == "e" else AnyEntity()
    if isinstance(structure, str):
        raise ValueError(structure)
    if len(structure) == 2 and all(step in ("r", "n") for step in structure[1]):
        tree = _tree(structure[0], leaves)
        for step, leaf in zip(structure[1], leaves, strict=False):
            if step == "r":
                tree = tree.follow(leaf)
            elif isinstance(tree, Intersection) and all(isinstance(branch, Negation) for branch in tree.branches):
                tree = Union.of(~branch for branch in tree.branches)
            else:
                tree = ~tree
        return tree
    if structure[-1] != ("u",):
        return Intersection.of([_tree(branch, leaves) for branch in structure])
    branches = [_tree(branch, leaves) for branch in structure[:-1]]
    next(leaves)
    return Union.of(branches)


def to_tuples(batch: QueryBatch, de_morgan: bool = False) -> tuple[Any, list[Any]]:
    """A batch's structure, and its queries. With ``de_morgan``, a union is a negated intersection of negations."""
    anchors, relations = batch.anchors.T.tolist(), (2 * batch.relations + batch.inverse).T.tolist()

    def leaf(letter: str, values: Any = None) -> tuple[Any, Any]:
        return letter, repeat(_MARKS[letter], len(batch)) if values is None else values

    def nest(parts: list[tuple[Any, Any]]) -> tuple[Any, Any]:
        return tuple(structure for structure, _ in parts), zip(
            *(values for _, values in parts), strict=True
        ) if parts else repeat((), len(batch))

    def convert(node: Query) -> tuple[Any, Any]:
        steps: list[tuple[Any, Any]] = []
        while isinstance(node, Projection | Negation):
            steps.insert(0, leaf("r", relations[int(node.relation)]) if isinstance(node, Projection) else leaf("n"))
            (node,) = node.children
        if not node.children:
            return nest([leaf("e", anchors[int(node.name)]) if isinstance(node, Entity) else leaf("x"), nest(steps)])
        # BetaE lists the longest branch first, negated or not.
        children = sorted(node.children, key=lambda branch: -len(split_shape(branch).hops))
        if de_morgan and isinstance(node, Union):
            return nest([nest([convert(~branch) for branch in children]), nest([leaf("n"), *steps])])
        branches = [convert(branch) for branch in children]
        junction = nest(branches + [nest([leaf("u")])] * isinstance(node, Union))
        return nest([junction, nest(steps)]) if steps else junction

    structure, queries = convert(batch.shape)
    return structure, list(queries)
