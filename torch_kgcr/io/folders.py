"""Folders with a file for each split, OpenKE's among them."""

import csv
import re
from collections.abc import Sequence
from typing import Any, cast

import pandas as pd
import torch

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, triples_of
from torch_kgcr.graph.knowledge_graph import SPELLINGS, SPLITS
from torch_kgcr.io import rdf, tables
from torch_kgcr.io.choices import Choice, question
from torch_kgcr.io.files import File, entries, locate, plain_name, read_text
from torch_kgcr.io.layout import ROLES, Format
from torch_kgcr.io.links import read_links

_WORDS = SPELLINGS | {"eval": "val", "evaluation": "val", "holdout": "test", "heldout": "test"}
_FILLERS = "set|data|triples|triplets|links|edges|facts|split|2id"
_HINTS = {"val": "val|valid|validation|dev|eval|evaluation", "test": "test|testing|tst|h[eo]ld_?out"}
_NO_SPLIT = r"neg|false|\.(py|ipynb|sh|log|md|ya?ml)$"
_NO_FILE = "-"
_NAME_THEM = "name the three files with --splits TRAIN,VALID,TEST"


def split_files(folder: File) -> dict[str, File]:
    """The file of each split that a folder has. One that may be a split too, and would go unread, is refused."""
    files = list(filter(_is_table, entries(folder)))
    files = [path for path in files if path.name.lower() == str(plain_name(path)) or _only_copy(path, files)]
    found: dict[str, File] = {}
    for pattern, words in (("{}", SPELLINGS), (rf"(.*[\W_])?{{}}([\W_]?({_FILLERS}))?", _WORDS)):
        for split in (split for split in SPLITS if split not in found):
            stem = pattern.format(f"({'|'.join(word for word, meant in words.items() if meant == split)})")
            fits = [path for path in files if re.fullmatch(stem, plain_name(path).stem)]
            fits = [path for path in fits if not re.search("neg|false", path.name.lower())]
            if len(fits) > 1:
                raise InputError(f"{folder} has both {fits[0].name} and {fits[1].name}; keep one, or {_NAME_THEM}")
            if fits:
                found[split] = fits[0]
    missing = "|".join(pattern for split, pattern in _HINTS.items() if split not in found)
    for path in (path for path in _others(folder, found) if "train" in found and missing):
        if re.search(f"(?<![a-z])({missing})(set|data|[a-z])?(?![a-z])", plain_name(path).stem):
            raise _may_be_a_split(folder, path, found)
    return {split: found[split] for split in SPLITS if split in found}


def named_files(folder: File, names: Sequence[Any] | None) -> dict[str, File] | None:
    """The file of each split, if ``names`` are a folder's files and not the values of a column."""
    if names is None or not (folder / str(names[0])).is_file():
        return None
    found = {split: folder / str(name) for split, name in zip(SPLITS, names, strict=True) if name != _NO_FILE}
    for path in found.values():
        if not path.is_file():
            raise InputError(f"{path}: no such file; in --splits, write {_NO_FILE} for a split that has none")
    return found


def _is_table(path: File) -> bool:
    return path.is_file() and plain_name(path).suffix in (*tables.KINDS, *rdf.KINDS)


def _may_be_a_split(folder: File, path: File, found: dict[str, File]) -> InputError:
    return InputError(
        f"{folder}: cannot tell whether {path.name} is a split; {_NAME_THEM}, in which {_NO_FILE} is none, "
        f"or give {found['train'].name} itself as the graph to have it split"
    )


def _others(folder: File, found: dict[str, File]) -> list[File]:
    """What a folder holds beside its splits, less programs, prose and false links."""
    read = set(map(plain_name, found.values()))
    return [p for p in entries(folder) if plain_name(p) not in read and not re.search(_NO_SPLIT, p.name.lower())]


def unread_links(folder: File, read: dict[str, File], kg: KnowledgeGraph, encoding: str | None) -> list[File]:
    """A folder's other tables that hold links of the graph."""
    return [path for path in _others(folder, read) if _is_table(path) and _holds_links(path, kg, encoding)]


