"""The columns of a table beside head, relation and tail, and whether they could change what its rows mean."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations

from torch_kgcr.errors import InputError
from torch_kgcr.graph.knowledge_graph import SPELLINGS, SPLITS
from torch_kgcr.io.choices import Choice, question, rows, titles, with_first_rows
from torch_kgcr.io.layout import (
    RELATIONS,
    ROLES,
    TIMES,
    TYPE_NAMES,
    Format,
    column,
    companion,
    contrast,
    given_column,
    tokens,
    word,
)
from torch_kgcr.io.profiles import FALSE, FEW, TRUE, Table
from torch_kgcr.io.published import layout_of

Pair = tuple[int, int]


class Extras:
    """The other columns of a table, under one reading of its links.

    Attributes:
        columns: Those that are not empty, and that no option has settled.
    """

    def __init__(self, table: Table, roles: Mapping[str, int], options: Format) -> None:
        self.table = table
        self.roles = roles
        self.options = options
        settled = {given_column(table.cells, name) for name in (*(options.where or ()), *options.ignore)}
        settled |= {*roles.values(), *table.cells.attrs.get("settled", ())}
        self.columns = [i for i in table if i not in settled and (table[i].counts.index != "").any()]

    @property
    def link(self) -> list[int]:
        """The columns of the head, any relation and the tail."""
        return [self.roles[role] for role in ROLES if role in self.roles]

    @cached_property
    def spellings(self) -> Mapping[str, str]:
        """The split that each value of a split column stands for."""
        if self.options.splits is None:
            return SPELLINGS
        return dict(zip((str(value).lower() for value in self.options.splits), SPLITS, strict=True))

    @cached_property
    def splits(self) -> list[int]:
        """The columns that give each row's split: by their values, or under the header ``split``."""

        def gives_split(i: int) -> bool:
            found = [self.spellings.get(value) for value in self.table[i].values[:FEW]]
            if self.table.names[i].casefold() == "split":
                return any(found)
            return self.table[i].is_full and all(found) and "train" in found

        return list(filter(gives_split, self.columns))

    @cached_property
    def descriptions(self) -> dict[str, int]:
        """The columns of display names as ``head_name`` and so on, and of types as ``head_is`` and ``tail_is``."""
        names, roles = self.table.names, self.roles
        found = {f"{role}_name": companion(names, roles[role], "name") for role in ROLES if role in roles}
        found |= {f"{end}_is": companion(names, roles[end], "|".join(TYPE_NAMES)) for end in ROLES[::2]}
        return {key: i for key, i in found.items() if i is not None and i in self.columns}

    @cached_property
    def twins(self) -> list[Pair]:
        """Pairs of text columns that may describe the head and the tail, such as ``x_db`` and ``y_db``."""
        names = self.table.names
        shown = {i for key, i in self.descriptions.items() if key.endswith("name")}
        texts = [
            i for i in self.columns if i not in shown and self.table[i].is_text and word(names[i]) not in RELATIONS
        ]
        found = []
        for pair in combinations(texts, 2):
            if self._could_describe_both_ends(pair):
                found.append(pair[::-1] if self._follow_the_ends(pair[::-1]) else pair)
        return found

    @cached_property
    def _end_words(self) -> tuple[set[str], set[str]]:
        """The words that only the head's header has, and those that only the tail's has."""
        head, tail = (set(tokens(self.table.names[self.roles[end]])) for end in ROLES[::2])
        return head - tail, tail - head

    def _could_describe_both_ends(self, pair: Pair) -> bool:
        first, second = (self.table.names[i] for i in pair)
        are_of_one_end = set(tokens(first)) & set(tokens(second)) & set.union(*self._end_words)
        are_of_rdfs = (first.casefold(), second.casefold()) == ("domain", "range")
        return are_of_rdfs or (contrast(first, second) is not None and not are_of_one_end)

    def _follow_the_ends(self, pair: Pair) -> bool:
        """Whether the headers of two columns differ as those of the head and the tail do."""
        words = contrast(*(self.table.names[i] for i in pair))
        return words is not None and words[0] in self._end_words[0] and words[1] in self._end_words[1]

    @cached_property
    def type_pairs(self) -> list[Pair]:
        """The columns that could be the types of head and tail, the likeliest first. Ids may restart in each type."""
        declared = [self.descriptions[key] for key in ("head_is", "tail_is") if key in self.descriptions]
        pairs = [(declared[0], declared[1])] if len(declared) == 2 else []
        few = [pair for pair in self.twins if all(len(self.table[i].values) <= FEW for i in pair)]
        return list(dict.fromkeys([*pairs, *few]))

    @cached_property
    def unexplained(self) -> list[int]:
        """The columns that neither the header nor a published layout accounts for."""
        names, layout = self.table.names, layout_of(self.table)
        explained = {*self.splits, *self.descriptions.values()}
        explained |= {i for pair in self.twins if self._follow_the_ends(pair) for i in pair}
        explained |= {column(self.table.cells, name) for name in self.options.entity_types or ()}
        return [i for i in self.columns if i not in explained and not (layout and layout.explains(names[i]))]

    @cached_property
    def marks(self) -> list[int]:
        """The columns that could mark rows as false or as held out. A ``source`` that is no end is provenance."""

        def is_mark(i: int) -> bool:
            profile, role = self.table[i], word(self.table.names[i])
            if role in TIMES or (profile.is_text and role in ("source", *RELATIONS)):
                return False
            # Under a header, one truth value in all rows may deny them all. A 1 is the usual weight.
            may_deny_all = (
                self.table.cells.attrs["named"] and len(profile.values) == 1 and not profile.matches(r"1(\.0)?")
            )
            return profile.has_few_values or (may_deny_all and profile.matches(f"{TRUE}|{FALSE}"))

        return list(filter(is_mark, self.unexplained))

    def every_row(self, given: Sequence[str] = ()) -> Choice:
        """The choice to read all rows, after the options ``given``."""
        first = tuple(self.table.cells[self.link].iloc[0])
        outcome = f"{rows(len(self.table.cells))}, such as {first!r:.100}" if given else rows(len(self.table.cells))
        return Choice([*given, *self._ignoring(self.marks)], outcome)

    def choices(self, given: Sequence[str] = ()) -> list[Choice]:
        """Each way to heed one of the ``marks``, with all the options that it takes after those ``given``."""
        names, size = self.table.names, len(self.table.cells)
        found = []
        for i in self.marks:
            counts = self.table[i].counts.head(FEW)
            others = self._ignoring([other for other in self.marks if other != i])
            for value, count in counts.items() if len(counts) > 1 else ():
                found.append(Choice([*given, "--where", f"{titles(names, [i])}={value}", *others], rows(count)))
            could_be_a_split = len(counts) == len(SPLITS) and self.table[i].is_full and self.table[i].repeats
            if could_be_a_split and not (self.splits or self.options.splits or self.options.temporal):
                counts = counts.sort_index() if self.table[i].is_numeric else counts
                outcome = "{:,} rows to train on, {:,} to validate and {:,} to test".format(*counts)
                found.append(Choice([*given, "--splits", ",".join(counts.index), *others], outcome))
        for pair in self.type_pairs:
            if set(pair) & set(self.marks) and not self.options.entity_types:
                others = self._ignoring([other for other in self.marks if other not in pair])
                outcome = f"{rows(size)}, with ids that start again in each type"
                found.append(Choice([*given, "--entity-types", titles(names, pair), *others], outcome))
        return found

    def _ignoring(self, columns: Sequence[int]) -> list[str]:
        return ["--ignore", titles(self.table.names, columns)] if columns else []

    def question(self) -> InputError:
        """The error for a table that has ``marks``."""
        listed = " and ".join(repr(self.table.names[i]) for i in self.marks)
        subject = f"the column {listed} has" if len(self.marks) == 1 else f"the columns {listed} have"
        problem = f"{subject} few values, which may mark rows as false or as held out"
        otherwise = "Repeat --where to keep several values. If other columns hold the links, name them with --columns."
        return question(
            with_first_rows(self.table.cells, self.link, problem), [*self.choices(), self.every_row()], otherwise
        )
