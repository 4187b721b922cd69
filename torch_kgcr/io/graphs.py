"""Reading a graph from wherever it is."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, random_split, temporal_split
from torch_kgcr.graph.knowledge_graph import SPLITS, split_name
from torch_kgcr.io import betae, folders, objects, rdf
from torch_kgcr.io.descriptions import Descriptions
from torch_kgcr.io.files import File, file_path, plain_name, unzipped
from torch_kgcr.io.layout import Format
from torch_kgcr.io.links import read_links
from torch_kgcr.io.name_tables import KINDS as NAME_TABLES
from torch_kgcr.io.names import look_alikes, number, times
from torch_kgcr.io.roles import likely_header
from torch_kgcr.io.tables import frame_cells, read_cells

EMBEDDED = {path.name: path for path in sorted((Path(__file__).parents[1] / "datasets" / "embedded").glob("*/"))}


def read_graph(
    source: Any,
    *,
    split: bool = True,
    split_seed: int = 0,
    temporal: bool = False,
    columns: Sequence[str | int] | None = None,
    header: int | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    spaces: str | None = None,
    quotes: str | None = None,
    missing_values: Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    ignore: Sequence[str | int] = (),
    entity_types: Sequence[str | int] | None = None,
    splits: Sequence[Any] | None = None,
    names: Any = None,
    types: Any = None,
    relation_names: Any = None,
    type_relation: str | None = None,
    name_columns: Sequence[str | int] | None = None,
    type_columns: Sequence[str | int] | None = None,
    relation_name_columns: Sequence[str | int] | None = None,
) -> KnowledgeGraph:
    """Reads a knowledge graph. Names are text, exactly as written.

    A table that could mean two things raises an :class:`InputError`, which names the option that settles it.
    An option takes a column by its name, or by its number from 1.

    Args:
        source: ``"umls"`` or ``"kinships"``; a table or an RDF file; a folder of train, valid and test files, or
            BetaE's or OpenKE's; a DataFrame, a list of triples or a networkx graph; a PyG ``Data``, ``HeteroData`` or
            dataset; a PyKEEN triples factory or dataset; the three outputs of ``RandomLinkSplit``; or a dictionary
            with one source for each split. See :doc:`inputs`.
        split: Whether to split a source that has no split of its own, about 80 / 10 / 10.
            Otherwise it is all ``train``.
        split_seed: The random seed of that split.
        temporal: Whether to pool all links and split them by their time column.
        columns: The columns of head, relation, tail and optionally time. Two columns are the head and the tail of links
            that all have the relation ``link``.
        header: The line of the header, or 0 if there is none.
        delimiter: The character between fields.
        encoding: The encoding of a text file. By default UTF-8.
        sheet: The sheet of a workbook.
        spaces: Whether to ``"keep"`` or ``"strip"`` spaces around names.
        quotes: Whether to ``"keep"`` quotes as letters of names, or to ``"strip"`` them as CSV's.
        missing_values: Texts that stand for a missing name, such as ``"NULL"`` or ``""``. Their rows are left out.
        where: Only rows with these values in these columns are links, as in ``{"label": 1}``. A list allows several
            values, and ``""`` is a blank.
        ignore: Columns that do not change what a row means.
        entity_types: The columns of the head's and the tail's type, where ids start again in each type.
            Entities are then named ``type:id``.
        splits: The values that stand for train, validation and test in a split column, or a folder's three files.
        names: The display names of entities: a dictionary, or a DataFrame or file of ids, names and optionally types.
        types: Their types, likewise. An entity may have several rows, or types parted by ``;`` or ``|``.
        relation_names: The display names of relations, likewise.
        type_relation: A relation whose links give their heads' types, as ``rdf:type`` does.
        name_columns: The columns of ``names`` that hold the id, the name and optionally the type. ``""`` is none.
        type_columns: The columns of ``types`` that hold the id and the type.
        relation_name_columns: The columns of ``relation_names`` that hold the id and the name.

    Returns:
        The graph, on the CPU or on the device of a ``Data``. Its ``dropped`` and ``notes`` say what was left out.

    Example:
        >>> kg = read_graph([("aspirin", "treats", "fever"), ("flu", "causes", "fever")], split=False)
        >>> kg
        KnowledgeGraph(entities=3, relations=2, train=2, val=0, test=0)
        >>> kg.train.edge_index.tolist()
        [[0, 2], [1, 1]]
    """
    ignore = [ignore] if isinstance(ignore, str) else ignore
    missing_values = [missing_values] if isinstance(missing_values, str) else missing_values
    options = Format(columns, header, delimiter, encoding, sheet, spaces, where, ignore, entity_types, splits, temporal)
    options = replace(options, quotes=quotes, missing_values=missing_values)
    source = _opened(objects.stored_splits(source))
    is_betae = isinstance(source, File) and betae.is_betae(source)
    is_folder = isinstance(source, File) and source.is_dir() and not is_betae
    if (named := folders.named_files(source, splits) if is_folder else None) is not None:
        options = replace(options, splits=None)
    parts = {} if is_betae or isinstance(source, KnowledgeGraph) else _parts(named or source)
    of_links = Descriptions()
    if parts and not objects.has_ids(parts["train"]):
        kg, whole = _from_tables(parts, options, of_links)
    elif temporal:
        raise InputError("this graph has no time column to split by")
    elif parts:
        kg = objects.from_ids([parts.get(name) for name in SPLITS])
        whole = len(parts) == 1 and not objects.is_split(parts["train"])
    else:
        kg, whole = betae.read_graph(source) if is_betae else source, False
    if is_folder and (unread := folders.unread_links(source, parts, kg, encoding)):
        if named is None:
            folders.check_unread(source, parts, unread, kg)
        kg.notes.append(f"Files not read: {', '.join(path.name for path in unread)}.")
    if isinstance(source, File):
        kg.source = source.resolve() if isinstance(source, Path) else source
    if not isinstance(source, KnowledgeGraph) or type_relation is not None:
        of_links.add_links(kg := copy(kg), type_relation)
    tables = {
        "names": (names, name_columns),
        "types": (types, type_columns),
        "relation_names": (relation_names, relation_name_columns),
    }
    kg = _described(of_links.apply(kg), source, tables, options)
    return random_split(kg, split_seed) if split and whole else kg


def _described(kg: KnowledgeGraph, source: Any, tables: dict[str, Any], options: Format) -> KnowledgeGraph:
    """The graph with the names and types that were given or, failing that, with those of its folder's files."""
    found = Descriptions()
    for kind, (table, columns) in tables.items():
        known = kg.relations if kind == "relation_names" else kg.entities
        if table is not None:
            table = file_path(table) if isinstance(table, str | os.PathLike) else table
            found.add_table(table, kind, known, columns, options)
        elif isinstance(source, File) and (path := folders.description_file(source, kind)) is not None:
            try:
                found.add_table(path, kind, known, columns, options)
            except InputError as error:  # Nobody asked for this file, so the links are read without it.
                kg.notes.append(f"Not read: {str(error).rstrip('.')}.")
        elif columns is not None:
            raise InputError(f"{NAME_TABLES[kind][0]} is given, and there is no table of {kind.replace('_', ' ')}")
    return found.apply(kg)


