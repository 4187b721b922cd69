"""Predicted links, and how far to trust them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.io.sheets import in_ascii, with_names
from torch_kgcr.nn.changes import GraphChange
from torch_kgcr.nn.fusion.calibrator import meaning

TOPS = (10, 100, 1000)
_FEW = 10  # A relation's held-out links say little if they are fewer.
_ADVICE = ((0.8, "Mostly right"), (0.5, "More right than wrong"), (0.2, "Check each one"), (0.0, "Leads only"))


def reason_lines(link: Mapping[str, Any]) -> list[str]:
    """The reasons of a predicted link in words: one line each, and one for the rest."""
    lines = [f"{reason['grounding']} ({reason['note']})" for reason in link["reasons"]]
    if more := link["more_reasons"]:
        kind = "rule" if any(reason["rule"] for reason in link["reasons"]) else "reason"
        lines.append(f"and {more:,} more {kind}{'s' * (more > 1)}")
    return lines or ["no rule or path: the model's score alone"]


@dataclass
class Predictions:
    """The likeliest links that a graph lacks.

    Attributes:
        kg: The graph.
        links: The listed links, as ``kgcr predict --json`` gives them.
        relations: The relation of each link that was found, which may be more than are listed.
        scores: The probability of each of those.
        missing: The share of its true links that the graph is supposed to lack.
        exact: Whether the search can have missed no likelier link.
        reliability: The ``predicted`` and ``found`` shares of test links, for each range of probabilities.
        fitted_on: How many hidden links the probabilities were fitted on.
        change: How the graph differs from the model's. No link that was deleted from it is listed.
    """

    kg: KnowledgeGraph
    links: list[dict[str, Any]]
    relations: np.ndarray
    scores: np.ndarray
    missing: float
    exact: bool
    reliability: Sequence[Mapping[str, float]] = field(default_factory=list)
    fitted_on: int = 0
    change: GraphChange | None = None

    @property
    def meaning(self) -> str:
        """What a score is."""
        return meaning(self.missing)

    def to_frame(self) -> pd.DataFrame:
        """Returns a table of the links, with their reasons and the rules of those as text."""
        columns = [*with_names(self.kg, dict.fromkeys(("head", "relation", "tail"), "")), "score"]
        table = pd.DataFrame(self.links, columns=columns)
        table["reasons"] = [in_ascii("; ".join(reason_lines(link))) for link in self.links]
        table["rules"] = [in_ascii("; ".join(r["rule"] for r in link["reasons"] if r["rule"])) for link in self.links]
        table.attrs["meaning"] = self.meaning
        return table

    def shown(self, top: int | None = None) -> pd.DataFrame:
        """Returns the first ``top`` links as a reader wants them: by display name, with a line for each reason."""
        entity, relation = self.kg.entities.labels, self.kg.relations.labels
        rows = [
            (
                entity[link["head"]],
                relation[link["relation"]],
                entity[link["tail"]],
                link["score"],
                "\n".join(reason_lines(link)),
            )
            for link in self.links[:top]
        ]
        return pd.DataFrame(rows, columns=["head", "relation", "tail", "score", "because"])

    def precision(self) -> dict[int, float]:
        """Returns the share of true links to expect in the top 10, 100 and 1,000, as far as there are so many."""
        sizes = dict.fromkeys(min(top, len(self.scores)) for top in TOPS)
        return {size: float(self.scores[:size].mean()) for size in sizes if size}

    def outlook(self) -> str:
        """Returns :meth:`precision` as a sentence."""
        parts = [f"{share * size:,.0f} of the first {size:,}" for size, share in self.precision().items()]
        if not parts:
            return "There is no link to predict."
        rough = f" Only {self.fitted_on} links could be hidden to learn that from, so it is rough." * (
            self.fitted_on < 100
        )
        if self.scores[: TOPS[0]].sum() < 0.5:
            return f"None of these links is likely: the best has a chance of {self.scores[0]:.1%}.{rough}"
        return f"Expect about {' and '.join(', '.join(parts).rsplit(', ', 1))} predicted links to be true.{rough}"

    def trust_table(self, held_out: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
        """Returns what to expect of each relation, in words. ``held_out`` has the metrics of its test links."""
        tested, rows = {row["relation"]: row for row in held_out}, []
        for rel in pd.unique(self.relations):
            scores, name = self.scores[self.relations == rel], self.kg.relations[rel]
            best, test = scores[: TOPS[0]], tested.get(name, {"links": 0})
            verdict = next(words for least, words in _ADVICE if best.mean() >= least)
            advice = f"{verdict}: about {best.sum():.0f} of the first {len(best)}" if len(best) > 1 else verdict
            check = "too few were hidden to tell"
            if test["links"] >= _FEW:
                check = f"{test['hits@1']:.0%} first, {test['hits@10']:.0%} in the top ten, of {test['links']:,}"
            rows.append((self.kg.relations.label(rel), len(scores), round(float(scores.sum())), advice, check))
        columns = ["relation", "predicted", "expect true", "its best predictions", "hidden links found again"]
        return pd.DataFrame(rows, columns=columns).sort_values(
            "expect true", ascending=False, kind="stable", ignore_index=True
        )
