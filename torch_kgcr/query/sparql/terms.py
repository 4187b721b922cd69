"""RDF terms as names, and back."""

import re
from typing import Any
from urllib.parse import quote

_IRI = re.compile(r'([A-Za-z][\w+.-]*://|urn:|mailto:)[^\s<>"{}|^`\\]*')
_STRING = "http://www.w3.org/2001/XMLSchema#string"


def is_iri(name: str) -> bool:
    """Whether a name is a full IRI."""
    return _IRI.fullmatch(name) is not None


def local_name(name: str) -> str:
    """The end of an IRI, after its last ``#``, ``/`` or ``:``. Any other name stays whole."""
    return (re.split("[#/:]", name)[-1] or name) if is_iri(name) else name


def literal_name(text: str, language: Any = None, datatype: Any = None) -> str:
    """The name of a literal: its text and, unless it is a plain string, its language or type."""
    if language:
        return f'"{text}"@{str(language).lower()}'
    return text if datatype is None or str(datatype) == _STRING else f'"{text}"^^<{datatype}>'


def spell(name: str | int) -> str:
    """A name as a SPARQL term."""
    name = str(name)
    if is_iri(name):
        return f"<{name}>"
    escaped = "".join(
        c if c.isascii() and (c.isalnum() or c in "_-:") or "À" <= c <= "˿" and c.isalpha() else _percent(c)
        for c in name
    )
    return ":" + (_percent("-") + escaped[1:] if escaped.startswith("-") else escaped)


def _percent(character: str) -> str:
    return f"%{ord(character):02X}" if character.isascii() else quote(character)
