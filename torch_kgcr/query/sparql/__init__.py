"""Queries from and to SPARQL.

``:name`` is a name of the graph. Any character can be percent-encoded, as in ``:New%20York``, and an entity can be a
string, as in ``"New York"``. A full IRI is a name as it stands.
"""

from torch_kgcr.query.sparql.parser import Select, parse_query, parse_select, parse_text
from torch_kgcr.query.sparql.printer import to_sparql

__all__ = ["Select", "parse_query", "parse_select", "parse_text", "to_sparql"]
