"""Plain versions of the audit and of CQD-Hybrid, as one would first write them. Speeds are measured against these."""

from collections import Counter, defaultdict
from functools import cache

import torch

from torch_kgcr.query import Entity, Negation, Projection, Union
from torch_kgcr.symbolic.residual import NO_TREE, TRIVIAL, Residual


def adjacency(*graphs):
    """For each (entity, relation, inverse): what it reaches, and whether the first graph lacks that link."""
    links = defaultdict(dict)
    for missing, data in enumerate(graphs):
        for (head, tail), relation in zip(data.edge_index.T.tolist(), data.edge_type.tolist(), strict=True):
            links[head, relation, False].setdefault(tail, missing > 0)
            links[tail, relation, True].setdefault(head, missing > 0)
    return dict(links)


def plain_audit(queries, observed, missing):
    """The pairs of each (type, reduces_to), by dictionaries and sets."""
    links, counts = adjacency(observed, missing), Counter()
    longer, both, either = map(cache, (Residual.after_missing_link, Residual.intersect, Residual.unite))

    def easy(node):
        if isinstance(node, Entity):
            return {node.name}
        if isinstance(node, Projection):
            rows = (links.get((head, node.relation, node.inverse), {}) for head in easy(node.source))
            return {tail for row in rows for tail, lacking in row.items() if not lacking}
        sets = [easy(branch) for branch in node.branches if not isinstance(branch, Negation)]
        negated = [easy(branch.branch) for branch in node.branches if isinstance(branch, Negation)]
        return set.union(*sets) if isinstance(node, Union) else set.intersection(*sets).difference(*negated)

    def easiest(node):
        if isinstance(node, Entity):
            return {node.name: TRIVIAL}
        if isinstance(node, Projection):
            found = {}
            for head, left in easiest(node.source).items():
                for tail, lacking in links.get((head, node.relation, node.inverse), {}).items():
                    new = longer(left) if lacking else left
                    found[tail] = min(found.get(tail, new), new)
            return found
        found = easiest(node.branches[0])
        for branch in node.branches[1:]:
            other = easiest(branch.branch if isinstance(branch, Negation) else branch)
            if isinstance(branch, Negation):
                found = {entity: value for entity, value in found.items() if entity not in other}
            elif isinstance(node, Union):
                found = {e: either(found.get(e, NO_TREE), other.get(e, NO_TREE)) for e in found.keys() | other.keys()}
            else:
                found = {e: both(left, other[e]) for e, left in found.items() if e in other}
        return found

    for batch in queries.batches:
        for query in batch.trees():
            known = easy(query)
            counts.update((batch.type, left.name) for e, left in easiest(query).items() if e not in known)
    return counts


class PlainHybrid:
    """CQD-Hybrid with softmax and product, one query at a time. Each hop scores its whole beam in one matmul."""

    def __init__(self, model, observed, beam):
        self.model, self.beam, self.device = model, beam, observed.edge_index.device
        self.links = {key: torch.tensor(list(row), device=self.device) for key, row in adjacency(observed).items()}

    def __call__(self, queries):
        return torch.stack([self.values(query) for query in queries])

    def values(self, node):
        if not isinstance(node, Projection):
            return torch.stack([self.values(branch) for branch in node.branches]).prod(0)
        if isinstance(node.source, Entity):
            scored = followed = [(node.source.name, 1.0)]
        else:
            source = self.values(node.source)
            certain = [(entity, 1.0) for entity in (source == 1).nonzero()[:, 0].tolist()]
            rest = source.masked_fill(source == 1, 0)
            near = (rest >= rest.topk(self.beam).values[-1]).nonzero()[:, 0]
            best = sorted(zip(near.tolist(), rest[near].tolist(), strict=True), key=lambda pair: -pair[1])[: self.beam]
            scored, followed = best + certain[:512], best + certain
        heads, weights = (torch.tensor(column, device=self.device) for column in zip(*scored, strict=True))
        rel_type = torch.full_like(heads, node.relation + node.inverse * self.model.num_relations)
        out = (self.model.score_tails(heads, rel_type).softmax(1) * (0.9 * weights[:, None])).amax(0)
        for head, value in followed:
            if (tails := self.links.get((head, node.relation, node.inverse))) is not None:
                out[tails] = out[tails].clamp(min=value)
        return out
