"""Names and their ids."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from operator import index
from unicodedata import normalize

from torch_kgcr.errors import InputError, unknown
from torch_kgcr.query.sparql.terms import String, is_iri, local_name, short_names


class Vocabulary:
    """Distinct names in the order of their ids. ``vocabulary[3]`` is a name and ``vocabulary.index(name)`` an id.

    Args:
        names: The names.
        kind: What they name, for error messages.
        strings: In an RDF graph, the names that are plain strings and not IRIs. ``None`` in any other.

    Attributes:
        display: The display name of each name that has one.
        types: The types of each name that has any.
    """

    def __init__(self, names: Iterable[str], kind: str = "name", strings: Collection[str] | None = None) -> None:
        self.names, self.kind = list(names), kind
        self.strings: Collection[str] | None = strings if strings is not None else getattr(names, "strings", None)
        self.display: Mapping[str, str] = getattr(names, "display", {})
        self.types: Mapping[str, Sequence[str]] = getattr(names, "types", {})

    def described(
        self, display: Mapping[str, str] | None = None, types: Mapping[str, Sequence[str]] | None = None
    ) -> "Vocabulary":
        """Returns a copy with these ``display`` names and ``types`` too. They replace any that a name had."""
        twin = copy(self)
        twin.display, twin.types = {**self.display, **(display or {})}, {**self.types, **(types or {})}
        for cached in ("labels", "_aliases"):
            vars(twin).pop(cached, None)
        return twin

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
            name: The name or, failing that, a label, a display name or the last part of an IRI, where only one has it.
                An integer is only checked.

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
        if len(matches := self.matches(name)) != 1:
            raise self.failure(name)
        return self._ids[matches[0]]

    def matches(self, text: str) -> list[str]:
        """Returns the names that a ``text`` could stand for. An underscore may stand for a display name's space."""
        if text in self._ids:
            return [text]
        if local_name(text) in self._ids and not any(map(is_iri, self.names)):
            return [local_name(text)]
        text = normalize("NFC", text)  # An accent may be a letter's own, or a combining mark.
        if text in self._ids:
            return [text]
        return self._aliases.get(text) or self._aliases.get(text.replace("_", " "), [])

    def failure(self, text: str) -> InputError:
        """Returns the error for a ``text`` that stands for no name, or for several."""
        if matches := self.matches(text):
            way = "its id" if self.display.get(matches[0]) else "it in full"
            return InputError(f"the {self.kind} {text!r} could be <{matches[0]}> or <{matches[1]}>; write {way}")
        known = self.names if is_iri(text) else map(local_name, self.names)
        return unknown(self.kind, text, dict.fromkeys([*known, *(self.labels.values() if self.display else ())]))

    @cached_property
    def _aliases(self) -> dict[str, list[str]]:
        """The last parts of IRIs and, where none is the same, display names and labels, all with composed accents."""
        short: dict[str, list[str]] = {}
        shown: dict[str, list[str]] = {}
        for name in self.names:
            if (end := normalize("NFC", local_name(name))) != name:
                short.setdefault(end, []).append(name)
            texts = (self.display[name], self.labels[name]) if name in self.display else ()
            for text in {normalize("NFC", text) for text in texts}:
                shown.setdefault(text, []).append(name)
        return shown | short

    def ids_of(self, names: Iterable[str], absent: int | None = None) -> list[int]:
        """Returns the ids of ``names`` exactly as they are written. An unknown one is ``absent``, or else an error."""
        try:
            return [self._ids[name] if absent is None else self._ids.get(name, absent) for name in names]
        except KeyError as error:
            raise InputError(f"unknown {self.kind} {error.args[0]!r}") from None

    def literal_ids(self) -> list[int]:
        """Returns the ids of an RDF graph's literals. Any other graph has none."""
        if self.strings is None:
            return []
        return [i for i, name in enumerate(self.names) if name.startswith('"') or name in self.strings]

    def term(self, id_: int) -> str:
        """Returns the name of ``id_`` for a query, in which an RDF graph's strings are printed as strings."""
        name = self[id_]
        if self.strings is None or name in self.strings:
            return name if self.strings is None else String(name)
        return String(name[1:-1]) if name[0] == name[-1] == '"' else name

    @cached_property
    def labels(self) -> dict[str, str]:
        """Each name as it is shown: by its display name, and an IRI by its last part. No two look the same."""
        short = short_names(self.names)
        if not self.display:
            return short
        count = Counter(text for name, end in short.items() for text in {end, self.display.get(name, end)})
        shown = ((name, end, self.display.get(name, end)) for name, end in short.items())
        return {name: text if count[text] == 1 or text == end else f"{text} ({end})" for name, end, text in shown}

    def label(self, id_: int) -> str:
        """Returns how ``id_`` is shown."""
        return self.labels[self.names[id_]]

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
