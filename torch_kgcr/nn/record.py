"""What a trained model remembers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, Vocabulary, triples_of
from torch_kgcr.graph.edges import triple_keys
from torch_kgcr.nn.changes import GraphChange, compare_links, translated
from torch_kgcr.nn.recipe import Recipe


@dataclass(eq=False)
class Record:
    """The ``record`` of a trained model or solver: what it was trained on and how. It is saved with it.

    Attributes:
        entities: The names of its entity ids.
        relations: The names of its relation ids.
        links: Its ``[3, E]`` training triples.
        recipe: Its settings.
        history: The ``epoch``, ``loss`` and ``val_mrr`` of each epoch.
        interrupted: Whether it is partial: Ctrl-C or an error ended the training early.
        solvers: For each solver, the settings that won on validation queries. The best solver comes first.
        val_links: The ``[3, E]`` triples that it was validated on.
        inductive: The model's attribute of that name: see :class:`~torch_kgcr.nn.ReadsGraph`.
        held_out: Its link metrics by split, if they were measured.
        all_links: Whether it was then trained on the held-out links too, so that it cannot be measured again.
        earlier_links: If it was trained from another model, the triples that only that one was trained on.
        descriptive: The relations of its graph that give types or display names.
        updates: How much training its updates have added, as a share of the epochs of its first training.
        holdout: The ``[3, E]`` validation and test triples of its last training. They serve only :meth:`compare`.
    """

    entities: Vocabulary
    relations: Vocabulary
    links: Tensor
    recipe: Recipe
    history: list[dict[str, float]] = field(default_factory=list)
    interrupted: bool = False
    solvers: dict[str, dict[str, Any]] = field(default_factory=dict)
    val_links: Tensor = field(default_factory=lambda: torch.empty(3, 0, dtype=torch.long, device="cpu"))
    inductive: str | None = None
    held_out: dict[str, dict[str, Any]] = field(default_factory=dict)
    all_links: bool = False
    earlier_links: Tensor | None = None
    descriptive: Sequence[str] = ()
    updates: float = 0.0
    holdout: Sequence[Tensor] = ()

    @classmethod
    def of(cls, kg: KnowledgeGraph, recipe: Recipe, **fields: Any) -> "Record":
        """Returns the record of training by ``recipe`` on the splits of ``kg``, with any other ``fields``."""
        links, val_links = triples_of(kg.train).cpu(), triples_of(kg.val).cpu()
        fields |= {"holdout": (val_links, triples_of(kg.test).cpu())}
        return cls(kg.entities, kg.relations, links, recipe, val_links=val_links, descriptive=kg.descriptive, **fields)

    def compare(self, kg: KnowledgeGraph) -> GraphChange:
        """Returns how the links of ``kg``, under any ids, differ from those that the model was trained on."""
        learned = self.links if self.inductive else self.trained_on()  # Only a table of entities memorises links.
        change = compare_links(self.links, learned, self.holdout, (self.entities, self.relations), kg)
        if self._has_learned:
            return change
        none = change.deleted[:, :0]
        same = change.kind == "same"
        return change._replace(
            kind="same" if same else "other", deleted=change.deleted if same else none, memorised=none
        )

    @property
    def _has_learned(self) -> bool:
        """False for Composite outside a fusion, which keeps nothing of its links."""
        return not (self.recipe.model.architecture == "composite" and self.inductive == "all")

    def describe(self, kg: KnowledgeGraph) -> KnowledgeGraph:
        """Returns ``kg`` with the display names and types that the model was trained with, where it has none."""
        if not (self.entities.display or self.entities.types or self.relations.display):
            return kg
        if self.inductive and self.compare(kg).kind == "other":  # Its ids may be the same by chance.
            return kg
        both = kg.described(self.entities.display, self.entities.types, self.relations.display)
        both.descriptive = tuple(dict.fromkeys([*kg.descriptive, *self.descriptive]))
        return both.described(kg.entities.display, kg.entities.types, kg.relations.display)

    def align(self, kg: KnowledgeGraph) -> KnowledgeGraph:
        """Returns ``kg`` under the model's ids, whatever order its files met the names in.

        For a model without a table of entities, a graph of other entities keeps their ids. Rules with constants need
        the model's, so for those a graph with over half of its entities gets them, and new entities come after.

        New rows move a few old links to another split. If the model was trained from an earlier one, those that were
        held out that way go back, as they did in its training.
        """
        kg = self._renumbered(kg)
        if self.earlier_links is None or self.all_links:
            return kg
        settled = self.resplit(kg)
        moved = settled.train.num_edges - kg.train.num_edges + abs(settled.test.num_edges - kg.test.num_edges)
        return settled if 0 < moved <= (kg.val.num_edges + kg.test.num_edges) / 10 else kg

    def check_ids(self, kg: KnowledgeGraph) -> None:
        """Refuses a graph ``kg`` that is not under the model's ids."""
        if self._renumbered(kg) is not kg:
            raise InputError("the graph numbers its names differently from the model; use model.record.align(kg)")

    def resplit(self, kg: KnowledgeGraph) -> KnowledgeGraph:
        """Returns ``kg`` with every link that the model was trained on in train, and none that chose it in test."""
        links, sizes = triples_of(kg.full), (kg.num_nodes, kg.num_relations)
        split = torch.repeat_interleave(links.new_tensor([data.num_edges for data in (kg.train, kg.val, kg.test)]))
        for latest, own in enumerate((self.trained_on(), self.val_links)):
            seen = torch.isin(triple_keys(links, *sizes), triple_keys(self.by_ids_of(kg, own).to(kg.device), *sizes))
            split = split.where(~seen, split.clamp(max=latest))
        return kg.with_splits(links[:, split == i] for i in range(3))

    def trained_on(self) -> Tensor:
        """Returns the ``[3, E]`` triples that it or an earlier model was trained on."""
        return self.links if self.earlier_links is None else torch.cat([self.links, self.earlier_links], dim=1)

    def extended(self, kg: KnowledgeGraph) -> KnowledgeGraph:
        """Returns ``kg`` under the model's ids, with any new names after them."""
        if self.inductive:
            return self._renumbered(kg)
        pairs = (self.entities, kg.entities), (self.relations, kg.relations)
        new = [[name for name in theirs if name not in own] for own, theirs in pairs]
        entities, relations = (
            Vocabulary([*own, *more], own.kind, theirs.strings).described(own.display, own.types)
            for (own, theirs), more in zip(pairs, new, strict=True)
        )
        return kg.renumber(entities, relations)

    def _renumbered(self, kg: KnowledgeGraph) -> KnowledgeGraph:
        if self.inductive == "all":
            return kg
        entities = self.entities
        if self.inductive and entities != kg.entities:
            new = [name for name in kg.entities if name not in entities]
            same, most = not new and kg.num_nodes == len(entities), 2 * (kg.num_nodes - len(new)) > len(entities)
            grown = same or (most and self.inductive == "but constants")
            entities = Vocabulary([*entities, *new], "entity", kg.entities.strings) if grown else kg.entities
        try:
            return kg.renumber(entities, self.relations)
        except InputError as error:
            others = (
                "composite or ultra_4g"
                if self.inductive
                else "composite, nbfnet, rules or ultra, which need no table of entities"
            )
            ways = "train one on this" + " (with --from MODEL, if it has only grown)" * (not self.inductive) + ","
            raise InputError(f"the model is from another graph: {error}; {ways} or use {others}") from None

    def check(self, kg: KnowledgeGraph, split: str = "test") -> None:
        """Refuses a graph on which the model cannot be measured.

        Args:
            kg: The graph. It must have the model's ids, and hold out none of its training links. For a model with a
                table of entities, it must be the model's own graph: see :meth:`compare`.
            split: The split to be measured. If it is ``"test"``, the model must not have been validated on it.
        """
        if not self._has_learned:
            return
        self.check_ids(kg)
        if not self.inductive:
            self.compare(kg).check(inductive=False)
        try:
            kg.check_held_out(self.by_ids_of(kg, self.trained_on()))
        except InputError:
            if not self.all_links:
                raise
            raise InputError(
                "the model was trained on all links, so these cannot measure it; train one without --all-links"
            ) from None
        validated = self.by_ids_of(kg, self.val_links)
        validated, test = (
            triple_keys(links, kg.num_nodes, kg.num_relations) for links in (validated, triples_of(kg.test).cpu())
        )
        if split == "test" and (count := int(torch.isin(test, validated).sum())):
            raise InputError(
                f"the model was chosen on {count:,} of this graph's test links, so the split has changed; "
                "use the files that it was trained with, or train it again"
            )

    def by_ids_of(self, kg: KnowledgeGraph, links: Tensor) -> Tensor:
        """Returns those of the model's ``[3, E]`` ``links`` whose names ``kg`` has, by that graph's ids."""
        links = translated(links, (self.entities, self.relations), (kg.entities, kg.relations))
        return links[:, (links >= 0).all(0)]

    def partial_note(self) -> str:
        """Returns the sentence that goes with a partial model."""
        done = f"{len(self.history)} of {self.recipe.schedule.epochs} epochs"
        return f"The model is partial: its training was cut short after {done}. Train it again to finish it."


def record_of(model: object) -> Record | None:
    """The record that training left on a model or on the one inside it, or ``None``."""
    modules = model.modules() if isinstance(model, torch.nn.Module) else [model]
    return next((record for part in modules if isinstance(record := getattr(part, "record", None), Record)), None)
