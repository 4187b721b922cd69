"""What a trained model remembers."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, Vocabulary
from torch_kgcr.training.recipes import Recipe


@dataclass(eq=False)
class Record:
    """A model's ``record``: what it was trained on and how. It is saved with the model.

    Attributes:
        entities: The names of its entity ids.
        relations: The names of its relation ids.
        links: Its ``[3, E]`` training triples.
        recipe: Its settings.
        history: The ``epoch``, ``loss`` and ``val_mrr`` of each epoch.
        interrupted: Whether Ctrl-C ended the training early.
        calibration: The state of a :class:`~torch_kgcr.nn.Calibration` fitted on validation links.
        solvers: For each solver, the settings that won on validation queries. The best solver comes first.
    """

    entities: Vocabulary
    relations: Vocabulary
    links: Tensor
    recipe: Recipe
    history: list[dict[str, float]] = field(default_factory=list)
    interrupted: bool = False
    calibration: dict[str, Tensor] = field(default_factory=dict)
    solvers: dict[str, dict[str, Any]] = field(default_factory=dict)

    def align(self, kg: KnowledgeGraph) -> KnowledgeGraph:
        """``kg`` under the model's ids, whatever order its files met the names in."""
        try:
            return kg.renumber(self.entities, self.relations)
        except InputError as error:
            raise InputError(f"the model is from another graph: {error}; train a model on this one") from None

    def check(self, kg: KnowledgeGraph) -> None:
        """Refuses a graph with other ids, or whose held-out links the model was trained on."""
        if self.align(kg) is not kg:
            raise InputError("the graph numbers its names differently from the model; use model.record.align(kg)")
        kg.check_held_out(self.links)
