"""What the values of a column show about it, whatever its header says."""

from functools import cached_property

import numpy as np
import pandas as pd

from torch_kgcr.io.layout import NESTED

NUMBER = r"[-+]?[\d.][\d.,:/ eETZ+%-]*"  # Or a date.
TRUE = r"\+|\+?1(\.0*)?|t(rue)?|y(es)?|pos(itive)?|correct|valid|right|accepted"
FALSE = r"-|0(\.0*)?|-1(\.0*)?|f(alse)?|n(ot?)?|neg(ative|ated)?|incorrect|invalid|wrong|rejected"
FEW = 10  # The most values of a column that has few.
_VERY_FEW = 3  # So many need not repeat: true, false and unknown.
_MOST_ROWS = 0.9  # What holds for this share of the rows holds for the column. The rest may be typing errors.
_SAMPLE = 100  # These values are tried first, which settles most columns.


class Profile:
    """One column of cells. Values are compared without spaces around them, and in lower case."""

    def __init__(self, column: pd.Series) -> None:
        self.column = column

    @cached_property
    def counts(self) -> pd.Series:
        """The rows of each value, the commonest first. A blank is the value ``""``."""
        categories, codes = self.column.cat.categories, self.column.cat.codes.to_numpy()
        merged, values = pd.factorize(categories.str.strip().str.lower())
        counts = pd.Series(np.bincount(merged[codes], minlength=len(values)), values)
        return counts[counts > 0].sort_values(ascending=False, kind="stable")

    @cached_property
    def values(self) -> pd.Index:
        """The distinct values, less blanks and the lists or objects of JSON."""
        return self.counts.index[~self.counts.index.isin(["", NESTED])]

    @cached_property
    def filled_rows(self) -> int:
        """The rows that have a value."""
        return int(self.counts[~self.counts.index.isin(["", NESTED])].sum())

    @property
    def is_full(self) -> bool:
        """Whether every row has a value."""
        return self.filled_rows == len(self.column)

    @property
    def repeats(self) -> bool:
        """Whether some value is in several rows."""
        return len(self.values) < self.filled_rows

    def matches(self, pattern: str) -> bool:
        """Whether there are values, and all match a regular expression."""
        return len(self.values) > 0 and all(
            values.str.fullmatch(pattern).all() for values in (self.values[:_SAMPLE], self.values)
        )

    @cached_property
    def numbers(self) -> pd.Index:
        """The values that are numbers or dates."""
        return self.values[self.values.str.fullmatch(NUMBER)]

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the values are numbers or dates, but for a stray one in ten, such as ``n/a``."""
        if len(self.values) == 0 or not self.values[:_SAMPLE].str.fullmatch(NUMBER).any():
            return False
        stray_rows = self.counts[self.values[~self.values.str.fullmatch(NUMBER)]].sum()
        return min(len(self.numbers) / len(self.values), 1 - stray_rows / self.filled_rows) >= _MOST_ROWS

    @property
    def is_text(self) -> bool:
        """Whether there are values, which are neither numbers nor true and false."""
        return len(self.values) > 0 and not self.is_numeric and not self.matches(f"{TRUE}|{FALSE}")

    @property
    def is_measurement(self) -> bool:
        """Whether the values are numbers that cannot be ids: fractions, or dates."""
        return self.is_numeric and not self.numbers.str.fullmatch(r"\d+(\.0)?").all()

    @property
    def is_row_number(self) -> bool:
        """Whether the values count the rows. The first cell may be a header."""
        sample = self.column.iloc[1:_SAMPLE].str.strip().tolist()
        return len(sample) > 1 and any(sample == [str(i + k) for i in range(len(sample))] for k in (0, 1, 2))

    @property
    def could_hold_names(self) -> bool:
        """Whether the column could be the head, the relation or the tail of every row."""
        return self.is_full and not self.is_measurement

    @property
    def has_few_values(self) -> bool:
        """Whether the column sorts the rows into a few groups, as a verdict, a status or a split does.

        Numbers do so if they are one-digit codes, or if they set zeros or blanks against at most two other values.
        """
        groups = len(self.values) + (not self.is_full)
        if groups < 2:
            return False
        if self.is_numeric:
            if groups > FEW:
                return False
            has_nothing = not self.is_full or self.values.str.fullmatch(r"0(\.0*)?").any()
            are_codes = self.matches(r"[-+]?\d(\.0*)?") and (groups < len(self.column) or "-1" in self.values)
            return are_codes or (has_nothing and groups <= _VERY_FEW)
        if groups <= FEW:
            return groups <= _VERY_FEW or groups < len(self.column)
        return self.repeats and self.counts[self.values[:FEW]].sum() > _MOST_ROWS * self.filled_rows


class Table(dict[int, Profile]):
    """Some cells, with the header of each column and, by position, its profile."""

    def __init__(self, cells: pd.DataFrame) -> None:
        super().__init__({i: Profile(column) for i, column in cells.items()})
        self.cells = cells
        self.names: list[str] = cells.attrs["names"]
