"""The results of an experiment, as tables and in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from torch_kgcr.evaluation import Comparison, QueryResults
from torch_kgcr.evaluation.comparison import BASELINES, MEAN
from torch_kgcr.evaluation.results import MRRS
from torch_kgcr.explain import CompositeAnalysis, Composition
from torch_kgcr.graph import KnowledgeGraph, graph_health
from torch_kgcr.query import to_sparql
from torch_kgcr.query.shapes import most_links
from torch_kgcr.report.comparisons import beside
from torch_kgcr.report.predictions import Predictions
from torch_kgcr.symbolic import Audit
from torch_kgcr.training import Record


@dataclass
class Report:
    """What there is to report. Only the graph is needed.

    Attributes:
        title: The graph's name.
        kg: The graph.
        record: How the model was trained.
        link_metrics: Its link prediction metrics, by split.
        audit: The hardness of the queries.
        classic: The hardness of queries drawn at random, if those of ``audit`` are balanced.
        solvers: The results of each solver on the queries of ``audit``.
        composition: The composition of one head.
        analysis: Composite reasoning over a split.
        classic_solvers: The results of each solver on the queries of ``classic``.
        comparison: The paired comparison of ``solvers``.
        published: Published MRR to set beside it.
        caveats: Sentences that a reader must know first.
        predictions: The links that the graph seems to lack. The page opens with them.
        predictors: ``fusion`` or ``bare`` for the solvers that run on a fusion or on the predictor inside it.
    """

    title: str
    kg: KnowledgeGraph
    record: Record | None = None
    link_metrics: Mapping[str, dict[str, float]] = field(default_factory=dict)
    audit: Audit | None = None
    classic: Audit | None = None
    solvers: dict[str, QueryResults] = field(default_factory=dict)
    composition: Composition | None = None
    analysis: CompositeAnalysis | None = None
    classic_solvers: dict[str, QueryResults] = field(default_factory=dict)
    comparison: Comparison | None = None
    published: pd.DataFrame | None = None
    caveats: list[str] = field(default_factory=list)
    predictions: Predictions | None = None
    predictors: dict[str, str] = field(default_factory=dict)

    @property
    def hardness(self) -> Audit | None:
        """The audit that says how hard the graph's queries are: a balanced one is level by design."""
        return self.audit if self.classic is None else self.classic

    @property
    def on_all_links(self) -> bool:
        """Whether the model went on to train on the held-out links."""
        return self.record is not None and self.record.all_links

    def predictor_of(self, solver: str) -> dict[str, str]:
        """Returns what a summary says of the predictor under a ``solver``."""
        return {"predictor": self.predictors[solver]} if solver in self.predictors else {}

    def on_equal_terms(self, solver: str, other: str) -> bool:
        """Returns false if one of ``solver`` and ``other`` has a fusion, and the other only the predictor inside it."""
        return {self.predictors.get(solver), self.predictors.get(other)} != {"fusion", "bare"}

    def graph_table(self) -> pd.DataFrame:
        """Returns the graph's size and health."""
        kg = self.kg
        counts = {"entities": kg.num_nodes, "relations": kg.num_relations}
        counts |= {f"{split} links": kg.split(split).num_edges for split in ("train", "val", "test")}
        for name, count in graph_health(kg).items():
            counts[name.replace("held_out", "held-out").replace("_", " ") + " (dropped)" * (name in kg.dropped)] = count
        for split in ("val", "test"):
            counts[f"{split} links with a mirror in train"] = int(kg.mirrored(split, train_only=True).sum())
        return pd.DataFrame(counts.items(), columns=["graph", "count"])

    def link_table(self) -> pd.DataFrame:
        """Returns the link prediction metrics of each split, with and without the links that have a mirror in train."""
        rows = []
        for split, metrics in self.link_metrics.items():
            rest = getattr(metrics, "without_mirrors", None)
            rows += [{"split": split, **metrics}, *([{"split": f"{split}, without mirrors", **rest}] if rest else [])]
        return pd.DataFrame(rows)

    def relation_table(self) -> pd.DataFrame:
        """Returns the link prediction metrics of each relation on the last split, the largest relation first."""
        rows = getattr(list(self.link_metrics.values())[-1], "relations", ())
        return pd.DataFrame(sorted(rows, key=lambda row: -row["links"]))

    def strata_table(self) -> pd.DataFrame:
        """Returns the MRR and matched MRR of every solver, with each stratum's share of any random queries."""
        frames = {name: results.to_frame() for name, results in self.solvers.items()}
        table = next(iter(frames.values()))[["type", "reduces_to", "pairs"]]
        if self.classic is not None:
            shares = self.classic.to_frame().groupby(["type", "reduces_to"])["share"].sum().rename("classic_share")
            table = table.join(shares, on=["type", "reduces_to"])
            table.loc[
                table["classic_share"].isna() & ~table["reduces_to"].isin(["all", "balanced"]), "classic_share"
            ] = 0.0
        table = table.assign(**{name: frame["mrr"] for name, frame in frames.items()})
        return table.assign(**{f"{name} matched": frame["matched_mrr"] for name, frame in frames.items()})

    def measures(self) -> pd.DataFrame:
        """Returns each ``solver``'s mean ``value`` over the types by each ``measure``, from ``low`` to ``high``.

        The measures are the MRR of all answers (to random queries, if there are any), of those with one link missing
        and of those with all missing, and the matched MRR.
        """
        whole = self.comparison or Comparison(self.solvers)
        first = ("random queries", Comparison(self.classic_solvers)) if self.classic_solvers else ("all answers", whole)
        ends = [(f"{over} missing", Comparison(self.solvers, over), "mrr") for over in ("one link", "all links")]
        rows = [
            (row["solver"], measure, row[metric], row[f"{metric}_low"], row[f"{metric}_high"])
            for measure, comparison, metric in [(*first, "mrr"), *ends, ("matched", whole, "matched_mrr")]
            for row in comparison.rows()
            if row["type"] == MEAN
        ]
        return pd.DataFrame(rows, columns=["solver", "measure", "value", "low", "high"])

    def overview_table(self) -> pd.DataFrame:
        """Returns the values of :meth:`measures`, with solvers down and measures across."""
        return self.measures().pivot_table("value", "solver", "measure", sort=False).reset_index()

    def tuple_table(self) -> pd.DataFrame:
        """Returns each solver's marginal, multiply and joint MRR on the types that have several answer variables."""
        columns = ["type", "solver", "queries", "marginal_mrr", "multiply_mrr", "joint_mrr"]
        table = pd.DataFrame([row for row in self._tuple_rows() if row["hard_variables"] == "all"], columns=columns)
        return table.sort_values("type", kind="stable")

    def _tuple_rows(self) -> list[dict[str, Any]]:
        return [{"solver": name} | row for name, results in self.solvers.items() for row in results.tuple_rows()]

    def tables(self) -> dict[str, pd.DataFrame]:
        """Returns every table that a reader would look at, by file name."""
        tables = {"graph": self.graph_table()}
        if self.predictions is not None:
            tables["trust"] = self.predictions.trust_table(getattr(self.link_metrics.get("test"), "relations", ()))
            tables["precision"] = pd.DataFrame(self.predictions.precision().items(), columns=["top", "expected share"])
            tables |= {"reliability": pd.DataFrame(bins)} if (bins := self.predictions.reliability) else {}
        if self.link_metrics:
            tables["link_prediction"] = self.link_table()
            tables |= {"relations": table} if len(table := self.relation_table()) else {}
        if self.record is not None and self.record.history:
            tables["training"] = pd.DataFrame(self.record.history)
        for name, audit in (("audit", self.audit), ("classic_audit", self.classic)):
            if audit is not None:
                tables[name], tables[f"{name}_summary"] = audit.to_frame(), pd.DataFrame(audit.summary())
        if self.solvers:
            tables["overview"], tables["mrr_by_stratum"] = self.overview_table(), self.strata_table()
            frames = {name: results.to_frame() for name, results in self.solvers.items()}
            tables["solvers"] = pd.concat(frames, names=["solver"]).reset_index(0).reset_index(drop=True)
            if tuples := self._tuple_rows():
                tables["tuples"] = pd.DataFrame(tuples)
        if self.comparison is not None:
            tables |= {f"comparison_{m}": beside(self.comparison, self.published, m).reset_index() for m in MRRS}
            tables["comparison"] = self.comparison.to_frame()
            tables["differences"] = pd.DataFrame(self.comparison.differences())
        if self.composition is not None:
            tables["composition"] = self.composition.to_frame()
        if self.analysis is not None:
            tables["composite_reasoning"] = self.analysis.to_frame()
        return tables

    def listings(self) -> dict[str, pd.DataFrame]:
        """Returns the long tables, for programs: predicted links, queries in SPARQL, and pairs with their ranks."""
        predicted = {} if self.predictions is None else {"predictions": self.predictions.to_frame()}
        if self.audit is None:
            return predicted
        texts = [to_sparql(self.kg.decode(query)) for query in self.audit.queries]
        ranks = {f"rank_{name}": results.ranks.numpy() for name, results in self.solvers.items()}
        ranks |= {f"matched_rank_{name}": results.matched_ranks.numpy() for name, results in self.solvers.items()}
        return predicted | {
            "queries": pd.DataFrame(enumerate(texts), columns=["query", "sparql"]),
            "pairs": self.audit.pairs(self.kg).assign(**ranks),
        }

    def findings(self) -> list[str]:
        """Returns what the results say, the main point first."""
        partial = self.record.partial_note() if self.record is not None and self.record.interrupted else ""
        # The queries of a comparison may be level by design, and their hardness is then no finding.
        hardness = self._on_hardness() if self.comparison is None or self.classic is not None else ""
        sentences = [partial, *self.caveats, hardness, *self._on_solvers()]
        if metrics := self.link_metrics.get("test"):
            sentences.append(
                f"For a held-out link, the model puts the right entity first {metrics['hits@1']:.1%} of the time "
                f"and in its top ten {metrics['hits@10']:.1%} of the time (MRR {metrics['mrr']:.3f})."
                + " That was measured before the held-out links were added to its training."
                * self.on_all_links
            )
            if mirrored := getattr(metrics, "mirrored", 0):
                rest = getattr(metrics, "without_mirrors", None)
                sentences.append(
                    f"{mirrored:,} of those links have a mirror in train, such as their reverse, to give them away. "
                    + (f"Without them the MRR is {rest['mrr']:.3f}." if rest else "No other link is held out.")
                )
        if self.composition is not None:
            sentences.append(self.on_composition())
        elif self.analysis is not None:
            sentences.append(
                f"A head shares {self.analysis.rationality:.0%} of its links with each entity that is relied on."
            )
        size = f"The graph has {self.kg.num_nodes:,} entities and {self.kg.num_relations:,} relations."
        return [sentence for sentence in sentences if sentence] or [size]

    def on_composition(self) -> str:
        """Returns the finding on the composition of one head, or nothing if there is none."""
        if (composition := self.composition) is None:
            return ""
        joined, head = sum(row["connected"] for row in composition.entities), self.kg.entities.labels[composition.head]
        relation = (self.kg.relations.labels | composition.display).get(composition.relation, composition.relation)
        return (
            f"For ({head}, {relation}, ?), {joined} of the {len(composition.entities)} entities that the model relies "
            "on most share a neighbour with the head."
        )

    def _on_hardness(self) -> str:
        if (audit := self.hardness) is None:
            return ""
        types = {batch.type for batch in audit.queries.batches if most_links(batch.shape) > 1}
        rows = [row for row in audit.rows() if row["type"] in types]
        if not rows:
            return ""
        share = sum(row["pairs"] for row in rows if row["missing_links"] == 1) / sum(row["pairs"] for row in rows)
        which = "these multi-link queries" if self.classic is None else "multi-link queries drawn at random"
        return f"{share:.0%} of the hard answers to {which} need just one predicted link: the graph has the rest."

    def _on_solvers(self) -> list[str]:
        if not self.solvers:
            return []
        table = self.overview_table().set_index("solver")
        ranked = table["matched"].sort_values(ascending=False, kind="stable").index
        best, hardest = ranked[0], "all links missing"
        ranked = [name for name in ranked if self.on_equal_terms(best, name)]
        if hardest in table:
            one, every = table.loc[best, ["one link missing", hardest]]
            sentences = [f"{best} has an MRR of {one:.2f} where one link is missing, and {every:.2f} where all are."]
        else:
            sentences = [f"{best} has an MRR of {self.solvers[best].mean('all'):.2f}."]
        sentences[0] += self.solvers[best].on_mirrors(" {}")
        if self.comparison is not None and len(ranked) > 1:
            lead = self.comparison.difference(best, ranked[1])
            sure = "" if lead["matched_low"] > 0 else ", which may be chance"
            sentences.append(
                f"It is first in matched MRR, with {table.loc[best, 'matched']:.2f}: {lead['matched_mrr']:.3f} ahead "
                f"of {ranked[1]} (95% interval {lead['matched_low']:.3f} to {lead['matched_high']:.3f}){sure}."
            )
            rows = [row for row in self.solvers[best].rows() if row["reduces_to"] not in ("all", "balanced")]
            if self.predictors.get(best) and self.predictors.get(best) == self.predictors.get(ranked[1]):
                sentences[-1] += " Both have the same link predictor."
            if few := sum(row["queries"] < 10 for row in rows):
                sentences[-1] += f" With under 10 queries in {few} of {len(rows)} strata, intervals may be too narrow."
        if hardest in table and "distrust" in table.index:
            others = table.drop(list(BASELINES), errors="ignore")
            beaten = (others[[hardest, "matched"]] < table.loc["distrust", [hardest, "matched"]]).sum()
            if beaten[hardest]:
                sentences.append(
                    f"Plain MRR can be gamed where all links are missing: counting every observed link as false beats "
                    f"{beaten[hardest]} of {len(others)} solvers there, and {beaten['matched']} in matched MRR."
                )
        return sentences
