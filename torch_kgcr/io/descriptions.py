"""Display names and types, from a table of their own, from columns of the links, or from links."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch

from torch_kgcr.graph import KnowledgeGraph, Vocabulary, triples_of
from torch_kgcr.io.layout import NESTED, ROLES, Format
from torch_kgcr.io.name_tables import graph_ids, read_name_table
from torch_kgcr.query.sparql.terms import RDF_TYPE, RDFS_LABEL

_NOTHING = ("", NESTED, r"\N")
_SEVERAL = r"\s*[;|]\s*"


@dataclass
class Descriptions:
    """Tables of ``id`` and ``text``. Of an entity's display names the first counts, and of its types all do."""

    names: list[pd.DataFrame] = field(default_factory=list)
    types: list[pd.DataFrame] = field(default_factory=list)
    relation_names: list[pd.DataFrame] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_columns(self, table: pd.DataFrame) -> None:
        """Takes what a table of links says of its heads, relations and tails."""
        for role in ROLES:
            for column, found in (
                ("name", self.relation_names if role == "relation" else self.names),
                ("is", self.types),
            ):
                if f"{role}_{column}" in table:
                    found.append(_pairs(table[role], table[f"{role}_{column}"]))

    def add_table(
        self, source: Any, kind: str, known: Vocabulary, columns: Sequence[str | int] | None, options: Format
    ) -> None:
        """Takes a dictionary, a DataFrame or a file. Unless a header says otherwise, it gives the ``kind`` of text."""
        if isinstance(source, Mapping | pd.Series):
            source = pd.DataFrame(source.items()).explode(1).dropna()
            columns = (1, 2)
        found = read_name_table(source, kind, known, columns, options)
        cells = found.table.cells
        for what, i in found.columns.items():
            if what != "id":
                getattr(self, kind if what == "names" else what).append(_pairs(cells[found.columns["id"]], cells[i]))
        if found.unread:
            self.notes.append(f"Columns of {cells.attrs['source']} not read: {', '.join(found.unread)}.")

    def add_links(self, kg: KnowledgeGraph, type_relation: str | None) -> None:
        """Takes the training links of ``rdf:type``, ``rdfs:label`` and ``type_relation``, and marks those relations."""
        given = [] if type_relation is None else [kg.relations[kg.relations.index(type_relation)]]
        kg.descriptive = tuple(name for name in dict.fromkeys([RDF_TYPE, RDFS_LABEL, *given]) if name in kg.relations)
        marked = torch.tensor(kg.relations.ids_of(kg.descriptive), device="cpu")
        for relation in kg.descriptive:
            links, names = triples_of(kg.train).cpu(), pd.Index(kg.entities.names)
            head, _, tail = links[:, links[1] == kg.relations.index(relation)].numpy()
            # A type or a name is itself no thing that other relations could join.
            plain = np.setdiff1d(tail, links[::2, ~torch.isin(links[1], marked)].numpy())
            self.types.append(pd.DataFrame({"id": names[plain], "text": "name" if relation == RDFS_LABEL else "type"}))
            if relation != RDFS_LABEL:
                shown = pd.Index(list(kg.entities.labels.values()))
                self.types.append(pd.DataFrame({"id": names[head], "text": shown[tail]}))
                continue
            foreign = names[tail].str.contains(r'"@(?!en\b)[\w-]+$').argsort(kind="stable")  # English comes first.
            texts = names[tail].str.replace(r'(?s)^"(.*)"(?:@[\w-]+|\^\^<.*>)?$', r"\1", regex=True)
            self.names.append(pd.DataFrame({"id": names[head], "text": texts}).iloc[foreign].drop_duplicates("id"))

    def apply(self, kg: KnowledgeGraph) -> KnowledgeGraph:
        """Returns the graph with all of it, and with a note on any id that has two display names."""
        if not (self.names or self.types or self.relation_names):
            return kg
        names: dict[str, str] = {}
        relation_names: dict[str, str] = {}
        notes = [*kg.notes, *self.notes]
        for tables, known, found in (
            (self.names, kg.entities, names),
            (self.relation_names, kg.relations, relation_names),
        ):
            for table in (_of(table, known) for table in tables[::-1]):
                found |= dict(table[::-1].itertuples(index=False))
                for name in table["id"][table["id"].duplicated()].head(1):
                    notes.append(f"An id with several names is shown by its first: {name!r} as {found[name]!r}.")
        types: dict[str, list[str]] = {}
        if self.types:
            table = pd.concat(
                [table.assign(text=table["text"].str.split(_SEVERAL)).explode("text") for table in self.types]
            )
            table = _of(table, kg.entities)
            table["text"] = table["text"].map(_usual_spellings(table["text"]))
            for name, kind in table.drop_duplicates().itertuples(index=False):
                types.setdefault(name, []).append(kind)
        kg = kg.described(names, types, relation_names)
        kg.notes = list(dict.fromkeys(notes))
        return kg


def _pairs(ids: pd.Series, texts: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({"id": ids, "text": texts}).drop_duplicates().astype(str)


def _of(table: pd.DataFrame, known: Vocabulary) -> pd.DataFrame:
    """The distinct rows that say something of a name of the graph."""
    table = table.reset_index(drop=True)
    table = pd.DataFrame({"id": graph_ids(table["id"], known), "text": table["text"].str.strip()})
    return table[table["id"].notna() & ~table["text"].isin(_NOTHING)].drop_duplicates()


def _usual_spellings(types: pd.Series) -> dict[str, str]:
    """The commonest spelling of each type, with composed accents: ``Drug.`` and ``DRUG`` are ``drug`` too."""
    counts = types.value_counts(sort=False)
    written = pd.Series(sorted(counts.index, key=lambda text: (-counts[text], text != text.lower())), dtype=str)
    written = written.set_axis(written)
    folded = written.str.normalize("NFKC").str.casefold().str.rstrip(".")
    return written.str.normalize("NFC").groupby(folded.to_numpy()).transform("first").to_dict()
