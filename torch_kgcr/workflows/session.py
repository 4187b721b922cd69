"""A model on a graph, for any number of requests."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any, overload

import pandas as pd

from torch_kgcr.arguments import checked
from torch_kgcr.errors import InputError, require_positive
from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.domains import Domains
from torch_kgcr.graph.edges import no_links
from torch_kgcr.graph.prior import MISSING
from torch_kgcr.io.candidates import read_candidates
from torch_kgcr.io.layout import Format
from torch_kgcr.nn import BeamSearch, CalibratedCQD, Solver, make_solver
from torch_kgcr.nn.fusion.calibrator import check_missing, meaning
from torch_kgcr.nn.fusion.scorer import BoundFusion
from torch_kgcr.nn.missing.masking import masked
from torch_kgcr.nn.missing.search import other_end_rows
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.predictors.rules.rules import BoundRules
from torch_kgcr.nn.record import record_of
from torch_kgcr.nn.solvers.factory import default_solver
from torch_kgcr.nn.solvers.search.calibrated import FROM_BOTH_ENDS
from torch_kgcr.progress import track
from torch_kgcr.training import mine_rules
from torch_kgcr.training.measuring import evaluate_splits, stored_metrics
from torch_kgcr.workflows import common, using
from torch_kgcr.workflows.answers import Answers, answers_table
from torch_kgcr.workflows.asker import PREDICTED, Asker, Question, Solving
from torch_kgcr.workflows.common import Clock, Graph, Model, PathLike, Result, log
from torch_kgcr.workflows.predicting import check_search, described_links, resolved_names, search_links
from torch_kgcr.workflows.scoring import scored_table
from torch_kgcr.workflows.tables import tabling

if TYPE_CHECKING:
    from torch_kgcr.report.predictions import Predictions

# A request switches the model's mode and torch's precision, which all threads share. So requests take turns.
_TURN = RLock()


class Session:
    """A model on a graph, for a notebook or a service. It compares the two and builds their indexes only once.

    It keeps nothing of a request, so the same request always gets the same result. Several threads may share it, and
    their requests are then served one at a time. Make a new session after the model or the graph has changed.

    Args:
        kg: The graph, or its source. All its links are known, whatever their split. It may have entities that are new
            to the model.
        model: A link predictor or a solver, or its file. Without one, only :meth:`ask` works, for known answers.

    Attributes:
        kg: The graph, with the display names and types that the model was trained with, where it has none.
        model: The model.

    Example:
        >>> from torch_kgcr import read_graph, train
        >>> kg = read_graph("umls")
        >>> session = Session(kg, train(kg, "n3", hidden_channels=32, epochs=2))
        >>> best = session.predict(head="virus", relation="causes", top=3)
        >>> rated = session.score(best[["head", "relation", "tail"]])
        >>> bool((rated["score"] - best["score"]).abs().max() < 1e-4)
        True
    """

    def __init__(self, kg: Graph, model: Model | None = None) -> None:
        kg = common.graph_of(kg, split=False)
        self._inputs = [kg.source, model]
        self.model: Any = None
        if model is not None:
            self.model, kg = using.model_for_use(model, kg)
        self.kg = common.described_by(self.model, kg)
        self._solvers: dict[str, Solving] = {}
        self._bound: BoundFusion | None = None

    def predict(
        self,
        relation: str | None = None,
        head: str | None = None,
        tail: str | None = None,
        top: int = 100,
        **options: Any,
    ) -> pd.DataFrame:
        """Lists the likeliest links that the graph lacks, as :func:`~torch_kgcr.predict` does.

        Args:
            relation: Only links of this relation.
            head: Only links from this entity.
            tail: Only links to this entity.
            top: The most links to list.
            options: ``missing``, ``effort``, ``out``, ``overwrite``, ``report`` and ``progress``, as in
                :func:`~torch_kgcr.workflows.predictions`.

        Returns:
            A table of the links, each with its ``score`` and its ``reasons``.
        """
        return links_table(self.predictions(relation, head, tail, top=top, **options))

    def predictions(
        self,
        relation: str | None = None,
        head: str | None = None,
        tail: str | None = None,
        *,
        out: PathLike | None = None,
        overwrite: bool = False,
        report: PathLike | None = None,
        progress: bool = False,
        **options: Any,
    ) -> Result:
        """:meth:`predict`, with the result of :func:`~torch_kgcr.workflows.predictions`."""
        clock, page, model = Clock(), common.new_report(self.kg), self._predictor
        with _TURN, tabling(out, self._inputs, overwrite) as write, common.reporting(report, page):
            found = self.find_links(relation, head, tail, for_report=report is not None, progress=progress, **options)
            page.predictions, page.record = found, record_of(model)
            if found.change is not None and found.change.deleted.numel():
                page.caveats.append(common.deletion_note(found.change))
            page.link_metrics = {} if page.record is None else stored_metrics(page.record)
            if report is not None:
                page.kg = self.kg if page.on_all_links else using.split_for(model, self.kg)
                page.link_metrics = page.link_metrics or evaluate_splits(model, page.kg, progress, ["test"])
            if out is not None:
                write(found.to_frame(), found.meaning)
        summary = {"links": found.links, "meaning": found.meaning, "precision": found.precision(), "exact": found.exact}
        return clock.result(summary | using.deletion_flag(found.change), page, model)

    def find_links(
        self,
        relation: str | None = None,
        head: str | None = None,
        tail: str | None = None,
        *,
        top: int = 100,
        missing: float = MISSING,
        effort: float = 1,
        for_report: bool = False,
        progress: bool = False,
    ) -> Predictions:
        """The search of :meth:`predict`. For a report, it goes on to a thousand links."""
        from torch_kgcr.report.predictions import TOPS, Predictions  # It loads matplotlib.

        top, chosen = check_search(top, effort, missing), resolved_names(self.kg, relation, head, tail)
        with _TURN:
            scorer, kg = self._scorer(missing, progress), self._in_use.kg
            with evaluating(scorer):
                found = search_links(scorer, kg, chosen, max(top, TOPS[-1]) if for_report else top, effort, progress)
                links = described_links(scorer, self._rules, kg, found.links[:, :top], found.scores[:top])
        if not found.exact:
            log.info("The search took the likeliest entities, and may have missed some links. --effort 3 takes more.")
        calibrator = scorer.model.calibrator
        return Predictions(
            kg,
            links,
            found.links[1].cpu().numpy(),
            found.scores.numpy(),
            missing,
            found.exact,
            calibrator.reliability_rows(),
            int(calibrator.num_links),
            self._in_use.change,
        )

    def score(
        self,
        candidates: Any,
        *,
        label: str | None = None,
        thresholds: Any = None,
        missing: float = MISSING,
        out: PathLike | None = None,
        overwrite: bool = False,
        progress: bool = False,
        **reading: Any,
    ) -> pd.DataFrame:
        """Gives each of some links the chance that it is true.

        Args:
            candidates: A file, a DataFrame or a list of triples, by id or by display name.
            label: The column that says which are true. By default one with such a name as ``label`` or ``correct``.
            thresholds: Other labelled links, likewise, to choose each relation's threshold on. Without them, each
                fifth of the candidates is judged by thresholds from the rest.
            missing: The share of its true links that the graph is supposed to lack.
            out: A ``.csv``, ``.tsv``, ``.xlsx`` or ``.parquet`` file to write the table to.
            overwrite: Whether ``out`` may replace a file that is not as an earlier run left it.
            progress: Whether to show bars.
            reading: For the candidates: ``columns``, ``header``, ``delimiter``, ``encoding`` and ``sheet``, as in
                :func:`~torch_kgcr.read_graph`.

        Returns:
            The candidates in their order and with all their columns, any display names, a ``score`` and ``known``. A
            known link scores 1. A row has no score if it has an unknown name, or if the model was trained on it and the
            graph now lacks it. A ``note`` says which. A given column with one of our names ends in ``_given``. The
            table's ``attrs`` have the ``meaning`` of a score, the ``columns`` of head, relation and tail and, with
            labels, the ``metrics``: ``accuracy`` and ``auc`` over the links that have a score and are not known.
        """
        check_missing(missing)
        options = Format(**reading)
        with _TURN, tabling(out, [*self._inputs, candidates, thresholds], overwrite) as write:
            kg = self._in_use.kg
            given = read_candidates(candidates, kg, options, label)
            others = None if thresholds is None else read_candidates(thresholds, kg, options, label)
            scorer = self._scorer(missing, progress)
            scorer.deleted = self._memorised  # A deleted link that the model never saw can be judged like any other.
            with evaluating(scorer):
                table = scored_table(scorer, kg, given, others, progress)
            flags = common.partial_flag(self.model) | using.deletion_flag(self._in_use.change)
            table.attrs = {"meaning": meaning(missing)} | table.attrs | flags
            write(table, meaning(missing))
        return table

    @overload
    def ask(self, query: Question, **options: Any) -> Answers: ...
    @overload
    def ask(self, query: Path | list[Any], **options: Any) -> pd.DataFrame: ...
    def ask(self, query: Any, **options: Any) -> Answers | pd.DataFrame:
        """Answers a question, as :func:`~torch_kgcr.ask` does.

        Args:
            query: SPARQL, or a query by name. It may also be a list of those, or the ``Path`` of a file of them.
            options: Those of :meth:`ask_all`.

        Returns:
            The known answers, and then the predicted ones. For a list or a file, one table of all their answers.
        """
        if isinstance(query, os.PathLike | list | tuple):
            return answers_table(self.ask_all(query, **options))
        return self.ask_all([query], **options)[0]

    def ask_all(
        self,
        questions: PathLike | Sequence[Question],
        *,
        top: int | None = None,
        solver: str | None = None,
        missing: float = MISSING,
        out: PathLike | None = None,
        overwrite: bool = False,
        progress: bool = False,
        **settings: Any,
    ) -> list[Answers]:
        """Answers some questions.

        Args:
            questions: SPARQL or queries by name; a file of SPARQL; or a table with a ``sparql`` or ``query`` column.
                That table's other columns are kept in the table of answers.
            top: The most answers to each. By default the query's ``LIMIT`` or else all known answers and ten more.
            solver: The solver's name. By default as in :func:`~torch_kgcr.nn.make_solver`.
            missing: The share of its true links that the graph is supposed to lack.
            out: A ``.csv``, ``.tsv``, ``.xlsx`` or ``.parquet`` file to write all answers to.
            overwrite: Whether ``out`` may replace a file that is not as an earlier run left it.
            progress: Whether to show a bar.
            settings: Settings of the solver.

        Returns:
            The answers to each question.
        """
        top = checked("top", top, int | None)
        require_positive(top=top)
        check_missing(missing)
        with _TURN:
            solving = None if self.model is None else lambda: self._solving(solver, settings, missing, top, progress)
            asker = Asker(self.kg, self._index, lambda: self._domains, solving)
            resolved = asker.resolve_all(questions, top)  # Every mistake shows before any work is done.
            with tabling(out, [*self._inputs, questions], overwrite) as write:
                found = [asker.answers(*one) for one in track(resolved, "Answering", progress and len(resolved) > 1)]
                if out is not None:
                    write(table := answers_table(found), table.attrs["meaning"])
        return found

    @cached_property
    def _index(self) -> TripleIndex:
        return TripleIndex(self.kg.full)

    @cached_property
    def _domains(self) -> Domains:
        return Domains(self.kg, self._index)

    @property
    def _predictor(self) -> Any:
        if self.model is None:
            raise InputError("this needs a model; make the session with one: Session(kg, model)")
        return using.predictor_of(self.model)

    @cached_property
    def _in_use(self) -> using.InUse:
        return using.on_graph(self._predictor, self.kg)

    @cached_property
    def _memorised(self) -> TripleIndex:
        return self._in_use.deleted(only_memorised=True)

    def _scorer(self, missing: float, progress: bool) -> BoundFusion:
        """The predictor's fusion on the graph, for one request. The first request binds it."""
        if self._bound is None:
            in_use, kg = self._in_use, self._in_use.kg
            fusion = using.calibrated_fusion(self._predictor, self.kg, in_use, progress)
            has_same_ids = (kg.entities, kg.relations) == (self.kg.entities, self.kg.relations)
            index = self._index if has_same_ids else TripleIndex(kg.full)
            with evaluating(fusion):
                scorer = BoundFusion(fusion, index)
                self._bound = scorer.restricted(Domains(kg, index, in_use.absent), in_use.deleted())
        assert self._bound.domains is not None
        return self._bound.restricted(self._bound.domains, self._bound.deleted, missing)

    @cached_property
    def _rules(self) -> BoundRules | None:
        """The rules that give reasons. A predictor without reasons of its own gets the short rules of the graph."""
        scorer = self._bound
        assert scorer is not None
        if "rules" in scorer.model.evidence:
            return scorer.rules
        if isinstance(scorer.predictor, BoundRules):
            return scorer.predictor
        if hasattr(scorer.predictor, "reasons"):
            return None
        return BoundRules(mine_rules(self._in_use.kg.full, 2), scorer.observed)

    def _solving(
        self, name: str | None, settings: dict[str, Any], missing: float, top: int | None, progress: bool
    ) -> Solving:
        """The solver of a request. The calibrated one shares the scorer of :meth:`predict`."""
        is_saved = isinstance(self.model, Solver)
        if (name or default_solver(self.model)) == "calibrated" and (
            not is_saved or isinstance(self.model, CalibratedCQD)
        ):
            if not is_saved:  # What suits a benchmark's strata does not suit a question.
                settings = {"observed_weight": 1.0, "adapters": {}} | settings
            if using.can_calibrate(self._predictor, self.kg):
                scorer = self._scorer(missing, progress)
                model = self.model if is_saved else scorer.model
                sizes = model if is_saved else scorer
                unbound = no_links(sizes.num_nodes, sizes.num_relations, self.kg.device)
                solver: Any = make_solver(name, model, unbound, **settings).with_scorer(scorer)  # type: ignore[operator]
                width = min(FROM_BOTH_ENDS, other_end_rows(scorer.num_nodes, top or PREDICTED))
                solver.both_ends = settings.get("both_ends", width)
                assert scorer.domains is not None
                return Solving(solver, self._in_use.kg, scorer.domains, None, missing)
        key = repr([name, sorted(settings.items())])
        if key not in self._solvers:
            self._solvers = {key: self._uncalibrated_solving(name, settings)}
        return self._solvers[key]

    def _uncalibrated_solving(self, name: str | None, settings: dict[str, Any]) -> Solving:
        in_use = using.on_graph(self.model, self.kg) if isinstance(self.model, Solver) else self._in_use
        deleted = in_use.deleted()
        solver = masked(make_solver(name, in_use.model, in_use.kg.full, **settings), deleted)
        domains = Domains(in_use.kg, solver.observed, in_use.absent)
        if isinstance(solver, BeamSearch):
            solver.domains = domains
        before_deletion = TripleIndex(in_use.kg.full, deleted.data()) if len(deleted.tails) else None
        return Solving(solver, in_use.kg, domains, before_deletion, None)


def links_table(result: Result) -> pd.DataFrame:
    """The table of :meth:`Session.predict`, from the result of :meth:`Session.predictions`."""
    found = result.report.predictions
    assert found is not None
    table = found.to_frame()
    table.attrs |= using.deletion_flag(found.change)
    return table
