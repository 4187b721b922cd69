"""Saved models and solvers."""

import json
import re
import warnings
from pathlib import Path
from typing import Any

import torch
from torch.nn import Module
from torch_geometric.data import Data

from torch_kgcr.errors import InputError, PartialModelWarning
from torch_kgcr.graph import KnowledgeGraph, TripleIndex, Vocabulary, to_data, triples_of
from torch_kgcr.io import damage, pretrained
from torch_kgcr.nn import Fusion, Solver
from torch_kgcr.nn.predictors.adapt import check_sizes, unwrapped
from torch_kgcr.nn.recipe import Recipe
from torch_kgcr.nn.record import Record, record_of
from torch_kgcr.nn.registry import CLASSES, build, name_of, saved_settings
from torch_kgcr.storage import group, holds, prefixed, read_tensors, write_tensors

_OPTIONAL = ("held_out", "all_links", "descriptive", "updates")  # Earlier formats lack some of these.
_NEWER_PARTS = re.compile(r"(^|\.)(calibrator\.|rules\.|trust$|fitted_on$)")


def save_model(model: Module, path: str | Path, kg: KnowledgeGraph | None = None) -> None:
    """Saves a model or a solver as one safetensors file: its class, settings, weights, names and links.

    Args:
        model: One of our predictors or solvers, or one of a class that :func:`~torch_kgcr.nn.register` has named.
            A solver is saved with its predictor and its observed links.
        path: The file. If writing fails, an earlier one stays whole.
        kg: The graph, for a model from a loop of your own. One from :func:`~torch_kgcr.train` remembers its graph.
    """
    model = unwrapped(model)
    description, record = _described(model), record_of(model)
    if record is None:
        if kg is None:
            raise InputError(
                "this model does not know its graph; pass the one it was trained on: save_model(model, path, kg)"
            )
        known = {"hidden_channels", "init_scale", "dropout"} & description["settings"].keys()
        record = Record.of(kg, Recipe(description["class"], **{name: description["settings"][name] for name in known}))
    _check_links(model, record)
    # The names are a tensor because a safetensors header is limited to 100 MB.
    entities, relations = record.entities, record.relations
    texts = {
        "names": [entities.names, relations.names],
        "display": [entities.display, entities.types, relations.display],
    }
    tensors = {
        key: torch.frombuffer(bytearray(json.dumps(text), "ascii"), dtype=torch.uint8) for key, text in texts.items()
    }
    tensors |= {} if record.earlier_links is None else {"earlier_links": record.earlier_links.int()}
    tensors |= {"links": record.links.int(), "val_links": record.val_links.int()}
    tensors |= prefixed("holdout", {str(i): links.int() for i, links in enumerate(record.holdout)})
    if isinstance(model, Solver) and model.is_bound:
        tensors["observed"] = triples_of(model.observed.data()).int()
    tensors |= prefixed("model", model.state_dict())
    tensors |= prefixed("fusion_state", getattr(_innermost(model), "fusion_state", {}))
    about = {
        "module": description,
        "recipe": record.recipe.settings(),
        "history": record.history,
        "interrupted": record.interrupted,
        "solvers": record.solvers,
        "held_out": record.held_out,
        "all_links": record.all_links,
        "descriptive": record.descriptive,
        "updates": record.updates,
    }
    write_tensors(path, "model", tensors, about)


def _innermost(module: Any) -> Any:
    """The predictor inside any solver and any fusion."""
    return _innermost(module.model) if isinstance(module, Solver | Fusion) and hasattr(module, "model") else module


def _described(module: Any) -> dict[str, Any]:
    if (name := name_of(module)) is None:
        raise InputError(
            f"only our own models and registered ones can be saved here, not {type(module).__name__}; "
            "use torch.save, or give its class a name with torch_kgcr.nn.register"
        )
    inner = (
        {"model": _described(module.model)} if isinstance(module, Solver | Fusion) and hasattr(module, "model") else {}
    )
    return {"class": name, "settings": saved_settings(module)} | inner


def _check_links(model: Module, record: Record) -> None:
    """A predictor is built on its training links again when it is loaded, so it must hold no others."""
    predictor = getattr(model, "model", None) if isinstance(model, Solver) else model
    sizes = len(record.entities), len(record.relations)
    if predictor is not None:
        check_sizes(predictor, *sizes)
    if isinstance(predictor, Fusion) and not predictor.evidence and len(predictor.observed.tails) == 0:
        predictor = predictor.model  # A solver made that fusion, and gives it its links.
    if isinstance(own := getattr(predictor, "observed", None), TripleIndex) and not torch.equal(
        own.triples().cpu(), TripleIndex(to_data(record.links, *sizes)).triples()
    ):
        raise InputError(
            f"{type(predictor).__name__} observes other links than the training links; build it on kg.train"
        )


