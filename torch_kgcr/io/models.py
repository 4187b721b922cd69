"""Saved models."""

import json
from dataclasses import asdict
from pathlib import Path

import torch

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, Vocabulary, to_data, triples_of
from torch_kgcr.nn import KGEModel
from torch_kgcr.storage import read_tensors, write_tensors
from torch_kgcr.training.recipes import ARCHITECTURES, Recipe
from torch_kgcr.training.record import Record


def save_model(model: KGEModel, path: str | Path, kg: KnowledgeGraph | None = None) -> None:
    """Saves one of our models as a safetensors file, with its vocabulary and its training links.

    Args:
        model: The model.
        path: The file. If writing fails, an earlier one stays whole.
        kg: The graph, for a model from a loop of your own. One from :func:`~torch_kgcr.train` remembers its graph.
    """
    if type(model) not in ARCHITECTURES.values():
        raise InputError(f"only our own models can be saved here, not {type(model).__name__}; use torch.save")
    record = model.record
    if record is None:
        if kg is None or (kg.num_nodes, kg.num_relations) != (model.num_nodes, model.num_relations):
            raise InputError(
                "this model does not know its graph; pass the one it was trained on: save_model(model, path, kg)"
            )
        recipe = Recipe(type(model).__name__.lower(), model.hidden_channels, dropout=model.dropout)
        record = Record(kg.entities, kg.relations, triples_of(kg.train), recipe)
    # The names are a tensor because a safetensors header is limited to 100 MB.
    names = json.dumps([record.entities.names, record.relations.names]).encode()
    tensors = {"names": torch.frombuffer(bytearray(names), dtype=torch.uint8), "links": record.links.int()}
    for group, state in (("model", model.state_dict()), ("calibration", record.calibration)):
        tensors |= {f"{group}.{name}": value for name, value in state.items()}
    about = {
        "recipe": asdict(record.recipe),
        "history": record.history,
        "interrupted": record.interrupted,
        "solvers": record.solvers,
    }
    write_tensors(path, "model", tensors, about)


def load_model(path: str | Path, device: torch.device | str = "cpu") -> KGEModel:
    """Loads a saved model, in evaluation mode. ``model.record.align(kg)`` gives a graph the model's ids."""
    tensors, about = read_tensors(path, "model")

    def group(prefix: str) -> dict[str, torch.Tensor]:
        return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

    entities, relations = json.loads(tensors["names"].numpy().tobytes())
    links, recipe = tensors["links"].long(), Recipe(**about.pop("recipe"))
    with torch.random.fork_rng([]):
        model = recipe.build(to_data(links, len(entities), len(relations)))
    model.load_state_dict(group("model."))
    vocabularies = Vocabulary(entities, "entity"), Vocabulary(relations, "relation")
    model.record = Record(*vocabularies, links, recipe, calibration=group("calibration."), **about)
    return model.to(device).eval()
