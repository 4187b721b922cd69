"""Tables whose layout is published, and which are known by their exact header."""

from dataclasses import dataclass

from torch_kgcr.io.profiles import Table


@dataclass(frozen=True)
class Layout:
    """What the columns of a published table mean. A column that it does not list is judged like any other table's.

    Attributes:
        roles: The columns that are read: head, relation and tail or, in a table of names, id, name and type.
        required: The other columns that the header must have.
        optional: Further columns of the layout, which do not change what a row means.
        signature: A column and a pattern for its values, where other tables may have the same header.
        negation: A column that is true in the rows that state that a link does not hold.
        lists_nodes: Whether rows without a head describe entities.
    """

    roles: tuple[str, str, str]
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    signature: tuple[str, str] | None = None
    negation: str | None = None
    lists_nodes: bool = False

    def fits(self, table: Table) -> bool:
        """Whether a table has this layout."""
        if not {*self.roles, *self.required} <= set(table.names):
            return False
        return self.signature is None or table[table.names.index(self.signature[0])].matches(self.signature[1])

    def positions(self, table: Table) -> list[int]:
        """The positions of the ``roles``."""
        return [table.names.index(name) for name in self.roles]

    def explains(self, name: str) -> bool:
        """Whether a column is one of the layout's."""
        return name in (*self.roles, *self.required, *self.optional)


_BIOLINK_PROVENANCE = ("provided_by", "knowledge_source", "primary_knowledge_source", "aggregator_knowledge_source")
_BIOLINK_EVIDENCE = ("knowledge_level", "agent_type", "publications", "has_evidence", "evidence_count")
_BIOLINK_ORIGINALS = ("original_subject", "original_predicate", "original_object")
_BIOLINK_NODE = ("full_name", "symbol", "description", "synonym", "xref", "iri", "namespace", "type", "deprecated")
_PRIMEKG_ENDS = tuple(f"{end}_{part}" for end in "xy" for part in ("id", "type", "name", "source"))

KGX_EDGES = Layout(
    ("subject", "predicate", "object"),
    required=("id",),
    optional=("category", "relation", *_BIOLINK_PROVENANCE, *_BIOLINK_EVIDENCE, *_BIOLINK_ORIGINALS),
    negation="negated",
)
KGX_NODES = Layout(
    ("id", "name", "category"),
    optional=(*_BIOLINK_NODE, *_BIOLINK_PROVENANCE, "in_taxon", "in_taxon_label"),
    signature=("category", "biolink:.*"),
)
APOC = Layout(("_start", "_type", "_end"), required=("_labels",), optional=("_id",), lists_nodes=True)
GEPHI = Layout(
    ("Source", "Label", "Target"),
    required=("Type",),
    optional=("Id", "Weight", "timeset"),
    signature=("Type", "(un)?directed"),
)
PRIMEKG = Layout(("x_index", "relation", "y_index"), required=("display_relation", *_PRIMEKG_ENDS))
PREDICTIONS = Layout(("head", "relation", "tail"), required=("score", "reasons", "rules"))
OF_LINKS = (KGX_EDGES, APOC, GEPHI, PRIMEKG, PREDICTIONS)


def layout_of(table: Table) -> Layout | None:
    """The published layout of a table of links, if it has one."""
    return next((layout for layout in OF_LINKS if layout.fits(table)), None)