def graph_path(source: str | os.PathLike[str]) -> File:
    """The file or folder that a path or a built-in name stands for."""
    path = Path(source).expanduser()
    # A folder of results that happens to have a built-in's name does not hide it.
    if str(source) in EMBEDDED and not (
        path.is_file() or (path.is_dir() and ("train" in folders.split_files(path) or betae.is_betae(path)))
    ):
        return EMBEDDED[str(source)]
    if not path.exists():
        raise InputError(f"{source}: no such file or folder, and the built-in graphs are {' and '.join(EMBEDDED)}")
    return unzipped(path)


def _opened(source: Any) -> Any:
    """The file that a path stands for, or the graph that a dataset holds."""
    return graph_path(source) if isinstance(source, str | os.PathLike) else objects.from_dataset(source)


def _parts(source: Any) -> dict[str, Any]:
    """The source of each split that there is. A source in one piece is ``train``."""
    if isinstance(source, File) and source.is_dir():
        if "train" not in (files := folders.split_files(source)):
            raise InputError(
                f"{source} has no train file, such as train.txt or train.csv; name one file to have it split, "
                "or the three files with --splits TRAIN,VALID,TEST"
            )
        return {name: unzipped(path) for name, path in files.items()}
    if all(hasattr(source, name) for name in ("training", "validation", "testing")):
        source = {"train": source.training, "val": source.validation, "test": source.testing}
    if isinstance(source, tuple | list) and len(source) == 3 and objects.has_ids(objects.from_dataset(source[0])):
        source = dict(zip(SPLITS, source, strict=True))
    if objects.has_ids(source) or not isinstance(source, Mapping):
        return {"train": source}
    parts = {split_name(name): part for name, part in source.items() if part is not None}
    if "train" not in parts:
        raise InputError("the graph has no train split")
    return {name: _opened(parts[name]) for name in SPLITS if name in parts}


