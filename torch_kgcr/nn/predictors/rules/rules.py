"""Rules with counted confidences."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from torch_kgcr.errors import require_positive
from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.sparse import best_first, expand, first_occurrences, places, span_of
from torch_kgcr.graph.syncs import tally
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn.predictors.protocol import BoundScorer, indexed
from torch_kgcr.nn.predictors.reasons import Reason, Rule, links_along
from torch_kgcr.nn.predictors.rules.grounding import MAX_PATHS, Walks, branches, groundings, reach
from torch_kgcr.nn.predictors.rules.table import RuleTable, resize_on_load
from torch_kgcr.nn.registry import register

BEST_RULES = 5
_FREQUENCY = 0.01  # The factor on the confidence of "the tail is often a tail of this relation".
ROW_BYTES = 2**22  # An ample estimate for the evidence of one row.


class Evidence(NamedTuple):
    """The rules of one kind that fire in some rows: ``row * num_nodes + tail``, and the rule's confidence."""

    cell: Tensor
    confidence: Tensor

    def ranked(self) -> tuple[Tensor, Tensor, Tensor]:
        """Cells and confidences, by cell and the best first, and each one's place in its cell."""
        bits = self.confidence.float().view(torch.int32)  # They sort as positive floats do.
        keys = ((self.cell << 31) + (2**31 - 1 - bits)).sort().values
        return keys >> 31, (2**31 - 1 - keys % 2**31).int().view(torch.float32), places(keys >> 31)


@register("rules")
class Rules(Module):
    r"""Path rules and rules with constants, as in AnyBURL (`Meilicke et al. 2019 <https://doi.org/10.24963/ijcai.2019/435>`_).

    A path rule is :math:`r(X, Y) \leftarrow s_1(X, A), \dots, s_n(Z, Y)`, and one with constants is
    :math:`r(X, c) \leftarrow s(X, d)`. A rule's confidence is its true pairs over 5 plus its predicted pairs.
    A link's score is the noisy-or of the five best rules that predict it, and of a hundredth of the share of the
    relation's heads that have this tail.

    ``train(kg, architecture="rules")`` and :func:`~torch_kgcr.training.mine_rules` count them; a new model has none.
    The scorer's ``reasons(head, relation, tail)`` gives the rules behind a prediction, with their groundings.
    On another graph, which has under a quarter of the links that they were counted on, only the path rules apply.

    Args:
        num_relations: The number of relations, without inverses.
        max_length: The most atoms in a body.

    Example:
        >>> from torch_kgcr import read_graph
        >>> from torch_kgcr.training import mine_rules
        >>> links = [(f"{i}", rel, f"{i + n}") for i in range(9) for rel, n in (("next", 1), ("skip", 2))]
        >>> kg = read_graph(links, split=False)
        >>> mine_rules(kg.train, max_length=2).rules(kg.relations.index("skip"))[0].text(kg)
        'skip(X, Y) ← next(X, A), next(A, Y)'
    """

    inductive = "but constants"
    confidence: Tensor
    weight: Tensor
    constants: Tensor
    constant_confidence: Tensor
    counted_on: Tensor

    def __init__(self, num_relations: int, max_length: int = 3) -> None:
        super().__init__()
        require_positive(num_relations=num_relations, max_length=max_length)
        self.num_relations, self.paths = num_relations, RuleTable(max_length)
        self.register_buffer("confidence", torch.empty(0))
        self.register_buffer("weight", torch.empty(0))  # What a fusion has learned for each path rule.
        self.register_buffer("constants", torch.empty(4, 0, dtype=torch.int32))  # r, c, s and d, sorted.
        self.register_buffer("constant_confidence", torch.empty(0))
        self.register_buffer("counted_on", torch.empty(3, 0, dtype=torch.long))  # A sample of the links.
        self.register_load_state_dict_pre_hook(resize_on_load)

    @property
    def max_length(self) -> int:
        """The most atoms in a body."""
        return self.paths.bodies.shape[1]

    def bind(self, observed: Data) -> BoundRules:
        """Returns the scorer that grounds the rules in the links ``observed``."""
        return BoundRules(self, indexed(self, observed))

    def rules(self, relation: int, top: int = 10) -> list[Rule]:
        """Lists rules.

        Args:
            relation: The relation that they predict. Its inverse has rules of its own, for questions about a head.
            top: The most rules to give.

        Returns:
            The rules, the most confident first.
        """
        own = (self.constants[0] == relation).nonzero()[:, 0]
        own = own[self.constant_confidence[own].argsort(descending=True, stable=True)[:top]]
        rules = self.paths.best(relation, self.confidence, top) + list(map(self.constant_rule, own.tolist()))
        return sorted(rules, key=lambda rule: -rule.weight)[:top]

    def constant_rule(self, number: int) -> Rule:
        """Returns the rule with constants that has this ``number``."""
        relation, constant, body, end = self.constants[:, number].tolist()
        return Rule(relation, (body,), float(self.constant_confidence[number]), (constant, end))

    def extra_repr(self) -> str:
        return f"{len(self.confidence):,} path rules, {len(self.constant_confidence):,} rules with constants"


