"""SPARQL text as queries. rdflib does the parsing."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

from torch_kgcr.errors import InputError
from torch_kgcr.query.sparql.cases import query_graph
from torch_kgcr.query.sparql.patterns import (
    Alternatives,
    Negated,
    NoTree,
    Path,
    Pattern,
    Term,
    Triple,
    Values,
    branches_binding,
    grow,
    refuse,
    variables_of,
)
from torch_kgcr.query.sparql.terms import XSD, is_absolute, literal_name
from torch_kgcr.query.tree import Entity, Query, Union, check_query
from torch_kgcr.query.unrolling import simplest

MAX_CHARACTERS = 50_000

_PREFIXES = {
    "": "",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "owl": "http://www.w3.org/2002/07/owl#",
    "xsd": XSD,
}
_CLAUSES = {
    "datasetClause": "FROM",
    "groupby": "GROUP BY",
    "having": "HAVING",
    "orderby": "ORDER BY",
    "valuesClause": "VALUES after the WHERE block",
}
_PARTS = {
    "OptionalGraphPattern": "OPTIONAL",
    "GraphGraphPattern": "GRAPH",
    "ServiceGraphPattern": "SERVICE",
    "Bind": "BIND",
}
_TOKEN = re.compile(
    r"""\\.|<[^\s<>]*>|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|#[^\n]*|[{};]|(?<![\w:?$])(?:SELECT|PREFIX|BASE)\b""", re.I
)
_NUMBER = re.compile(  # A number, after whatever else may hold digits.
    r'''<[^\s<>]*>|"""[\s\S]*?"""|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|#[^\n]*|(?:LIMIT|OFFSET)\s+\d+'''
    r"|(?:[^\W\d]|[?$:@])(?:\\.|[\w:%-]|\.(?=[\w:%\\-]))*"
    r"|(?P<double>[+-]?(?:\d+\.?\d*|\.\d+)e[+-]?\d+)|(?P<decimal>[+-]?\d*\.\d+)|(?P<integer>[+-]?\d+)",
    re.I,
)


class Select(NamedTuple):
    """A parsed ``SELECT``: its query, and its ``LIMIT`` if it has one."""

    query: Query
    limit: int | None


def parse_query(text: str) -> Query:
    """Reads a SPARQL query. Any form that is not supported is refused by name.

    Args:
        text: A ``SELECT``. See :doc:`queries`.

    Returns:
        The query by name: a tree or, if it is none, a :class:`QueryGraph`. ``LIMIT`` is no part of it:
        :func:`~torch_kgcr.query.parse_select` returns it.

    Example:
        >>> parse_query("SELECT ?x { ?x :treats :flu }") == Entity("flu").follow("treats", inverse=True)
        True
    """
    return parse_select(text).query


def parse_select(text: str) -> Select:
    """Returns the ``query`` of the SPARQL ``text``, as :func:`~torch_kgcr.parse_query` does, and its ``limit``."""
    return _Reader().select(text)


def parse_text(text: str, source: str) -> list[tuple[int, Query]]:
    """Each query in a file's text, with its first line. A ``PREFIX`` holds for the queries after it too."""
    return [(line, select.query) for line, _, select in parse_selects(text, source)]


def parse_selects(text: str, source: str) -> list[tuple[int, str, Select]]:
    """The same, with the text and the ``LIMIT`` of each."""
    reader, queries = _Reader(), []
    for line, statement in _statements(text):
        try:
            queries.append((line, statement.strip(), reader.select(statement)))
        except InputError as error:
            raise InputError(f"{source}, the query at line {line}: {error}") from None
    if not queries:
        raise InputError(f"{source} holds no SPARQL query")
    return queries


def _statements(text: str) -> Iterator[tuple[int, str]]:
    start, depth, line, closed = 0, 0, 1, False
    for token in _TOKEN.finditer(text):
        word = token[0]
        depth += (word == "{") - (word == "}")
        if depth == 0 and closed and (word == ";" or word.isalpha()):
            yield line, text[start : token.start()]
            line += text.count("\n", start, token.start())
            start, closed = token.end() if word == ";" else token.start(), False
        closed |= depth == 0 and word == "}"
    if re.sub(r"(?m)^\s*#.*", "", text[start:]).strip():
        yield line, text[start:]


