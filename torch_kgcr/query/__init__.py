"""Query trees and graphs, their shapes and their SPARQL. Plain Python: nothing here imports torch."""

from torch_kgcr.query.graph import QueryGraph, Variable
from torch_kgcr.query.shapes import FIT_TYPES, QUERY_TYPES, parse_shape, shape_name, split_shape
from torch_kgcr.query.sparql import parse_query, parse_select, to_sparql
from torch_kgcr.query.tree import AnyEntity, Entity, Intersection, Negation, Projection, Query, Union
from torch_kgcr.query.view import to_networkx
from torch_kgcr.query.walk import Algebra, walk

__all__ = [
    "FIT_TYPES",
    "QUERY_TYPES",
    "Algebra",
    "AnyEntity",
    "Entity",
    "Intersection",
    "Negation",
    "Projection",
    "Query",
    "QueryGraph",
    "Union",
    "Variable",
    "parse_query",
    "parse_select",
    "parse_shape",
    "shape_name",
    "split_shape",
    "to_networkx",
    "to_sparql",
    "walk",
]