def _from_tables(parts: dict[str, Any], options: Format, found_in: Descriptions) -> tuple[KnowledgeGraph, bool]:
    """The graph of one table for each split, and whether it came without a split."""
    tables = [_table(part, options, name if len(parts) > 1 else None) for name, part in parts.items()]
    if options.where and not any(table.attrs["where"] for table in tables):
        raise InputError(f"no table has the column {min(map(str, options.where))!r} of --where")
    if options.splits and "split" not in tables[0]:
        raise InputError(f"no column of {tables[0].attrs['source']} holds the values of --splits")
    triples, entity_names, relations = number(tables, options)
    for table in tables:
        found_in.add_columns(table)
    is_rdf = any(isinstance(part, File) and plain_name(part).suffix in rdf.KINDS for part in parts.values())
    entities = rdf.entity_names(entity_names) if is_rdf else entity_names
    found = dict(zip(parts, triples, strict=True))
    for name, table in zip(parts, tables, strict=True):
        if "split" in table and len(parts) == 1:
            found = {split: triples[0][:, torch.from_numpy(table["split"].to_numpy() == split)] for split in SPLITS}
        elif "split" in table and (table["split"] != name).any():
            raise InputError(
                f"{table.attrs['source']} is the {name} file, but its column {table.attrs['split']!r} puts some rows "
                f"in another split; pass --ignore {table.attrs['split']} to go by the files"
            )
    if options.temporal:
        kg = temporal_split(torch.cat(triples, dim=1), times(tables), list(entities), relations)
    else:
        kg = KnowledgeGraph.from_triples([found.get(split, triples[0][:, :0]) for split in SPLITS], entities, relations)
    kg.dropped |= sum((Counter(table.attrs["dropped"]) for table in tables), Counter())
    if skipped := dict.fromkeys(name for table in tables for name in table.attrs["skipped"]):
        kg.notes.append(f"Columns not read: {', '.join(skipped)}.")
    if (name := tables[0].attrs.get("split")) and kg.val.num_edges + kg.test.num_edges == 0:
        kg.notes.append(f"The column {name!r} holds no link out; pass --ignore {name} to have the links split.")
    kg.notes += [] if is_rdf else look_alikes(relations) + look_alikes(entity_names)
    return kg, len(found) == 1 and not options.temporal


def _table(source: Any, options: Format, split: str | None) -> pd.DataFrame:
    if not isinstance(source, File):
        cells = frame_cells(objects.as_frame(source), "the table", options)
    elif plain_name(source).suffix in rdf.KINDS:
        statements = rdf.read_rdf(source, split or "b", options.encoding)
        return read_links(frame_cells(statements, str(source), Format()), Format(temporal=options.temporal))
    elif folders.is_openke(source) and options.columns is None:
        return folders.read_openke(source, options)
    else:
        cells = read_cells(source, options)
        if not cells.attrs["named"] and options.header is None and (line := likely_header(cells, options)):
            cells = read_cells(source, replace(options, header=line))
            cells.attrs["likely_header"] = line
    # A list of triples has its order by definition. A file or a DataFrame only by custom.
    by_position = split in (None, "train") and isinstance(source, File | pd.DataFrame)
    cells.attrs |= {"one_of_several": split is not None, "by_position": by_position}
    return read_links(cells, options)