class BoundRules(BoundScorer):
    """:class:`Rules` on one graph."""

    def __init__(self, model: Rules, observed: TripleIndex) -> None:
        super().__init__(model, observed)
        sample, constants = model.counted_on, model.constants
        fits = constants.numel() and max(constants[1::2].max(), sample[::2].max()) < self.num_nodes
        if not (fits and 4 * observed.contains(*sample).sum() >= sample.shape[1]):
            constants = constants[:, :0]
        rel, constant, body, end = constants.long()
        self.by_head = rel * self.num_nodes + constant
        self.by_body, self.body_order = self._body_key(rel, body, end).sort()
        head, rel = observed.split_key(observed.keys)
        heads = tally(observed.invert(rel), 2 * self.num_relations)
        self.frequency = _FREQUENCY * observed.offsets.diff() / (5 + heads[rel])  # For each row, as a tail.

    def _body_key(self, rel: Tensor, body: Tensor, end: Tensor) -> Tensor:
        return (rel * 2 * self.num_relations + body) * self.num_nodes + end

    @property
    def rows_at_once(self) -> int:
        return fitting(ROW_BYTES + 16 * self.num_nodes, self.observed.device, on_cpu=128)

    def paths(self, head_index: Tensor, rel_type: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What :func:`reach` finds for the path rules of some rows."""
        return reach(self.observed, self.model.paths.bodies, Walks.of(head_index, *self.model.paths.span(rel_type)))

    def evidence(self, head_index: Tensor, rel_type: Tensor, paths: tuple[Tensor, ...]) -> list[Evidence]:
        """What fires in some rows: their ``paths``, rules with the tail as constant, and those with the head."""
        model = self.model
        found = [Evidence(paths[0], model.confidence.index_select(0, paths[1]))]
        for cell, rule in (self._to_constants(head_index, rel_type), self._from_constants(head_index, rel_type)):
            found.append(Evidence(cell, model.constant_confidence.index_select(0, rule)))
        return found

    def _to_constants(self, head: Tensor, rel: Tensor) -> tuple[Tensor, Tensor]:
        index = self.observed
        row, link, _ = branches(*index.links_of(head), torch.full_like(head, MAX_PATHS), head)
        owner, rule = expand(
            *span_of(self.by_body, self._body_key(rel[row], index.relation_of(link), index.tails[link]))
        )
        rule = self.body_order[rule]
        return row[owner] * self.num_nodes + self.model.constants[1, rule], rule

    def _from_constants(self, head: Tensor, rel: Tensor) -> tuple[Tensor, Tensor]:
        index = self.observed
        row, rule = expand(*span_of(self.by_head, index.invert(rel) * self.num_nodes + head))
        body, end = self.model.constants[2:, rule].long()
        start, count = index.span(end, index.invert(body))
        owner, link = expand(start, count)
        return row.index_select(0, owner) * self.num_nodes + index.tails.index_select(0, link), rule.index_select(
            0, owner
        )

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """Returns the ``[B, num_nodes]`` log-odds of the noisy-or, for ``[B]`` ``head_index`` and ``rel_type``."""
        index, (relations, row) = self.observed, rel_type.unique(return_inverse=True)
        tail, inverse = index.split_key(index.keys)
        own = torch.isin(inverse, index.invert(relations))
        prior = self.frequency.new_full((len(relations), self.num_nodes), 1e-12)
        prior[torch.searchsorted(relations, index.invert(inverse[own])), tail[own]] = self.frequency[own]
        total = -(-prior).log1p()[row]  # -log(1 - p), in which a noisy-or is a sum.
        for rows in chunks(len(head_index), self.rows_at_once):
            kinds = self.evidence(head_index[rows], rel_type[rows], self.paths(head_index[rows], rel_type[rows]))
            cell, confidence, place = Evidence(*map(torch.cat, zip(*kinds, strict=True))).ranked()
            total[rows].view(-1).index_add_(0, cell, -(-confidence).log1p().to(total.dtype) * (place < BEST_RULES))
        return total.expm1().log()

    def reasons(self, head: int, relation: int, tail: int, top: int = BEST_RULES) -> list[Reason]:
        """The rules that predict a link.

        Args:
            head: The head.
            relation: The relation, which may be an inverse.
            tail: The tail.
            top: The most rules to give.

        Returns:
            The most confident rules first, each with one grounding.
        """
        return self.reasons_of(self.checked(head, relation, tail), top)[0][0]

    def reasons_of(self, links: Tensor, top: int = BEST_RULES) -> tuple[list[list[Reason]], list[int]]:
        """Returns :meth:`reasons` for each of ``[3, E]`` ``links``, up to ``top``, and how many rules predict each."""
        model, (head, rel, tail), parts = self.model, links, [links.new_empty(3, 0)]
        keys, row = self.observed.key(head, rel).unique(return_inverse=True)  # Links of one row share its paths.
        cells, by_cell = (row * self.num_nodes + tail).sort(stable=True)
        for rows in chunks(len(keys), self.rows_at_once):
            for kind, fired in enumerate((self.paths, self._to_constants, self._from_constants)):
                cell, rule = fired(*self.observed.split_key(keys[rows]))[:2]
                firing, place = expand(*span_of(cells, cell + rows.start * self.num_nodes))
                parts.append(torch.stack([by_cell[place], torch.full_like(place, kind), rule[firing]]))
        link, kind, rule = found = torch.cat(parts, dim=1)
        confidence = torch.cat([model.confidence, model.constant_confidence])[rule + (kind > 0) * len(model.confidence)]
        order = best_first(link, confidence)
        counts, (link, kind, rule) = link.bincount(minlength=len(head)), found[:, order[places(link[order]) < top]]

        ends = links[:, link[kind == 0]]
        row, entities = groundings(self.observed, model.paths.bodies[rule[kind == 0]], Walks.of(*ends))
        row, entities = (values[entities[:, -1] == ends[2, row]] for values in (row, entities))
        paths, reasons = iter(entities[first_occurrences(row)].tolist()), [[] for _ in head]  # type: ignore[var-annotated]
        subjects = torch.where(kind == 1, head[link], tail[link])
        for i, constant, number, subject in zip(*(ids.tolist() for ids in (link, kind, rule, subjects)), strict=True):
            one = model.constant_rule(number) if constant else model.paths.rule(number, model.confidence)
            path = [subject, one.constants[1]] if one.constants else next(paths)
            reasons[i].append(Reason(one.weight, links_along(path, one.body, self.num_relations), one))
        return reasons, counts.tolist()
