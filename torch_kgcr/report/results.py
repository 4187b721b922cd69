"""The results of an experiment, as tables and in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from torch_kgcr.evaluation import QueryResults
from torch_kgcr.explain import CompositeAnalysis, Composition
from torch_kgcr.graph import KnowledgeGraph, graph_health
from torch_kgcr.query import to_sparql
from torch_kgcr.query.shapes import positive_hops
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

    @property
    def hardness(self) -> Audit | None:
        """The audit that says how hard the graph's queries are: a balanced one is level by design."""
        return self.audit if self.classic is None else self.classic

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

    def strata_table(self) -> pd.DataFrame:
        """Returns the MRR of every solver side by side, with each stratum's share of any random queries."""
        frames = {name: results.to_frame() for name, results in self.solvers.items()}
        table = next(iter(frames.values()))[["type", "reduces_to", "pairs"]]
        if self.classic is not None:
            shares = self.classic.to_frame().groupby(["type", "reduces_to"])["share"].sum().rename("classic_share")
            table = table.join(shares, on=["type", "reduces_to"])
            table.loc[
                table["classic_share"].isna() & ~table["reduces_to"].isin(["all", "balanced"]), "classic_share"
            ] = 0.0
        return table.assign(**{name: frame["mrr"] for name, frame in frames.items()})

    def tables(self) -> dict[str, pd.DataFrame]:
        """Returns every table that a reader would look at, by file name."""
        tables = {"graph": self.graph_table()}
        if self.link_metrics:
            tables["link_prediction"] = self.link_table()
        if self.record is not None and self.record.history:
            tables["training"] = pd.DataFrame(self.record.history)
        for name, audit in (("audit", self.audit), ("classic_audit", self.classic)):
            if audit is not None:
                tables[name], tables[f"{name}_summary"] = audit.to_frame(), pd.DataFrame(audit.summary())
        if self.solvers:
            tables["mrr_by_stratum"] = self.strata_table()
            frames = {name: results.to_frame() for name, results in self.solvers.items()}
            tables["solvers"] = pd.concat(frames, names=["solver"]).reset_index(0).reset_index(drop=True)
        if self.composition is not None:
            tables["composition"] = self.composition.to_frame()
        if self.analysis is not None:
            tables["composite_reasoning"] = self.analysis.to_frame()
        return tables

    def listings(self) -> dict[str, pd.DataFrame]:
        """Returns the long tables, for programs: each query in SPARQL, and each pair with its labels and ranks."""
        if self.audit is None:
            return {}
        texts = [to_sparql(self.kg.decode(query)) for query in self.audit.queries]
        ranks = {f"rank_{name}": results.ranks.numpy() for name, results in self.solvers.items()}
        return {
            "queries": pd.DataFrame(enumerate(texts), columns=["query", "sparql"]),
            "pairs": self.audit.pairs(self.kg).assign(**ranks),
        }

    def findings(self) -> list[str]:
        """Returns what the results say, the main point first."""
        partial = self.record.partial_note() if self.record is not None and self.record.interrupted else ""
        sentences = [partial, self._on_hardness(), *self._on_solvers()]
        if metrics := self.link_metrics.get("test"):
            sentences.append(
                f"For a held-out link, the model puts the right entity first {metrics['hits@1']:.1%} of the time "
                f"and in its top ten {metrics['hits@10']:.1%} of the time (MRR {metrics['mrr']:.3f})."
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
        relation = self.kg.relations.labels.get(composition.relation, composition.relation)
        return (
            f"For ({head}, {relation}, ?), {joined} of the {len(composition.entities)} entities that the model relies "
            "on most share a neighbour with the head."
        )

    def _on_hardness(self) -> str:
        if (audit := self.hardness) is None:
            return ""
        types = {batch.type for batch in audit.queries.batches if len(positive_hops(batch.shape)) > 1}
        rows = [row for row in audit.rows() if row["type"] in types]
        if not rows:
            return ""
        share = sum(row["pairs"] for row in rows if row["missing_links"] == 1) / sum(row["pairs"] for row in rows)
        which = "these multi-link queries" if self.classic is None else "multi-link queries drawn at random"
        return f"{share:.0%} of the hard answers to {which} need just one predicted link: the graph has the rest."

    def _on_solvers(self) -> list[str]:
        sentences = []
        for name, results in self.solvers.items():
            easiest, hardest = [], []
            mrr = {(row["type"], row["reduces_to"]): row["mrr"] for row in results.rows()}
            for batch, groups in results.audit.groups():
                full = [r.name for r in groups if r.is_full_multi_link(batch.shape)]
                if full and (batch.type, "1p") in mrr:
                    easiest.append(mrr[batch.type, "1p"])
                    hardest.append(mrr[batch.type, full[0]])
            if easiest:
                one, every = (sum(values) / len(values) for values in (easiest, hardest))
                sentences.append(
                    f"{name} has an MRR of {one:.2f} where one link is missing, and {every:.2f} where all are."
                )
            else:
                sentences.append(f"{name} has an MRR of {results.mean('all'):.2f}.")
            sentences[-1] += results.on_mirrors(" {}")
        return sentences