def _holds_links(path: File, kg: KnowledgeGraph, encoding: str | None) -> bool:
    """Whether most of a table's first rows have one of the graph's relations, or two entities if it has only one."""
    if plain_name(path).suffix in rdf.KINDS:
        return True
    try:
        rows = tables.first_rows(path, Format(encoding=encoding))
    except (InputError, csv.Error):
        return False

    def is_link(row: list[str]) -> bool:
        entities = sum(field in kg.entities for field in row)
        fields = row if entities else row[1:]  # A row that only starts with a relation describes it.
        if len(row) >= len(ROLES) and any(field in kg.relations for field in fields):
            return True
        return kg.num_relations == 1 and entities >= 2

    return 2 * sum(map(is_link, rows)) >= max(1, len(rows))


def check_unread(folder: File, read: dict[str, File], unread: list[File], kg: KnowledgeGraph) -> None:
    """Refuses a folder whose ``unread`` links may be its held-out ones, or the graph that those belong to.

    An inductive benchmark holds out links of another graph than ``train``, such as InGram's ``msg.txt``.
    """
    if len(read) == 1:
        raise _may_be_a_split(folder, unread[0], read)
    held_out = torch.cat([triples_of(kg.val), triples_of(kg.test)], dim=1)[::2]
    apart = int((~torch.isin(held_out, kg.train.edge_index)).any(0).sum())
    if 2 * apart <= held_out.shape[1]:
        return
    later = [read[split].name if split in read else _NO_FILE for split in SPLITS[1:]]
    choices = [
        Choice(["--splits", ",".join([path.name, *later])], f"the links of {path.name} are the observed ones")
        for path in (*unread, read["train"])
    ]
    problem = (
        f"{folder}: {apart:,} of the {held_out.shape[1]:,} held-out links have an entity that {read['train'].name} "
        f"lacks, and {unread[0].name} would not be read."
    )
    raise question(problem, choices, f"To train a model on {read['train'].name} alone, give that file as the graph.")


def description_file(folder: File, kind: str) -> File | None:
    """A folder's ``entity_names``, ``entity_types`` or ``relation_names`` file, if it has one."""
    stem = kind if kind == "relation_names" else f"entity_{kind}"
    return locate(folder, *(stem + suffix for suffix in tables.KINDS)) if folder.is_dir() else None


def _only_copy(packed: File, files: list[File]) -> bool:
    return all(path.name.lower() != str(plain_name(packed)) for path in files)


def is_openke(path: File) -> bool:
    """Whether a file is one of OpenKE's ``train2id.txt``, ``valid2id.txt`` and ``test2id.txt``."""
    return re.fullmatch(r"(train|valid|test)2id\.txt", str(plain_name(path))) is not None


def read_openke(path: File, options: Format) -> pd.DataFrame:
    """The links of an OpenKE file, which has their count and then ``head tail relation``, by name if it has names."""
    count, *rows = read_text(path, options.encoding).strip().split("\n", 2)[:2] or [""]
    delimiter = "\t" if "\t" in "".join(rows) else " "
    layout = Format([1, 3, 2], 0, delimiter, options.encoding, temporal=options.temporal, missing_values=())
    cells = tables.read_cells(path, layout)
    if count.strip() != str(len(cells) - 1):
        raise InputError(
            f"{path} is truncated or not OpenKE's: it starts with {count!r:.40} and has {len(cells) - 1} links"
        )
    table = read_links(cells.iloc[1:], layout)
    for role, kind in zip(ROLES, ("entity", "relation", "entity"), strict=True):
        if (names := locate(cast(File, path.parent), f"{kind}2id.txt")) is not None:
            table[role] = named(table[role], names, options.encoding)
    return table


def named(ids: pd.Series, path: File, encoding: str | None = None) -> pd.Series:
    """A column of ids, with the names that a file's lines of ``name<tab>id`` give them."""
    lines = re.findall(r"^([^\t\n]+?)(?:\t *(\d+) *(?:\t.*)?| +(\d+) *)$", read_text(path, encoding), re.M)
    names = {tabbed or spaced: name for name, tabbed, spaced in lines}
    ids = ids.cat.remove_unused_categories()
    if len(absent := ids.cat.categories.str.strip().difference(list(names))):
        raise InputError(f"{path} has no name for the id {absent[0]!r}")
    return ids.map(lambda text: names[text.strip()]).astype("category")
