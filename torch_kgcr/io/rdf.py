"""RDF files, in any syntax that pyoxigraph reads."""

from typing import Any

import pandas as pd

from torch_kgcr.errors import InputError
from torch_kgcr.graph import Vocabulary
from torch_kgcr.io.files import File, opened, plain_name, read_text
from torch_kgcr.query.sparql.terms import String, is_iri, literal_name

KINDS = {".nt": "N_TRIPLES", ".nq": "N_QUADS", ".ttl": "TURTLE", ".trig": "TRIG", ".n3": "N3", ".jsonld": "JSON_LD"}
KINDS |= dict.fromkeys((".rdf", ".owl", ".xml"), "RDF_XML")
_BASE = "kgcr://file/"


def read_rdf(path: File, blank_prefix: str, encoding: str | None) -> pd.DataFrame:
    """A file's statements, in order and from all its graphs. Literals are in quotes, and blank nodes are numbered."""
    import pyoxigraph as rdf

    blanks: dict[Any, str] = {}

    def name(term: Any) -> str:
        if isinstance(term, rdf.NamedNode):
            return term.value.removeprefix(_BASE) or _BASE
        if isinstance(term, rdf.BlankNode):
            return blanks.setdefault(term, f"_:{blank_prefix}{len(blanks)}")
        if not isinstance(term, rdf.Literal):
            raise InputError(f"{path} has a statement about a statement, which is no link: {str(term)[:200]}")
        text = literal_name(term.value, term.language, term.datatype.value)
        return f'"{text}"' if isinstance(text, String) else text

    syntax = KINDS[plain_name(path).suffix]
    try:
        with opened(path) as stream:  # XML declares its own encoding.
            content = stream if syntax == "RDF_XML" else read_text(path, encoding)
            quads = rdf.parse(content, getattr(rdf.RdfFormat, syntax), base_iri=_BASE, lenient=True)
            # In N3, what stands in a formula is quoted, not stated.
            stated = (quad for quad in quads if syntax != "N3" or isinstance(quad.graph_name, rdf.DefaultGraph))
            rows = [(name(quad.subject), name(quad.predicate), name(quad.object)) for quad in stated]
    except SyntaxError as error:
        raise InputError(f"{path} is not valid {getattr(rdf.RdfFormat, syntax).name}: {error.msg[:300]}") from error
    return pd.DataFrame(rows, columns=["head", "relation", "tail"])


def entity_names(terms: list[str]) -> Vocabulary:
    """The terms, in which a plain string loses its quotes unless it would then pass for another term."""
    taken = set(terms)
    texts = {term: term[1:-1] for term in terms if term[0] == term[-1] == '"'}
    bare = {term: text for term, text in texts.items() if text.strip() and text not in taken and not is_iri(text)}
    return Vocabulary([bare.get(term, term) for term in terms], "entity", frozenset(bare.values()))
