"""A command's table, which replaces nothing that a person wrote."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from torch_kgcr.errors import InputError
from torch_kgcr.io.sheets import check_sheet, columns_of, guarded, write_sheet
from torch_kgcr.workflows.common import PathLike, leads, log, writing


@contextmanager
def tabling(
    out: PathLike | None, columns: Iterable[str], inputs: Iterable[object], overwrite: bool
) -> Iterator[Callable[[pd.DataFrame, str], None]]:
    """Checks the path of a table before the work. Yields a function that writes the table, with a note on it.

    An existing file is replaced only if it looks like an earlier run's: it has no other ``columns``, and has the last.
    """
    if out is None:
        yield lambda table, note: None
        return
    check_sheet(path := Path(out).expanduser(), inputs)
    if path.exists() and path.stat().st_size and not overwrite:
        theirs, columns = columns_of(path), list(columns)
        ours = {*columns, *guarded(pd.DataFrame(columns=list(dict.fromkeys(columns))))}
        if theirs is None or columns[-1] not in theirs or not ours.issuperset(theirs):
            raise InputError(
                f"{path} is another table, or someone has added to it, so it is not replaced; "
                "choose another --out, or pass --overwrite"
            )

    def write(table: pd.DataFrame, note: str) -> None:
        if leads():
            write_sheet(table, path, note)
            log.info("Wrote %s row%s to %s", f"{len(table):,}", "s" * (len(table) != 1), path)

    with writing(path):
        yield write
