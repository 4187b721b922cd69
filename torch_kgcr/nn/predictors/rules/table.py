"""A set of path rules as tensors."""

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.sparse import first_occurrences, span_of
from torch_kgcr.nn.predictors.reasons import Reason, Rule, links_along
from torch_kgcr.nn.predictors.rules.grounding import Walks, groundings


def resize_on_load(module: Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """A hook for ``load_state_dict``, where the number of rules is itself learned."""
    for name, old in (*module.named_buffers(recurse=False), *module.named_parameters(recurse=False)):
        if prefix + name in state and (shape := state[prefix + name].shape) != old.shape:
            setattr(
                module, name, Parameter(old.new_empty(shape)) if isinstance(old, Parameter) else old.new_empty(shape)
            )


class RuleTable(Module):
    """Path rules, sorted by relation and then by body.

    Attributes:
        relation: ``[P]``: what each predicts.
        bodies: ``[P, max_length]`` relations, padded with -1.
    """

    relation: Tensor
    bodies: Tensor

    def __init__(self, max_length: int) -> None:
        super().__init__()
        self.register_buffer("relation", torch.empty(0, dtype=torch.long))
        self.register_buffer("bodies", torch.empty(0, max_length, dtype=torch.long))
        self.register_load_state_dict_pre_hook(resize_on_load)

    def span(self, rel_type: Tensor) -> tuple[Tensor, Tensor]:
        """Where the rules of each relation start, and how many it has."""
        return span_of(self.relation, rel_type)

    def rule(self, number: int, weight: Tensor) -> Rule:
        """One rule, with its entry of the ``[P]`` weights."""
        body = tuple(rel for rel in self.bodies[number].tolist() if rel >= 0)
        return Rule(int(self.relation[number]), body, weight[number].item())

    def _heaviest_first(self, relation: int, weight: Tensor) -> Tensor:
        own = (self.relation == relation).nonzero()[:, 0]
        return own[weight[own].argsort(descending=True, stable=True)]

    def best(self, relation: int, weight: Tensor, top: int) -> list[Rule]:
        """The heaviest rules of a relation."""
        return [self.rule(number, weight) for number in self._heaviest_first(relation, weight)[:top].tolist()]

    def reasons(
        self, index: TripleIndex, head: int, relation: int, tail: int, weight: Tensor, top: int
    ) -> list[Reason]:
        """The heaviest rules that predict a link, each with its first grounding."""
        own = self._heaviest_first(relation, weight)
        row, entities = groundings(index, self.bodies[own], Walks.of(torch.full_like(own, head), own, own))
        row, entities = (values[entities[:, -1] == tail] for values in (row, entities))
        numbers, paths = (values[first_occurrences(row)][:top].tolist() for values in (own[row], entities))
        return [
            Reason(rule.weight, links_along(path, rule.body, index.num_relations), rule)
            for rule, path in zip((self.rule(number, weight) for number in numbers), paths, strict=True)
        ]