def load_model(path: str | Path, device: torch.device | str = "cpu") -> Any:
    """Loads what :func:`save_model` wrote, in this release or an earlier one. Nothing in the file is run.

    Args:
        path: The file, which may also be a ``.pth`` file of ULTRA's authors. The names ``ultra_3g``, ``ultra_4g`` and
            ``ultraquery`` download their weights once, to the folder ``KGCR_CACHE`` or else the user's cache.
        device: The device to load it to.

    Returns:
        The model or the solver, in evaluation mode. ``model.record.align(kg)`` gives a graph its ids.
        A model whose training was cut short comes with a warning. A damaged file is refused.

    Example:
        >>> from torch_kgcr import read_graph
        >>> from torch_kgcr.nn import ComplEx
        >>> kg = read_graph("umls")
        >>> save_model(ComplEx(kg.num_nodes, kg.num_relations, 8), "model.safetensors", kg)
        >>> load_model("model.safetensors").record.relations[0]
        'location_of'
    """
    if str(path) in pretrained.CHECKSUMS and not Path(path).is_file():
        path = pretrained.downloaded(str(path))
    if Path(path).suffix == ".pth" and Path(path).is_file() and not holds(path, "model"):
        return pretrained.read_ultra(Path(path)).to(device).eval()
    tensors, about = read_tensors(path, "model")
    with damage.refusing_damage(path), torch.random.fork_rng([]), torch.device("cpu"):
        record = _record(tensors, about)
        sizes = len(record.entities), len(record.relations)
        observed = to_data(tensors["observed"].long(), *sizes) if "observed" in tensors else None
        model = _built(about["module"], to_data(record.links, *sizes), observed, record, path)
        # An earlier format lacks some parts of a fusion, which then keep their initial values.
        initial = {name: value for name, value in model.state_dict().items() if _NEWER_PARTS.search(name)}
        model.load_state_dict((initial if about.get("unverified") else {}) | group(tensors, "model"))
        if state := group(tensors, "fusion_state"):
            _innermost(model).fusion_state = state
        if about.get("unverified"):
            damage.check_embeddings(model, record)
            damage.check_rules(model, record)
    if record.interrupted:
        warnings.warn(record.partial_note(), PartialModelWarning, stacklevel=2)
    return model.to(device).eval()


def read_record(path: str | Path) -> Record:
    """The record of a saved model, whatever its class."""
    tensors, about = read_tensors(path, "model")
    with damage.refusing_damage(path):
        return _record(tensors, about)


def _record(tensors: dict[str, torch.Tensor], about: dict[str, Any]) -> Record:
    entities, relations = json.loads(tensors["names"].numpy().tobytes())
    display = json.loads(tensors["display"].numpy().tobytes()) if "display" in tensors else [{}, {}, {}]
    record = Record(
        Vocabulary(entities, "entity").described(*display[:2]),
        Vocabulary(relations, "relation").described(display[2]),
        tensors["links"].long(),
        Recipe(**about["recipe"]),
        about["history"],
        about["interrupted"],
        about["solvers"],
        tensors["val_links"].long(),
        holdout=[links.long() for _, links in sorted(group(tensors, "holdout").items())],
        earlier_links=tensors["earlier_links"].long() if "earlier_links" in tensors else None,
        **{name: about[name] for name in _OPTIONAL if name in about},
    )
    if about.get("unverified"):
        damage.check_links(record)
    return record


def _built(description: dict[str, Any], train: Data, observed: Data | None, record: Record, path: str | Path) -> Any:
    if (kind := CLASSES.get(description["class"])) is None:
        raise InputError(
            f"{path} holds a {description['class']!r}, which is not known here; import the module that registers it, "
            "or upgrade torch-kgcr"
        )
    offered = {"num_nodes": train.num_nodes, "num_relations": train.num_relations, "train": train, "observed": observed}
    if "model" in description:
        offered["model"] = _built(description["model"], train, None, record, path)
    module = build(kind, offered, **description["settings"])
    module.record, record.inductive = record, getattr(module, "inductive", record.inductive)
    return module.bind(observed) if observed is not None and not module.is_bound else module
