"""N-Triples and Turtle."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from torch_kgcr.errors import InputError
from torch_kgcr.io.files import kind_of, read_text
from torch_kgcr.query.sparql.terms import literal_name

FORMATS = {".nt": "nt", ".ttl": "turtle"}
_BASE = "kgcr://file/"


def read_rdf(path: Path, blank_prefix: str = "b") -> pd.DataFrame:
    """A file's statements by name, in order. IRIs stay whole, literals are entities, and blank nodes are numbered."""
    import rdflib

    rows, blanks = [], {}  # type: ignore[var-annotated]

    def name(term: Any) -> str:
        if isinstance(term, rdflib.BNode):
            return blanks.setdefault(term, f"_:{blank_prefix}{len(blanks)}")
        if isinstance(term, rdflib.Literal):
            return literal_name(str(term), term.language, term.datatype) if term.strip() else f'"{term}"'
        return str(term).removeprefix(_BASE)

    class Rows(rdflib.Graph):
        def add(self, triple: Any) -> "Rows":
            rows.append(tuple(map(name, triple)))
            return self

    # rdflib would rewrite "007"^^xsd:integer as "7", and log a traceback for each literal that it cannot evaluate.
    text, logger = read_text(path), logging.getLogger("rdflib.term")
    before = rdflib.NORMALIZE_LITERALS, logger.disabled
    rdflib.NORMALIZE_LITERALS, logger.disabled = False, True
    try:
        Rows().parse(data=text, format=FORMATS[kind_of(path)], publicID=_BASE)
    except Exception as error:  # Its parsers raise anything from SyntaxError to IndexError.
        raise InputError(f"{path} is not valid RDF: {' '.join(str(error).split())[:300]}") from error
    finally:
        rdflib.NORMALIZE_LITERALS, logger.disabled = before
    return pd.DataFrame(rows, columns=["head", "relation", "tail"])
