"""Display names and types, from a table of their own, from columns of the links, or from links."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, Vocabulary, triples_of
from torch_kgcr.io.files import File, as_text, plain_name
from torch_kgcr.io.layout import NESTED, ROLES, Format, squeezed
from torch_kgcr.io.tables import BINARY_KINDS, frame_cells, read_cells, read_sheets
from torch_kgcr.query.sparql.terms import RDF_TYPE, RDFS_LABEL

_ID = r"(entity|node|relation)?(id|identifier|code)(id)?|entity|node"
_NAME = r".*name|(display)?(title|text)|(entity|node|relation|display)?label"
_TYPE = r".*types?|(entity|node)?(kinds?|categor(y|ies)|class(es)?)|labels"
_SEVERAL = r"\s*[;|]\s*"


@dataclass
class Descriptions:
    """Tables of ``id`` and ``text``. Of an entity's display names the first counts, and of its types all do."""

    names: list[pd.DataFrame] = field(default_factory=list)
    types: list[pd.DataFrame] = field(default_factory=list)
    relation_names: list[pd.DataFrame] = field(default_factory=list)

    def add_columns(self, table: pd.DataFrame) -> None:
        """Takes what a table of links says of its heads, relations and tails."""
        for role in ROLES:
            for column, found in (
                ("name", self.relation_names if role == "relation" else self.names),
                ("is", self.types),
            ):
                if f"{role}_{column}" in table:
                    found.append(_pairs(table[role], table[f"{role}_{column}"]))

    def add_table(self, source: Any, kind: str, known: Vocabulary, encoding: str | None) -> None:
        """Takes a dictionary, a DataFrame or a file. Unless a header says otherwise, it gives the ``kind`` of text."""
        if isinstance(source, Mapping | pd.Series):
            source = pd.DataFrame(source.items()).explode(1).dropna()
        cells, columns = _table(source, encoding, kind, known)
        rows = cells.iloc[columns.pop("first row") :]
        for what in columns.keys() - {"id"}:
            if kind == "names" or (what == "types") == (kind == "types"):
                getattr(self, kind if what == "names" else what).append(
                    _pairs(rows[columns["id"]], rows[columns[what]])
                )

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
        notes = list(kg.notes)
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
            folded = table["text"].str.normalize("NFKC").str.casefold().str.rstrip(".")
            table["text"] = table["text"].groupby(folded.to_numpy()).transform("first")  # "Drug." is a drug too.
            for name, kind in table.drop_duplicates().itertuples(index=False):
                types.setdefault(name, []).append(kind)
        kg = kg.described(names, types, relation_names)
        kg.notes = list(dict.fromkeys(notes))
        return kg


def _pairs(ids: pd.Series, texts: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({"id": ids, "text": texts}).drop_duplicates().astype(str)


def _of(table: pd.DataFrame, known: Vocabulary) -> pd.DataFrame:
    """The distinct rows that say something of a name of the graph."""
    ids = table["id"].where(table["id"].isin(known.names), table["id"].str.strip())
    table = pd.DataFrame({"id": ids, "text": table["text"].str.strip()})
    return table[table["id"].isin(known.names) & ~table["text"].isin(["", NESTED])].drop_duplicates()


def _plain(title: str) -> str:
    return squeezed(title.casefold().replace(":label", "labels"))


def _table(source: Any, encoding: str | None, kind: str, known: Vocabulary) -> tuple[pd.DataFrame, dict[str, int]]:
    """A source's cells and their columns. Of a workbook, those of the one sheet that has such columns."""
    is_workbook = isinstance(source, File) and plain_name(source).suffix in (".xlsx", ".xlsm")
    found, errors = {}, []
    for sheet in read_sheets(source) if is_workbook else [None]:
        try:
            found[sheet] = (cells := _cells(source, encoding, sheet)), _columns(cells, kind, known)
        except InputError as error:
            errors.append(error)
    if len(found) > 1:
        raise InputError(f"{source}: the sheets {' and '.join(map(repr, found))} could hold {kind}; save one by itself")
    if not found:
        raise errors[-1]
    return next(iter(found.values()))


def _cells(source: Any, encoding: str | None, sheet: str | None) -> pd.DataFrame:
    if not isinstance(source, File):
        frame = pd.DataFrame(source)
        frame = frame if frame.index.name is None else frame.reset_index()
        return frame_cells(frame, "the table of names", Format())
    delimiter = None
    if plain_name(source).suffix not in BINARY_KINDS:  # Names are full of commas, so fields cannot be counted.
        with as_text(source, encoding) as stream:
            lines = stream.readlines(2**14)
        marks = sorted("\t,;|", key=lambda mark: (mark != "\t", sum(line.find(mark) for line in lines)))
        delimiter = max(marks, key=lambda mark: sum(mark in line for line in lines))
    return read_cells(source, Format((1, 2), 0, delimiter, encoding, sheet))


def _columns(cells: pd.DataFrame, kind: str, known: Vocabulary) -> dict[str, int]:
    """The positions of ``id``, ``names`` and ``types``, and of the ``first row`` under the header."""
    source, used = cells.attrs["source"], [i for i in cells if (cells[i].str.strip() != "").any()]
    matches = {i: int(pd.Index(cells[i].str.strip().unique()).isin(known.names).sum()) for i in used}
    if not (best := max(matches.values())):
        raise InputError(f"{source}: no column holds the {known.kind} ids of the graph, such as {known[0]!r}")
    rivals = [i for i in used if 2 * matches[i] > best]
    titles = {i: [cells.attrs["names"][i], cells[i].iloc[0]] for i in rivals}
    rivals = [i for i in rivals if any(re.fullmatch(_ID, _plain(title)) for title in titles[i])] or rivals
    if len(rivals) > 1 and known[0].isdigit():  # Row numbers look like ids.
        raise InputError(
            f"{source}: column {rivals[0] + 1} or {rivals[1] + 1} could hold the ids; head the right one id"
        )
    ids = max(rivals, key=matches.__getitem__)
    others = [i for i in used if i != ids]
    start = int(cells[ids].str.strip().isin(known.names).to_numpy().argmax())
    headers: Sequence[Sequence[str]] = [cells.attrs["names"], *cells.head(min(start, 30)).to_numpy().tolist()]
    for row, header in enumerate(headers):
        words = {i: _plain(header[i]) for i in others}
        types = [i for i in others if re.fullmatch(_TYPE, words[i])]
        names = [i for i in others if re.fullmatch(_NAME, words[i])]
        # Beside a name, a label or a relation's name may be anything.
        names = [i for i in names if words[i] == "name"] or [i for i in names if "name" in words[i]] or names
        types = [i for i in types if words[i] in ("type", "types")] or types
        if max(len(names), len(types)) > 1:
            first, second = (header[i] for i in max(names, types, key=len)[:2])
            raise InputError(f"{source} has both {first!r} and {second!r}; rename the one that is not to be read")
        found = {what: at[0] for what, at in (("names", names), ("types", types)) if at}
        if kind == "types" and not types and any(words[i] == "name" for i in names):
            raise InputError(f"{source} has names and no column of types; pass it as --names")
        if types or (names and kind != "types"):
            return found | {"id": ids, "first row": row}
    if len(others) != 1:
        raise InputError(
            f"{source}: cannot tell which of its {len(used)} columns holds {kind.replace('_', ' ')}; "
            "give it a header such as id,name,type"
        )
    return {"id": ids, "types" if kind == "types" else "names": others[0], "first row": 0}