class _Reader:
    """Walks rdflib's parse tree."""

    def __init__(self) -> None:
        self.prefixes, self.base = dict(_PREFIXES), ""
        self.variables: list[str] = []  # As they are met.

    def select(self, text: str) -> Select:
        from pyparsing import ParseBaseException
        from rdflib.plugins.sparql.parser import parseQuery

        if len(text) > MAX_CHARACTERS:
            raise InputError(f"the query has more than {MAX_CHARACTERS:,} characters, which is the limit")
        # rdflib would evaluate a bare number, and so take 007 for 7.
        text = _NUMBER.sub(lambda m: f'"{m[0]}"^^<{XSD}{m.lastgroup}>' if m.lastgroup else m[0], text.strip("\ufeff"))
        try:
            prologue, body = parseQuery(text)
        except ParseBaseException as error:
            raise InputError(
                f"cannot parse the SPARQL at line {error.lineno}, column {error.col}, near "
                f"{text[error.loc : error.loc + 30]!r}; a query looks like SELECT ?x WHERE {{ :head :relation ?x }}, "
                'and a name with spaces like "New York" or :New%20York'
            ) from None
        except ValueError as error:
            raise InputError(f"cannot parse the SPARQL: {error}") from None
        except RecursionError:
            raise InputError("the query is too long or too deeply nested to parse, which is the limit") from None
        for declaration in prologue:
            if declaration.name == "Base":
                self.base = str(declaration.iri)
            else:
                self.prefixes[declaration.prefix or ""] = self._iri(str(declaration.iri))

        if body.name != "SelectQuery":
            raise refuse(body.name.removesuffix("Query").upper())
        for clause, name in _CLAUSES.items():
            if clause in body:
                raise refuse(name)
        if body.limitoffset and body.limitoffset.offset:
            raise refuse("OFFSET")
        self.variables = []
        patterns = self.group(body.where, set())
        if any(item.var is None for item in body.projection or []):
            raise refuse("an expression or an aggregate in SELECT")
        bound = variables_of(patterns)
        selected = [str(item.var) for item in body.projection or []] or [
            name for name in self.variables if name in bound
        ]
        if not (selected := list(dict.fromkeys(selected))):
            raise refuse("a query without a variable")
        for name in (name for name in selected if name not in bound):
            raise InputError(f"the selected variable ?{name} is in no positive triple pattern")
        query = None
        with suppress(NoTree):
            query = grow(patterns, selected[0]) if len(selected) == 1 else None
        check_query(query := query or simplest(query_graph(patterns, selected, self.variables)))
        return Select(query, int(body.limitoffset.limit) if body.limitoffset and "limit" in body.limitoffset else None)

    def group(self, node: Any, outer: set[str]) -> list[Pattern]:
        """The patterns in braces. ``outer`` are the variables that an enclosing NOT EXISTS fills in."""
        from pyparsing import ParseResults

        if node.name == "SubSelect":
            raise refuse("a subquery")
        patterns: list[Pattern] = []
        filters = []
        for part in node.part or []:
            if part.name == "TriplesBlock":
                terms = [term for triples in part.triples for term in triples]
                for subject, path, object_ in zip(terms[::3], terms[1::3], terms[2::3], strict=True):
                    patterns.append(Triple(self.term(subject), self.path(path), self.term(object_)))
            elif part.name == "GroupOrUnionGraphPattern":
                groups = [self.group(graph, outer) for graph in part.graph]
                patterns += groups[0] if len(groups) == 1 else [Alternatives(groups)]
            elif part.name == "InlineData" and len(part.var or []) == 1 and part.value:
                self.variables.append(str(part.var[0]))
                values = [self.term(row[0] if isinstance(row, list | ParseResults) else row) for row in part.value]
                patterns.append(Values(str(part.var[0]), [value for value in values if isinstance(value, Entity)]))
            elif part.name == "MinusGraphPattern":  # It sees the patterns before it, and a filter its whole group.
                patterns = self.without("MINUS", part.graph, patterns, outer)
            elif part.name == "Filter":
                filters.append(_not_exists(part.expr))
            else:
                raise refuse(_PARTS.get(part.name, "VALUES of no or several variables"))
        for node in filters:
            patterns = self.without("FILTER NOT EXISTS", node, patterns, outer)
        return patterns

    def without(self, keyword: str, node: Any, patterns: list[Pattern], outer: set[str]) -> list[Pattern]:
        """``patterns``, and the negation of the group ``node``.

        A solution shares only the variables that it binds, so each branch of a UNION may get a negation of its own.
        """
        is_minus = keyword == "MINUS"

        def negation(scope: set[str]) -> Negated:
            inner = self.group(node, outer if is_minus else outer | scope)
            return Negated(variables_of(inner) & (scope | outer), inner)

        scope = variables_of(patterns)
        whole = negation(scope)
        if not whole.variables & scope and (is_minus or not scope):  # Such a MINUS would remove nothing.
            raise refuse(f"a {keyword} that shares no variable with a positive pattern (nothing but negation)")
        branches = branches_binding(patterns, whole.variables - outer)
        if len(branches) == 1:
            return [*patterns, whole]
        groups = []
        for branch in branches:
            own = negation(variables_of(branch))
            removes_nothing = is_minus and not own.variables
            groups.append(branch if removes_nothing else [*branch, own])
        return [Alternatives(groups)]

    def term(self, node: Any) -> Term:
        match type(node).__name__, getattr(node, "name", None):
            case "Variable", _:
                self.variables.append(str(node))
                return str(node)
            case "BNode", _:
                return f" {node}"  # No variable has a space, and * selects no blank node.
            case "Literal", _:
                return Entity(literal_name(str(node), node.language, node.datatype))
            case _, "literal":
                return Entity(literal_name(str(node.string), node.lang, node.datatype and self.name(node.datatype)))
        return Entity(self.name(node))

    def name(self, node: Any) -> str:
        if type(node).__name__ == "URIRef":
            iri = self._iri(str(node))
            return iri if is_absolute(iri) else unquote(iri)
        if getattr(node, "name", None) != "pname":
            raise refuse("a variable as a relation" if type(node).__name__ == "Variable" else "UNDEF")
        prefix = node.prefix or ""
        if prefix not in self.prefixes:
            raise InputError(
                f"unknown prefix '{prefix}:'; declare it with PREFIX or, if the graph has this very name, "
                f"write <{prefix}:{node.localname or ''}>"
            )
        # Percent signs belong to an IRI, and encode a name.
        pieces = re.split(r"\\(.)", node.localname or "")
        plain = not self.prefixes[prefix]
        return self.prefixes[prefix] + "".join(unquote(p) if plain and i % 2 == 0 else p for i, p in enumerate(pieces))

    def _iri(self, iri: str) -> str:
        return urljoin(self.base, iri) + "#" * iri.endswith("#") if self.base and not is_absolute(iri) else iri

    def path(self, node: Any) -> Path:
        kind = getattr(node, "name", None)
        if kind == "PathNegatedPropertySet":
            raise refuse("the path operator !")
        if kind == "PathElt" and node.mod:
            raise refuse(f"the path operator {node.mod}")
        if kind not in ("PathElt", "PathEltOrInverse", "PathSequence", "PathAlternative"):
            relation = self.name(node)
            return lambda source, backwards: source.follow(relation, backwards)
        steps = [self.path(part) for part in (node.part if isinstance(node.part, list) else [node.part])]

        def follow(source: Query, backwards: bool) -> Query:
            if kind == "PathAlternative":
                source = Union.of(step(source, backwards) for step in steps)
                check_query(source)  # Each alternative copies its source.
                return source
            for step in reversed(steps) if backwards else steps:
                source = step(source, backwards != (kind == "PathEltOrInverse"))
            return source

        return follow


def _not_exists(expression: Any) -> Any:
    """The group of a ``FILTER NOT EXISTS``, which brackets wrap in one-operand expressions."""
    while getattr(expression, "name", "").endswith("Expression") and list(expression) == ["expr"]:
        expression = expression["expr"]
    if getattr(expression, "name", None) != "Builtin_NOTEXISTS":
        raise refuse("a FILTER other than NOT EXISTS")
    return expression["graph"]
