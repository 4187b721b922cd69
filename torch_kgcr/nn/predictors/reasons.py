"""Why a predictor believes a link."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from torch_kgcr.graph import KnowledgeGraph

Triple = tuple[int, int, int]


class Rule(NamedTuple):
    """A Horn rule by id: ``relation(X, Y)`` holds if the relations of ``body`` lead from X to Y.

    Attributes:
        relation: The relation that it predicts. Here and in ``body``, ``r + num_relations`` is the inverse of ``r``.
        body: The relations of its path.
        weight: Its confidence or, in a learned model, its weight.
        constants: With ``(c, d)``, the rule is instead ``relation(X, c)`` if ``body`` leads from X to d.
    """

    relation: int
    body: tuple[int, ...]
    weight: float
    constants: tuple[int, int] | None = None

    def text(self, kg: KnowledgeGraph) -> str:
        """Returns the rule in the names of ``kg``, as in ``grandparent(X, Y) ← parent(X, A), parent(A, Y)``."""
        target, end = ("Y", "Y") if self.constants is None else (repr(kg.entities.label(i)) for i in self.constants)
        terms = ["X", *(chr(ord("A") + i) for i in range(len(self.body) - 1)), end]

        def atom(rel: int, left: str, right: str) -> str:
            left, right = (left, right) if rel < kg.num_relations else (right, left)
            return f"{kg.relations.label(rel % kg.num_relations)}({left}, {right})"

        return f"{atom(self.relation, 'X', target)} ← {', '.join(map(atom, self.body, terms, terms[1:]))}"


class Reason(NamedTuple):
    """Observed links that are evidence for a prediction.

    Attributes:
        weight: How strongly: a rule's confidence or weight, or the importance of a path.
        links: Each as ``(head, relation, tail)``, in its relation's own direction.
        rule: The rule that they ground, if any.
    """

    weight: float
    links: list[Triple]
    rule: Rule | None = None

    def text(self, kg: KnowledgeGraph) -> str:
        """Returns the links in the names of ``kg``."""
        entity, relation = kg.entities.label, kg.relations.label
        return ", ".join(f"{entity(h)} –{relation(r)}→ {entity(t)}" for h, r, t in self.links)

    def by_name(self, kg: KnowledgeGraph) -> dict[str, Any]:
        """Returns the ``weight``, the ``rule`` and ``grounding`` as text, and the ``links``, in the names of ``kg``."""
        links = [
            {"head": kg.entities[h], "relation": kg.relations[r], "tail": kg.entities[t]} for h, r, t in self.links
        ]
        return {
            "weight": self.weight,
            "rule": self.rule and self.rule.text(kg),
            "grounding": self.text(kg),
            "links": links,
        }


def links_along(entities: Sequence[int], relations: Iterable[int], num_relations: int) -> list[Triple]:
    """The links of a path, each in its relation's own direction."""
    hops = zip(entities, relations, entities[1:], strict=False)
    return [(h, r, t) if r < num_relations else (t, r - num_relations, h) for h, r, t in hops]
