"""Slow, plain answers to check the tensor code against. They share nothing with it but the query classes."""

import math
import random
from itertools import product

import torch
from torch_geometric.data import Data

from torch_kgcr import AnyEntity, Entity
from torch_kgcr.query import Intersection, Negation, Projection, Union


def graph_of(links, num_nodes, num_relations, device="cpu"):
    triples = torch.tensor(sorted(links), dtype=torch.long, device=device).view(-1, 3)
    return Data(edge_index=triples.T[::2], edge_type=triples[:, 1], num_nodes=num_nodes, num_relations=num_relations)


def links_of(data):
    return set(zip(data.edge_index[0].tolist(), data.edge_type.tolist(), data.edge_index[1].tolist(), strict=True))


def random_links(rng, num_nodes, num_relations, count):
    return {(rng.randrange(num_nodes), rng.randrange(num_relations), rng.randrange(num_nodes)) for _ in range(count)}


def random_tree(rng, num_nodes, num_relations, depth=3, leaves=True):
    """A query of any shape. Without ``leaves``, anchors and free variables only ever start a hop."""

    def tree(depth, may_be_leaf=False):
        kind = rng.random()
        if may_be_leaf and (depth <= 0 or kind < 0.25):
            return AnyEntity() if rng.random() < 0.1 else Entity(rng.randrange(num_nodes))
        if depth <= 0 or kind < 0.6:
            return tree(depth - 1, True).follow(rng.randrange(num_relations), inverse=rng.random() < 0.4)
        branches = [tree(depth - 1, leaves and rng.random() < 0.1) for _ in range(rng.choice([2, 2, 3]))]
        if kind < 0.72:
            return Union.of(branches)
        if kind < 0.86:
            branches[0] = ~branches[0]
        return Intersection.of(branches)

    return tree(depth)


def random_case(seed, num_nodes=7, num_relations=2, queries=25):
    """Observed links, missing links and queries."""
    rng = random.Random(seed)
    observed, missing = (random_links(rng, num_nodes, num_relations, count) for count in (14, 12))
    return observed, missing, [random_tree(rng, num_nodes, num_relations) for _ in range(queries)]


def steps(hop, links):
    """The hop's links as (link, from, to)."""
    return [((h, r, t), *((t, h) if hop.inverse else (h, t))) for h, r, t in links if r == hop.relation]


def answer_set(query, links, num_nodes):
    if isinstance(query, Entity):
        return {query.name}
    if isinstance(query, AnyEntity):
        return set(range(num_nodes))
    if isinstance(query, Projection):
        source = answer_set(query.source, links, num_nodes)
        return {end for _, start, end in steps(query, links) if start in source}
    if isinstance(query, Negation):
        return set(range(num_nodes)) - answer_set(query.branch, links, num_nodes)
    sets = [answer_set(branch, links, num_nodes) for branch in query.branches]
    return set.union(*sets) if isinstance(query, Union) else set.intersection(*sets)


def residuals(query, answer, observed, full, num_nodes):
    """What is left of every reasoning tree, as nested tuples; () if nothing is."""

    def joined(symbol, parts):
        flat = [inner for part in parts for inner in (part[1:] if part[0] == symbol else [part])]
        return flat[0] if len(flat) == 1 else (symbol, *sorted(flat))

    if isinstance(query, Projection):
        return {
            rest if link in observed else (">", rest)
            for link, start, end in steps(query, full)
            if end == answer
            for rest in residuals(query.source, start, observed, full, num_nodes)
        }
    if not isinstance(query, Intersection | Union):
        return {()} if answer in answer_set(query, full, num_nodes) else set()
    choices = product(*(residuals(branch, answer, observed, full, num_nodes) for branch in query.branches))
    if isinstance(query, Union):
        return {joined("|", parts) if all(parts) else () for parts in choices}
    return {joined("&", [part for part in parts if part]) if any(parts) else () for parts in choices}


def size(residual):
    """Links and hops."""
    if not residual:
        return 0, 0
    links, hops = zip(*map(size, residual[1:]), strict=True)
    return sum(links) + (residual[0] == ">"), max(hops) + (residual[0] == ">")


def as_query(residual):
    if not residual:
        return Entity(0)
    parts = [as_query(part) for part in residual[1:]]
    return parts[0].follow(0) if residual[0] == ">" else {"&": Intersection, "|": Union}[residual[0]].of(parts)


def missing_sets(query, answer, observed, full, num_nodes):
    """The missing links of every grounding."""
    if isinstance(query, Projection):
        return {
            rest | ({link} - observed)
            for link, start, end in steps(query, full)
            if end == answer
            for rest in missing_sets(query.source, start, observed, full, num_nodes)
        }
    if not isinstance(query, Intersection | Union):
        return {frozenset()} if answer in answer_set(query, full, num_nodes) else set()
    branches = [missing_sets(branch, answer, observed, full, num_nodes) for branch in query.branches]
    return set.union(*branches) if isinstance(query, Union) else {frozenset().union(*x) for x in product(*branches)}


def fewest_missing(*case):
    return min(map(len, missing_sets(*case)))


def gap(query, entity, observed, num_nodes):
    """The fewest hops over links that are not observed, when every link is allowed and no negation counts."""
    if isinstance(query, Projection):
        known = {start for _, start, end in steps(query, observed) if end == entity}
        return min(gap(query.source, e, observed, num_nodes) + (e not in known) for e in range(num_nodes))
    if not isinstance(query, Intersection | Union):
        return math.inf if isinstance(query, Entity) and query.name != entity else 0
    costs = [gap(branch, entity, observed, num_nodes) for branch in query.branches]
    return min(costs) if isinstance(query, Union) else sum(costs)


def fuzzy(query, truth, num_nodes, t_norm="product", over=max, negate=lambda x: 1 - x, negated=False):
    """Each entity's truth value, with no beam. ``truth(h, r, inverse, t, negated)`` is that of a link."""
    both = min if t_norm == "min" else lambda a, b: a * b

    def values(node, flag=negated):
        return fuzzy(node, truth, num_nodes, t_norm, over, negate, flag)

    everyone = range(num_nodes)
    if isinstance(query, Entity | AnyEntity):
        return [float(e in answer_set(query, set(), num_nodes)) for e in everyone]
    if isinstance(query, Projection):
        source = values(query.source)
        link = lambda h, t: truth(h, query.relation, query.inverse, t, negated)  # noqa: E731
        return [over([both(source[h], link(h, t)) for h in everyone]) for t in everyone]
    if isinstance(query, Negation):
        return [negate(value) for value in values(query.branch, True)]
    result, *rest = map(values, query.branches)
    join = both if isinstance(query, Intersection) else lambda a, b: 1 - both(1 - a, 1 - b)
    for other in rest:
        result = list(map(join, result, other))
    return result


def rank(scores, answer, true_answers):
    rivals = [score for entity, score in enumerate(scores) if entity not in true_answers]
    return 1 + sum(score > scores[answer] for score in rivals) + sum(score == scores[answer] for score in rivals) / 2


class TableModel(torch.nn.Module):
    """A user's own model: a [N, 2R, N] table of scores."""

    def __init__(self, table):
        super().__init__()
        self.table = torch.nn.Parameter(table)
        self.num_nodes, self.num_relations = table.shape[0], table.shape[1] // 2

    def score_tails(self, head_index, rel_type):
        return self.table[head_index, rel_type]
