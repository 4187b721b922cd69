"""RDF terms as names, and back."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

XSD = "http://www.w3.org/2001/XMLSchema#"
RDF_TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
RDFS_LABEL = "http://www.w3.org/2000/01/rdf-schema#label"
_ABSOLUTE = re.compile(r'[A-Za-z][A-Za-z0-9+.-]*:[^\x00-\x20\s<>"{}|^`\\]*')
_LITERAL = re.compile(rf'"(.*)"(@[a-z]+(?:-[a-z0-9]+)*|\^\^<(?!{XSD}string>){_ABSOLUTE.pattern}>)', re.S)
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"})


class String(str):
    """A name that stands in quotes in SPARQL. In an RDF graph it is a literal, whatever it spells."""


def is_absolute(name: str) -> bool:
    """Whether a name can stand as it is between SPARQL's angle brackets. ``GO:0005000`` can."""
    return _ABSOLUTE.fullmatch(name) is not None


def is_iri(name: str) -> bool:
    """Whether a name is an IRI beyond doubt. ``GO:0005000`` is not."""
    return is_absolute(name) and re.match(r"[^:]*://|urn:|mailto:|tag:", name) is not None


def local_name(name: str) -> str:
    """The end of an IRI, after its last ``#``, ``/`` or ``:``. Any other name stays whole."""
    return (re.split("[#/:]", name)[-1] or name) if ":" in name and is_iri(name) else name


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Each name's :func:`local_name` or, where two would then look the same, the name itself."""
    short = {name: local_name(name) for name in names}
    count = Counter(short.values())
    return {name: end if count[end] == 1 else name for name, end in short.items()}


def literal_name(text: str, language: Any = None, datatype: Any = None) -> str:
    """The name of a literal: a :class:`String`, or its text in quotes with its language or type."""
    if language:
        return f'"{text}"@{str(language).lower()}'
    return String(text) if datatype is None or str(datatype) == f"{XSD}string" else f'"{text}"^^<{datatype}>'


def spell(name: str | int, entity: bool = True) -> str:
    """A name as a SPARQL term. Only an entity can be a literal."""
    if isinstance(name, String):
        return f'"{name.translate(_ESCAPES)}"'
    name = str(name)
    if entity and (literal := _LITERAL.fullmatch(name)):
        return f'"{literal[1].translate(_ESCAPES)}"{literal[2]}'
    if is_absolute(name):
        return f"<{name}>"
    escaped = "".join(
        c if c.isascii() and (c.isalnum() or c in "_-:") or "À" <= c <= "˿" and c.isalpha() else _percent(c)
        for c in name
    )
    return ":" + (_percent("-") + escaped[1:] if escaped.startswith("-") else escaped)


def _percent(character: str) -> str:
    return f"%{ord(character):02X}" if character.isascii() else quote(character)
