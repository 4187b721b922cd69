"""Names and their ids."""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from operator import index

from torch_kgcr.errors import InputError, unknown
from torch_kgcr.query.sparql.terms import String, is_iri, local_name, short_names


class Vocabulary:
    """Distinct names in the order of their ids. ``vocabulary[3]`` is a name and ``vocabulary.index(name)`` an id.

    Args:
        names: The names.
        kind: What they name, for error messages.
        strings: In an RDF graph, the names that are plain strings and not IRIs. ``None`` in any other.
    """

    def __init__(self, names: Iterable[str], kind: str = "name", strings: Collection[str] | None = None) -> None:
        self.names, self.kind = list(names), kind
        self.strings: Collection[str] | None = strings if strings is not None else getattr(names, "strings", None)

    @cached_property
    def _ids(self) -> dict[str, int]:
        ids = {name: i for i, name in enumerate(self.names)}
        if len(ids) < len(self.names):
            twice = next(name for i, name in enumerate(self.names) if ids[name] != i)
            raise InputError(f"the {self.kind} name {twice!r} belongs to two ids")
        return ids

    def index(self, name: str | int) -> int:
        """The id of a name.

        Args:
            name: The name. An IRI also goes by its last part, where only one has that. An integer is only checked.

        Returns:
            The id. For an unknown name, the error suggests the nearest ones.
        """
        if not isinstance(name, str):
            if not 0 <= index(name) < len(self):
                raise InputError(f"{self.kind} id {name} is out of range: ids run from 0 to {len(self) - 1}")
            return index(name)
        quoted = isinstance(name, String) and self.strings is not None and name not in self.strings
        if quoted and (f'"{name}"' in self._ids or is_iri(name)):  # A string never stands for the IRI that it spells.
            return self.ids_of([f'"{name}"'])[0]
        if name in self._ids:
            return self._ids[name]
        if local_name(name) in self._ids and not any(map(is_iri, self.names)):
            return self._ids[local_name(name)]
        matches = [full for full in self.names if full.endswith(name) and local_name(full) == name]
        if len(matches) > 1:
            raise InputError(f"the {self.kind} {name!r} could be <{matches[0]}> or <{matches[1]}>; write it in full")
        if not matches:
            raise unknown(self.kind, name, self.names if is_iri(name) else map(local_name, self.names))
        return self._ids[matches[0]]

    def ids_of(self, names: Iterable[str], absent: int | None = None) -> list[int]:
        """Returns the ids of ``names`` exactly as they are written. An unknown one is ``absent``, or else an error."""
        try:
            return [self._ids[name] if absent is None else self._ids.get(name, absent) for name in names]
        except KeyError as error:
            raise InputError(f"unknown {self.kind} {error.args[0]!r}") from None

    def term(self, id_: int) -> str:
        """Returns the name of ``id_`` for a query, in which an RDF graph's strings are printed as strings."""
        name = self[id_]
        if self.strings is None or name in self.strings:
            return name if self.strings is None else String(name)
        return String(name[1:-1]) if name[0] == name[-1] == '"' else name

    @cached_property
    def labels(self) -> dict[str, str]:
        """Each name as it is shown: an IRI by its last part, unless another name would then look the same."""
        return short_names(self.names)

    def __getitem__(self, id_: int) -> str:
        return self.names[id_]

    def __contains__(self, name: object) -> bool:
        return name in self._ids

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.names == other.names

    def __repr__(self) -> str:
        return f"Vocabulary({len(self)} {self.kind} names)"
