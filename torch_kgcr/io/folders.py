"""Folders with a file for each split, OpenKE's among them."""

import re
from typing import cast

import pandas as pd

from torch_kgcr.errors import InputError
from torch_kgcr.graph.knowledge_graph import SPELLINGS, SPLITS
from torch_kgcr.io import rdf, tables
from torch_kgcr.io.files import File, entries, locate, plain_name, read_text
from torch_kgcr.io.layout import ROLES, Format
from torch_kgcr.io.links import read_links

_WORDS = SPELLINGS | {"eval": "val", "evaluation": "val", "holdout": "test", "heldout": "test"}
_FILLERS = "set|data|triples|triplets|links|edges|facts|split|2id"
_HINTS = {"val": "val|valid|validation|dev|eval|evaluation", "test": "test|testing|tst|h[eo]ld_?out"}
_NO_SPLIT = r"neg|false|\.(py|ipynb|sh|log|md|ya?ml)$"
_NOT_LINKS = "readme|licen[cs]e|notes|stat|entit|relation|types|names|vocab|2id|id2"


def split_files(folder: File) -> dict[str, File]:
    """The file of each split that a folder has. One that may be a split too, and would go unread, is refused."""
    files = [
        path for path in entries(folder) if path.is_file() and plain_name(path).suffix in (*tables.KINDS, *rdf.KINDS)
    ]
    files = [path for path in files if path.name.lower() == str(plain_name(path)) or _only_copy(path, files)]
    found: dict[str, File] = {}
    for pattern, words in (("{}", SPELLINGS), (rf"(.*[\W_])?{{}}([\W_]?({_FILLERS}))?", _WORDS)):
        for split in (split for split in SPLITS if split not in found):
            stem = pattern.format(f"({'|'.join(word for word, meant in words.items() if meant == split)})")
            fits = [path for path in files if re.fullmatch(stem, plain_name(path).stem)]
            fits = [path for path in fits if not re.search("neg|false", path.name.lower())]
            if len(fits) > 1:
                raise InputError(f"{folder} has both {fits[0].name} and {fits[1].name}; keep one")
            if fits:
                found[split] = fits[0]
    missing = "|".join(pattern for split, pattern in _HINTS.items() if split not in found)
    for path in (path for path in _others(folder, found) if "train" in found and missing):
        name = plain_name(path)
        hinted = re.search(f"(?<![a-z])({missing})(set|data|[a-z])?(?![a-z])", name.stem)
        if hinted or (len(found) == 1 and path in files and not re.search(_NOT_LINKS, name.stem)):
            raise InputError(
                f"{folder}: cannot tell whether {path.name} is a split; call the files train, valid and test, "
                f"or give {found['train'].name} itself as the graph to have it split"
            )
    return {split: found[split] for split in SPLITS if split in found}


def _others(folder: File, found: dict[str, File]) -> list[File]:
    """What a folder holds beside its splits, less programs, prose and false links."""
    read = set(map(plain_name, found.values()))
    return [p for p in entries(folder) if plain_name(p) not in read and not re.search(_NO_SPLIT, p.name.lower())]


def unread_note(folder: File) -> list[str]:
    """A note on a folder's tables that may hold links and are no split, if it has any."""
    others = [path for path in _others(folder, split_files(folder)) if not re.search(_NOT_LINKS, path.name.lower())]
    names = [path.name for path in others if path.is_file() and plain_name(path).suffix in (*tables.KINDS, *rdf.KINDS)]
    return [f"Files not read: {', '.join(names)}."] if names else []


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
    layout = Format([1, 3, 2], 0, "\t" if "\t" in "".join(rows) else " ", options.encoding, temporal=options.temporal)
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
