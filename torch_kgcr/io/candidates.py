"""A table of links to be rated, with its other columns and any true and false labels."""

import os
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, Vocabulary
from torch_kgcr.io.files import file_path, plain_name
from torch_kgcr.io.layout import ROLES, Format, column, squeezed
from torch_kgcr.io.links import ONE_RELATION, place
from torch_kgcr.io.objects import as_frame
from torch_kgcr.io.profiles import FALSE, TRUE, Profile, Table
from torch_kgcr.io.roles import link_columns
from torch_kgcr.io.tables import TYPED_KINDS, frame_cells, read_cells, read_frame

_LABEL = r"(is)?(label|y|true|truth|correct|valid|positive|verdict|holds|exists|groundtruth|gold)"
_EXPLAINED = 20  # Looking for the nearest names is slow, so only this many unknown ones get that.


@dataclass
class Candidates:
    """Links in the order of their table.

    Attributes:
        table: Every column, as it was given.
        columns: The names of the columns of ``head``, ``relation`` and ``tail``.
        links: ``[3, E]`` ids, with -1 for a name that the graph lacks.
        notes: For each row, why it has a -1, or nothing.
        labels: 1 for a true link, 0 for a false one and NaN for any other cell. ``None`` if there is no such column.
    """

    table: pd.DataFrame
    columns: dict[str, Any]
    links: Tensor
    notes: np.ndarray
    labels: np.ndarray | None


def read_candidates(source: Any, kg: KnowledgeGraph, options: Format, label: str | None = None) -> Candidates:
    """Reads a file, a DataFrame or a list of triples. An entity or a relation goes by its id or its display name."""
    path = file_path(source) if isinstance(source, str | os.PathLike) else None
    if path is not None and plain_name(path).suffix not in TYPED_KINDS:
        cells = read_cells(path, options)
        if not cells.attrs["named"] and options.columns is None:
            options = _by_position(cells, kg, options)
            cells = read_cells(path, options)
        table = cells.astype(str).reset_index(drop=True)
    else:
        table = as_frame(source) if path is None else read_frame(path, options)
        cells = frame_cells(table, str(path or "the table"), options)
        table = table.iloc[cells.index - 1].infer_objects()
    cells.attrs["settled"] = list(cells.columns)  # The other columns are kept, and the graph's names check the ends.
    roles, names = link_columns(Table(cells), options), list(cells.attrs["names"])
    roles.pop("time", None)
    if not cells.attrs["named"] and names[roles["head"]].isdigit():
        names = [next((role for role, at in roles.items() if at == i), name) for i, name in enumerate(names)]
    names = [f"{name}_{i + 1}" if name in names[:i] else name for i, name in enumerate(names)]
    table = table.set_axis(names[: table.shape[1]], axis=1)
    if "relation" not in roles and kg.num_relations > 1:
        raise InputError(f"{cells.attrs['source']} has no relation column, and the graph has several relations")

    ids, notes = [], np.full(len(cells), "", dtype=object)
    for role in ROLES:
        texts = cells[roles[role]] if role in roles else pd.Series(ONE_RELATION, cells.index)
        found, problems = _ids(texts, kg.relations if role == "relation" else kg.entities, role, role not in roles)
        ids.append(found)
        notes = np.where(notes == "", problems, notes)
    if (notes != "").all():
        raise InputError(
            f"{place(cells, cells.index[0])}: {notes[0]}; no row is a link between the graph's names. "
            "If other columns hold the links, pass --columns HEAD,RELATION,TAIL"
        )
    links = torch.from_numpy(np.stack(ids)).to(kg.device)
    return Candidates(table, {role: names[i] for role, i in roles.items()}, links, notes, _labels(cells, roles, label))


def _by_position(cells: pd.DataFrame, kg: KnowledgeGraph, options: Format) -> Format:
    """The format of a file without a usual header. A first row with no name of the graph is one in other words."""
    first, used = cells.iloc[0].str.strip(), [i + 1 for i in cells if len(Profile(cells[i]).values)]
    pairs = kg.num_relations == 1 and not cells.iloc[-1].isin(kg.relations.names).any()
    columns = used[:2] if pairs and len(used) > 1 else None
    if len(cells) == 1 or any(kg.entities.matches(text) or kg.relations.matches(text) for text in first):
        return replace(options, columns=columns)
    return replace(options, header=int(cells.index[0]), columns=columns or (1, 2, 3))


def _ids(texts: pd.Series, known: Vocabulary, role: str, implied: bool) -> tuple[np.ndarray, np.ndarray]:
    codes, distinct = pd.factorize(texts.astype(str))
    ids, problems = np.array([0] if implied else known.ids_of(distinct, -1)), np.full(len(distinct), "", dtype=object)
    failures = 0
    for i in (ids < 0).nonzero()[0]:
        text = distinct[i].strip()
        text = text if text in known else re.sub(r"^'(?=\s*[=+\-@])", "", text)  # Our own guard against formulas.
        if len(matches := known.matches(text)) == 1:
            ids[i] = known.ids_of(matches)[0]
        elif not text:
            problems[i] = f"no {role}"
        else:
            failures += 1
            problems[i] = (
                str(known.failure(text)) if matches or failures <= _EXPLAINED else f"unknown {known.kind} {text!r}"
            )
    return ids[codes], problems[codes]


def _labels(cells: pd.DataFrame, roles: dict[str, int], label: str | None) -> np.ndarray | None:
    names, table = cells.attrs["names"], Table(cells)
    others = [i for i in cells if i not in roles.values() and len(table[i].values)]
    if label is None:
        named = [i for i in others if re.fullmatch(_LABEL, squeezed(names[i]))]
        named = named if cells.attrs["named"] or len(others) > 1 else others
        found = [i for i in named if table[i].values.str.fullmatch(f"{TRUE}|{FALSE}").mean() >= 0.5]
        if len(found) > 1:
            first, second = (names[i] for i in found[:2])
            raise InputError(f"{cells.attrs['source']}: {first!r} or {second!r} could be the labels; pass --label")
    else:
        found = [column(cells, label)]
    if not found:
        return None
    texts = cells[found[0]].astype(str).str.strip().str.lower()
    true, false = (texts.str.fullmatch(pattern).to_numpy(bool) for pattern in (TRUE, FALSE))
    return np.select([true, false], [1.0, 0.0], np.nan)
