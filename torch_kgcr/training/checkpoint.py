"""The state of a training run between two epochs."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from torch import Tensor

from torch_kgcr.graph import KnowledgeGraph, triples_of
from torch_kgcr.storage import read_tensors, write_tensors
from torch_kgcr.training.recipes import Recipe


@dataclass
class Checkpoint:
    """All that the next epoch depends on.

    Attributes:
        run: A digest of the graph, the recipe and the seed. Only the same run resumes from a file.
        tensors: Groups of the run's live tensors, by name.
        history: One row for each finished epoch.
    """

    run: str
    tensors: dict[str, dict[str, Tensor]]
    history: list[dict[str, float]] = field(default_factory=list)

    def _flat(self) -> dict[str, Tensor]:
        return {f"{group}.{name}": value for group, part in self.tensors.items() for name, value in part.items()}

    def save(self, path: Path) -> None:
        """Writes the state atomically."""
        write_tensors(path, "checkpoint", self._flat(), {"run": self.run, "history": self.history})

    def resume(self, path: Path, epochs: int) -> None:
        """Takes over the state in ``path``, if this same run wrote it within ``epochs``."""
        if path.exists():
            saved, about = read_tensors(path, "checkpoint")
            if about["run"] == self.run and len(about["history"]) <= epochs:
                self.history = about["history"]
                for name, value in self._flat().items():
                    value.detach().copy_(saved[name])


def run_digest(kg: KnowledgeGraph, recipe: Recipe, seed: int) -> str:
    """What tells one training run from another. The number of epochs does not: a run may be extended."""
    digest = hashlib.sha256(json.dumps([asdict(recipe) | {"epochs": 0}, seed, kg.num_nodes, kg.num_relations]).encode())
    for split in (kg.train, kg.val):
        digest.update(triples_of(split).cpu().numpy().tobytes())
    return digest.hexdigest()
