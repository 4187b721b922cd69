"""The answers to a question."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import pandas as pd

from torch_kgcr.io.sheets import in_ascii
from torch_kgcr.workflows.tables import given_names

_COLUMNS = ["question", "sparql", "entity", "name", "score", "known", "links", "note"]


@dataclass
class Answer:
    """One answer.

    Attributes:
        entity: Its name or, with several answer variables, that of the first.
        score: Its truth value, which is 1 if it is known. From a solver that has none, the softmax of its score.
        known: Whether the graph's links alone give it.
        links: Its best grounding, from the anchors on: ``head``, ``relation``, ``tail``, ``score`` and ``known``.
        labels: How its names are shown: by display name, and an IRI by its last part.
        name: Its display name, if the graph has those.
        unnegated: The truth of "no negated branch holds", which is 1 where there is none.
        worth: The score that ``links`` and ``unnegated`` come to.
        more: How many other groundings raise that to ``score``.
        entities: The entity of each answer variable, in the order of the ``SELECT``.
    """

    entity: str
    score: float
    known: bool
    links: list[dict[str, Any]]
    labels: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    name: str | None = None
    unnegated: float = 1.0
    worth: float = 1.0
    more: int = 0
    entities: tuple[str, ...] = ()

    def chain(self) -> list[str]:
        """Returns the links in words, with the score of each predicted one."""
        return [
            "{} –{}→ {}".format(*(self.labels.get(link[role], link[role]) for role in ("head", "relation", "tail")))
            + ("" if link["known"] else f" (predicted, {link['score']:.2g})")
            for link in self.links
        ]

    def reasons(self) -> list[str]:
        """Returns :meth:`chain`, and a line each for a negation and for other groundings, where they move the score."""
        lines = self.chain() + [f"and the negated part is false ({self.unnegated:.2g})"] * (self.unnegated < 0.995)
        if self.more and (worth := f"{self.worth:.2g}") != f"{self.score:.2g}":
            others = "1 more chain, which raises" if self.more == 1 else f"{self.more:,} more chains, which raise"
            lines.append(f"and {others} {worth} to {self.score:.2g}")
        return lines


class Answers(list[Answer]):
    """A list of answers, known ones first, that displays as a table.

    Attributes:
        question: The question, in SPARQL.
        notes: Sentences on any relation of the question that cannot apply to its entity.
        meaning: What the score of a predicted answer is, in a sentence.
        variables: The names of the answer variables, if there are several.
        columns: If the question is a row of a table, the other cells of that row by their column.
    """

    question = meaning = ""
    notes: Sequence[str] = ()
    variables: Sequence[str] = ()
    columns: Mapping[str, Any] = MappingProxyType({})

    def rows(self) -> list[dict[str, Any]]:
        """Returns the answers as dictionaries."""
        keys = "score", "known", "links", "unnegated", "worth", "more"
        return [self._named(answer) | {key: getattr(answer, key) for key in keys} for answer in self]

    def _named(self, answer: Answer) -> dict[str, Any]:
        if not self.variables:
            return {"entity": answer.entity} | ({} if answer.name is None else {"name": answer.name})
        names = {} if answer.name is None else {"names": [answer.labels[entity] for entity in answer.entities]}
        return {"entities": list(answer.entities)} | names

    def to_frame(self) -> pd.DataFrame:
        """Returns a table with one row for each answer. Several variables have a column each, such as ``?drug``."""
        rows = [(a.entity, a.name, a.score, a.known, "; ".join(a.reasons())) for a in self]
        table = pd.DataFrame(rows, columns=["entity", "name", "score", "known", "links"])
        for i, variable in enumerate(self.variables):
            table.insert(len(table.columns) - 3, f"?{variable}", entities := [a.entities[i] for a in self])
            if table["name"].notna().any():
                table.insert(len(table.columns) - 3, f"?{variable} name", [self[0].labels[name] for name in entities])
        if self.variables:
            return table.drop(columns=["entity", "name"])
        return table if table["name"].notna().any() else table.drop(columns="name")

    def _sentences(self) -> list[str]:
        return [*self.notes, *[self.meaning] * any(not answer.known for answer in self)]

    def __repr__(self) -> str:
        return "\n".join([self.to_frame().to_string() if self else "no answers", *self._sentences()])

    def _repr_html_(self) -> str:
        return self.to_frame().to_html() + "".join(f"<p>{html.escape(text)}</p>" for text in self._sentences())


def answers_table(found: Sequence[Answers]) -> pd.DataFrame:
    """One table of the answers to some questions, numbered from 1. One with no answer has a row that says so.

    Any other columns that the questions came with follow ``sparql``.
    """
    rows, variables = [], dict[str, None]()
    for number, answers in enumerate(found, start=1):
        asked = {"question": number, "sparql": answers.question, "note": " ".join(answers.notes)}
        frame = answers.to_frame()
        rows += [asked | row | {"links": in_ascii(row["links"])} for row in frame.to_dict("records")]
        rows += [] if answers else [asked | {"note": asked["note"] or "No answers."}]
        variables |= dict.fromkeys(frame.columns[:-3] if answers.variables else ())
    table = pd.DataFrame(rows, columns=[*_COLUMNS[:4], *variables, *_COLUMNS[4:]]).astype({"known": "boolean"})
    table = table.drop(columns=["entity"] * (len(found) > 0 and all(answers.variables for answers in found)))
    table = table.drop(columns=[name for name in ("name", "note") if (table[name].isna() | (table[name] == "")).all()])
    given = pd.DataFrame([dict(answers.columns) for answers in found])
    given = given.rename(columns=given_names(given, table)).reindex(table["question"] - 1).reset_index(drop=True)
    table = pd.concat([table.iloc[:, :2], given, table.iloc[:, 2:]], axis=1)
    table.attrs["meaning"] = next((answers.meaning for answers in found if answers.meaning), "")
    return table
