"""Looking at a graph, and into a model."""

from dataclasses import asdict
from typing import Any

from torch_kgcr import explain as composite
from torch_kgcr.errors import InputError
from torch_kgcr.graph import graph_health, to_data, triples_of
from torch_kgcr.graph.knowledge_graph import SPLITS
from torch_kgcr.graph.splits import TooFewLinks
from torch_kgcr.nn import Fusion, as_scorer
from torch_kgcr.nn.binding import check_no_leak
from torch_kgcr.nn.fusion.scorer import BoundFusion
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.predictors.composite.composite import BoundComposite
from torch_kgcr.nn.record import record_of
from torch_kgcr.workflows.common import (
    Graph,
    Model,
    PathLike,
    Result,
    graph_of,
    has_composite_view,
    inner_predictor,
    log,
    model_of,
    new_report,
    partial_flag,
    reporting,
)
from torch_kgcr.workflows.predicting import described_peer


def info(graph: Graph, **reading: Any) -> Result:
    """Counts a graph, and finds what would mislead an experiment: ``kgcr info``.

    Args:
        graph: The graph, or its source. One with too few links to split is counted whole.
        reading: Options of :func:`~torch_kgcr.read_graph`.

    Returns:
        A summary of ``entities``, ``relations``, the ``edges`` and ``mirrored`` links of each split, and ``health``.
    """
    try:
        kg = graph_of(graph, **reading)
    except TooFewLinks as error:
        log.info("Not split: %s.", error)
        kg = graph_of(graph, **reading | {"split": False})
    summary = {
        "entities": kg.num_nodes,
        "relations": kg.num_relations,
        "edges": {split: kg.split(split).num_edges for split in SPLITS},
        "mirrored": {split: int(kg.mirrored(split, train_only=True).sum()) for split in SPLITS[1:]},
        "health": graph_health(kg),
    }
    return Result(summary, new_report(kg))


def explain(
    graph: Graph,
    model: Model,
    head: str | None = None,
    relation: str | None = None,
    *,
    inverse: bool = False,
    top: int = 8,
    out: PathLike | None = None,
) -> Result:
    """Shows which entities a model reasons from: ``kgcr explain``.

    Args:
        graph: The graph, or its source.
        model: The model, or its file.
        head: The head of the question ``(head, relation, ?)``. Without one, a sample of the test links is analysed.
        relation: Its relation.
        inverse: Whether the question is ``(?, relation, head)``.
        top: How many entities to list.
        out: A folder to write the report to.

    Returns:
        A summary of the :class:`~torch_kgcr.explain.Composition` or, without a head, of the analysis.
    """
    if (head is None) != (relation is None):
        raise InputError("give both --head and --relation, or neither")
    model, kg = model_of(model, graph_of(graph))
    check_no_leak(model, kg, "test")
    report, summary = new_report(kg, record=record_of(model)), {}
    model = inner_predictor(model)
    if hasattr(model, "bind") and not has_composite_view(model, kg) and hasattr(as_scorer(model, kg.train), "reasons"):
        raise InputError(
            "this model has no entity embeddings to compose; pass --head, --relation and --tail for its reasons"
        )
    with reporting(out, report):
        if head is None or (out is not None and kg.test.num_edges):
            report.analysis = composite.analyze(model, kg)
            summary = report.analysis.summary()
        if head is not None and relation is not None:
            report.composition = composite.explain(model, kg, head, relation, inverse=inverse, top=top)
            summary = asdict(report.composition)
    return Result(summary | partial_flag(model), report, model)


def rules(graph: Graph, model: Model, relation: str | None = None, *, inverse: bool = False, top: int = 8) -> Result:
    """Lists a model's best rules: ``kgcr explain --rules``.

    Args:
        graph: The graph, or its source.
        model: A fusion, Rules, NeuralLP or RNNLogic, or its file.
        relation: The relation that they predict. By default, each in turn.
        inverse: Whether to list those that predict its heads.
        top: The most rules of a relation.

    Returns:
        A summary whose ``rules`` each have a ``weight`` and the ``rule`` as text.
    """
    loaded, kg = model_of(model, graph_of(graph, split=False))
    owner: Any = inner_predictor(loaded)
    owner = owner.rules if isinstance(owner, Fusion) else owner
    if not hasattr(owner, "rules"):
        raise InputError(f"{type(owner).__name__} has no rules; a fusion has, and so have rules, neurallp and rnnlogic")
    record = record_of(loaded)
    names = kg if record is None else kg.renumber(record.entities, record.relations, drop=True)
    chosen = range(kg.num_relations) if relation is None else [kg.relations.index(relation)]
    found = [rule for rel in chosen for rule in owner.rules(rel + inverse * kg.num_relations, top)]
    summary = {"rules": [{"weight": rule.weight, "rule": rule.text(names)} for rule in found]}
    return Result(summary | partial_flag(loaded), new_report(kg), loaded)


def reasons(
    graph: Graph, model: Model, head: str, relation: str, tail: str, *, inverse: bool = False, top: int = 8
) -> Result:
    """Shows the rules, peers or paths behind a link, among all other links of a graph: ``kgcr explain --tail``.

    Args:
        graph: The graph, or its source.
        model: A fusion, Composite, Rules, RNNLogic, NBFNet or ULTRA, or its file.
        head: The link's head.
        relation: Its relation.
        tail: Its tail.
        inverse: Whether the link is ``(tail, relation, head)``, as an answer to ``(?, relation, head)``.
        top: The most reasons to give.

    Returns:
        A summary whose ``reasons`` each have a ``weight``, a ``rule`` if any, the ``grounding`` as text, and ``links``.
        For Composite it also has the ``score``, which the weights of these and of ``more_reasons`` add up to. For a
        fusion it has the reasons of its composite weights as ``peers``.
    """
    loaded, kg = model_of(model, graph_of(graph, split=False))
    loaded = inner_predictor(loaded)
    first, rel, last = kg.entities.index(head), kg.relations.index(relation), kg.entities.index(tail)
    links, link = triples_of(kg.full), [last, rel, first] if inverse else [first, rel, last]
    others, asked = (links.new_tensor(link) != links.T).any(1), (first, rel + inverse * kg.num_relations, last)
    with evaluating(loaded):
        scorer = as_scorer(loaded, to_data(links[:, others], kg.num_nodes, kg.num_relations))
        if not hasattr(scorer, "reasons"):
            raise InputError(
                f"{type(loaded).__name__} gives no reasons; a fusion, composite, rules, rnnlogic, nbfnet and ultra do"
            )
        if isinstance(scorer, BoundComposite):
            found = scorer.reasons(*asked, None)
            rows = [described_peer(kg, link, reason) for reason in found[:top]]
            summary = {"reasons": rows, "more_reasons": len(found) - len(rows), "score": sum(r.weight for r in found)}
        else:
            summary = {"reasons": [reason.by_name(kg) for reason in scorer.reasons(*asked, top)]}
        if isinstance(scorer, BoundFusion) and scorer.composite is not None:
            summary["peers"] = [described_peer(kg, link, reason) for reason in scorer.composite.reasons(*asked, top)]
    return Result(summary | partial_flag(loaded), new_report(kg), loaded)
