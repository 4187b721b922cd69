"""Reading a graph from wherever it is."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from torch_kgcr.errors import InputError, unknown
from torch_kgcr.graph import KnowledgeGraph, random_split, temporal_split
from torch_kgcr.graph.knowledge_graph import SPELLINGS, SPLITS, split_name
from torch_kgcr.io import betae, names, objects, rdf
from torch_kgcr.io.files import kind_of
from torch_kgcr.io.layout import Format
from torch_kgcr.io.tables import frame_table, read_table

EMBEDDED = {path.name: path for path in sorted((Path(__file__).parents[1] / "datasets" / "embedded").glob("*/"))}
_KINDS = ("", ".txt", ".tsv", ".tab", ".csv", ".parquet", ".pq", ".xlsx", ".xlsm", *rdf.FORMATS)


def read_graph(
    source: Any,
    *,
    split: bool = True,
    split_seed: int = 0,
    temporal: bool = False,
    columns: Sequence[str | int] | None = None,
    header: int | None = None,
    delimiter: str | None = None,
    sheet: str | None = None,
    spaces: str | None = None,
) -> KnowledgeGraph:
    """Reads a knowledge graph. Names are text, exactly as written.

    Args:
        source: ``"umls"`` or ``"kinships"``; a TSV, CSV, Parquet, Excel, N-Triples or Turtle file; a folder of train,
            valid and test files; a BetaE folder; a DataFrame, a list of triples or a networkx graph; a PyG ``Data``
            or ``HeteroData``; a PyKEEN triples factory or dataset; or a dictionary of one of these for each split.
            Any file may be gzipped.
        split: Whether to split a source that comes in one piece, 80 / 10 / 10. Otherwise it is all ``train``.
        split_seed: Decides that split.
        temporal: Whether to pool all links and split them by their time column.
        columns: The columns of head, relation, tail and optionally time, by name or by number from 1.
        header: The line of the header, or 0 if there is none.
        delimiter: The character between fields.
        sheet: The sheet of a workbook.
        spaces: Whether to ``"keep"`` or ``"strip"`` spaces around names.
    """
    options = Format(columns, header, delimiter, sheet, spaces, temporal)
    if isinstance(source, str | os.PathLike):
        source = graph_path(source)
    is_betae = isinstance(source, Path) and betae.is_betae(source)
    parts = {} if is_betae else _parts(source)
    if is_betae or objects.has_ids(parts["train"]):
        if temporal:
            raise InputError("this graph has no time column to split by")
        kg = betae.read_graph(source) if is_betae else objects.from_ids([parts.get(name) for name in SPLITS])
        whole = len(parts) == 1 and not objects.is_split(parts["train"])
    else:
        tables = {name: _table(part, options, name if len(parts) > 1 else "b") for name, part in parts.items()}
        repeated = sum(table.attrs["repeated_headers"] for table in tables.values())
        tables = _by_split_column(tables["train"]) if len(tables) == 1 and not temporal else tables
        triples, entities, relations = names.number(list(tables.values()), spaces)
        if temporal:
            kg = temporal_split(torch.cat(triples, dim=1), names.times(list(tables.values())), entities, relations)
        else:
            found = dict(zip(tables, triples, strict=True))
            kg = KnowledgeGraph.from_triples([found.get(s, triples[0][:, :0]) for s in SPLITS], entities, relations)
        kg.dropped |= {"repeated_headers": repeated} if repeated else {}
        whole = list(tables) == ["train"] and not temporal
    return random_split(kg, split_seed) if split and whole else kg


def graph_path(source: str | os.PathLike[str]) -> Path:
    """The file or folder that a path or a built-in name stands for."""
    path = Path(source).expanduser()
    # A folder of results that happens to have a built-in's name does not hide it.
    if str(source) in EMBEDDED and not (
        path.is_file() or (path.is_dir() and (_split_files(path) or betae.is_betae(path)))
    ):
        return EMBEDDED[str(source)]
    if not path.exists():
        raise InputError(f"{source}: no such file or folder, and the built-in graphs are {' and '.join(EMBEDDED)}")
    return path


def _split_files(folder: Path) -> dict[str, Path]:
    found = {}
    for name in SPLITS:
        stems = [spelling for spelling, split in SPELLINGS.items() if split == name]
        files = [
            path
            for path in sorted(folder.iterdir())
            if path.is_file()
            and kind_of(path) in _KINDS
            and path.name.lower().removesuffix(".gz").removesuffix(kind_of(path)) in stems
        ]
        files = [path for path in files if path.suffix != ".gz" or path.with_suffix("") not in files]
        if len(files) > 1:
            raise InputError(f"{folder} has both {files[0].name} and {files[1].name}; keep one")
        if files:
            found[name] = files[0]
    return found


def _parts(source: Any) -> dict[str, Any]:
    """The source of each split that there is. A source in one piece is ``train``."""
    if isinstance(source, Path) and source.is_dir():
        parts: dict[str, Any] = _split_files(source)
        if "train" not in parts:
            raise InputError(
                f"{source} has no train file, such as train.txt or train.csv; name one file to have it split"
            )
        return parts
    if all(hasattr(source, name) for name in ("training", "validation", "testing")):
        source = {"train": source.training, "val": source.validation, "test": source.testing}
    if objects.has_ids(source) or not isinstance(source, Mapping):
        return {"train": source}
    parts = {split_name(name): part for name, part in source.items() if part is not None}
    if "train" not in parts:
        raise InputError("the graph has no train split")
    return {
        name: graph_path(parts[name]) if isinstance(parts[name], str) else parts[name]
        for name in SPLITS
        if name in parts
    }


def _table(source: Any, options: Format, blank_prefix: str) -> pd.DataFrame:
    if not isinstance(source, Path):
        return frame_table(objects.as_frame(source), "the table", options)
    if kind_of(source) in rdf.FORMATS:
        return frame_table(rdf.read_rdf(source, blank_prefix), str(source), Format(temporal=options.temporal))
    return read_table(source, options)


def _by_split_column(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """A table's rows for each split, if it has a column that names them. Otherwise it is all ``train``."""
    if "split" not in table:
        return {"train": table}
    split = table["split"].map(lambda text: SPELLINGS.get(text.strip().lower(), "")).astype(object)
    if (split == "").all():
        return {"train": table}
    if (split == "").any():
        line = (split == "").idxmax()
        raise InputError(f"{names.place(table, line)}: {unknown('split', table['split'][line], SPLITS)}")
    return {name: table[split == name] for name in SPLITS if (split == name).any()}
