"""A model put to use on every link of a graph, which may have changed since it was trained."""

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_kgcr.errors import InputError, PartialModelWarning
from torch_kgcr.graph import KnowledgeGraph, TripleIndex, random_split, to_data, triples_of
from torch_kgcr.graph.edges import no_links
from torch_kgcr.nn import Composite, Fusion, KGEModel, Solver
from torch_kgcr.nn.binding import parts_of
from torch_kgcr.nn.changes import GraphChange
from torch_kgcr.nn.fusion.around import fit_on_validation_links, fusion_around
from torch_kgcr.nn.predictors.pykeen import check_numbering
from torch_kgcr.nn.record import Record, record_of
from torch_kgcr.training.growing import grown_fusion, with_newcomers
from torch_kgcr.workflows.common import Model, deletion_note, described_by, loaded, log


def model_for_use(model: Model, kg: KnowledgeGraph) -> tuple[Any, KnowledgeGraph]:
    """A model as it is or from its file, and the graph on its device. A graph that it does not fit is refused."""
    given, (model, kg) = model, loaded(model, kg)
    if (record := record_of(model)) is not None:
        change = record.compare(kg)
        change.check(bool(record.inductive))
        if change.deleted.numel():
            log.info(deletion_note(change))
        if given is model and record.interrupted:
            warnings.warn(record.partial_note(), PartialModelWarning, stacklevel=4)
    return model, kg


class InUse(NamedTuple):
    """A model and a graph under the same ids.

    Attributes:
        model: The model, with vectors for any new names that it can place.
        kg: The graph.
        absent: The model's entities that the graph lacks.
        change: How the graph differs from the model's, if the model has a record.
    """

    model: Any
    kg: KnowledgeGraph
    absent: Tensor
    change: GraphChange | None

    def deleted(self, only_memorised: bool = False) -> TripleIndex:
        """Returns the index of the links that were deleted from the graph, or of those that the model trained on."""
        kg, links = self.kg, self.absent.new_empty(3, 0)
        if self.change is not None and (record := record_of(self.model)) is not None:
            links = record.by_ids_of(kg, self.change.memorised if only_memorised else self.change.deleted)
        return TripleIndex(to_data(links.to(kg.device), kg.num_nodes, kg.num_relations))


def on_graph(model: Any, kg: KnowledgeGraph) -> InUse:
    """Gives a model and a graph that :func:`model_for_use` has passed the same ids.

    One of our embeddings, alone or fused, places new names by their links. Other transductive models ignore them.
    """
    given, record = kg, record_of(model)
    if record is None:
        for part in parts_of(model):
            check_numbering(part, kg)
        return InUse(model, kg, kg.train.edge_type[:0], None)
    kg = described_by(model, kg)
    places = isinstance(model.model if isinstance(model, Fusion) else model, KGEModel)
    extended = record.extended(_without_new_relations(record, kg) if record.inductive else kg)
    entities = 0 if record.inductive else extended.num_nodes - len(record.entities)
    counts = {"entities": entities, "relations": sum(name not in record.relations for name in kg.relations)}
    kg, new = extended, ", ".join(f"{kind}: {count:,}" for kind, count in counts.items() if count)
    if new and places:
        log.info("New to the model, and placed by their links (%s). To learn them, train --from the model.", new)
        model = with_newcomers(model, record, kg)
    elif new and record.inductive != "all":
        log.info("New to the model, and left out of its predictions (%s).", new)
        kg = kg if record.inductive else kg.renumber(record.entities, record.relations, drop=True)
    absent = torch.tensor(given.entities.ids_of(kg.entities, -1), device=kg.device) < 0
    return InUse(model, kg, absent.nonzero()[:, 0], record.compare(given))


def _without_new_relations(record: Record, kg: KnowledgeGraph) -> KnowledgeGraph:
    """A graph less the links of the few relations that a model lacks. With many, it is another graph."""
    new = sum(name not in record.relations for name in kg.relations)
    fits = record.inductive != "all" and 0 < 2 * new < kg.num_relations
    return kg.renumber(kg.entities, record.relations, drop=True) if fits else kg


def deletion_flag(change: GraphChange | None) -> dict[str, int]:
    """What a summary says of links that were deleted since a model was trained."""
    return {"deleted_links": change.deleted.shape[1]} if change is not None and change.deleted.numel() else {}


def split_for(model: Any, kg: KnowledgeGraph) -> KnowledgeGraph:
    """The graph as a model was trained on it. Any link that it has not seen is a test link."""
    record = record_of(model)
    kg = _without_new_relations(record, kg) if record is not None and record.inductive else kg
    if record is None or (record.inductive and not _has_same_entities(record, kg)):
        kg = kg if record is None else record.resplit(record.align(kg))
        reads_any = getattr(model, "inductive", None) and kg.val.num_edges == 0
        return random_split(kg) if reads_any else kg
    known = described_by(model, kg).renumber(record.entities, record.relations, drop=True)
    splits = [record.trained_on().to(kg.device), record.val_links.to(kg.device), triples_of(known.full)]
    return KnowledgeGraph.from_triples(splits, known.entities, known.relations)


def _has_same_entities(record: Record, kg: KnowledgeGraph) -> bool:
    return record.align(kg).entities == record.entities and record.compare(kg).kind == "same"


def predictor_of(model: Any) -> Any:
    """A link predictor as it is, or the one inside a solver."""
    if isinstance(model, Solver) and not hasattr(model, "model"):
        raise InputError(f"{type(model).__name__} answers queries, and has no link predictor to rate links with")
    return model.model if isinstance(model, Solver) else model


def is_calibrated(model: Any) -> bool:
    """Whether a fusion, or the state that a bare predictor keeps, has a calibrator that was fitted."""
    state = model.fitted_state() if isinstance(model, Fusion) else getattr(model, "fusion_state", {})
    return bool(state.get("calibrator.num_links", 0) or state.get("calibrator.in_solvers", False))


def can_calibrate(model: Any, kg: KnowledgeGraph) -> bool:
    """Whether a predictor is calibrated, or can be so in little time. Most inductive ones have slow rows."""
    if is_calibrated(model):
        return True
    record = record_of(model)
    num_validation_links = kg.val.num_edges if record is None else record.val_links.shape[1]
    return num_validation_links > 0 and (isinstance(model, Composite) or not getattr(model, "inductive", None))


def calibrated_fusion(model: Any, kg: KnowledgeGraph, in_use: InUse, progress: bool) -> Fusion:
    """The fusion of a predictor in use. What is not fitted yet is fitted on validation links, in a copy.

    Args:
        model: The predictor, as the user gave it.
        kg: The graph, likewise.
        in_use: Both under the same ids.
        progress: Whether to show bars.
    """
    fusion = fusion_around(in_use.model, no_links(in_use.kg.num_nodes, in_use.kg.num_relations, kg.device))
    if is_calibrated(model):
        return fusion
    split = split_for(model, kg)
    has_first_stage = isinstance(model, Fusion) or hasattr(model, "fusion_state")
    if has_first_stage and split.val.num_edges == 0:
        return fusion
    own = grown_fusion(model, model.model, split) if isinstance(model, Fusion) else fusion_around(model, split.train)
    fit_on_validation_links(own, split, progress=progress, first_stage=not has_first_stage)
    return grown_fusion(own, fusion.model, in_use.kg)
