"""A command's table, which replaces nothing that a person wrote."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from torch_kgcr.errors import InputError
from torch_kgcr.io.sheets import check_sheet, write_sheet
from torch_kgcr.storage import file_checksum
from torch_kgcr.workflows.common import PathLike, leads, log, writing


@contextmanager
def tabling(
    out: PathLike | None, inputs: Iterable[object], overwrite: bool
) -> Iterator[Callable[[pd.DataFrame, str], None]]:
    """Checks the path of a table before the work. Yields a function that writes the table, with a note on it.

    A file is replaced only if it is as an earlier run left it. A hidden file beside it has that run's checksum.
    """
    if out is None:
        yield lambda table, note: None
        return
    check_sheet(path := Path(out).expanduser(), inputs)
    stamp = path.with_name(f".{path.name}.sha256")

    def check() -> None:
        if (
            path.exists()
            and path.stat().st_size
            and not (overwrite or stamp.is_file() and stamp.read_text() == file_checksum(path))
        ):
            raise InputError(
                f"{path} is another file, or someone has changed it, so it is not replaced; "
                "choose another --out, or pass --overwrite"
            )

    def write(table: pd.DataFrame, note: str) -> None:
        if leads():
            check()
            write_sheet(table, path, note)
            stamp.write_text(file_checksum(path))
            log.info("Wrote %s row%s to %s", f"{len(table):,}", "s" * (len(table) != 1), path)

    with writing(path):
        if leads():
            check()
        yield write


def given_names(given: Iterable[str], ours: Iterable[str]) -> dict[str, str]:
    """A free name, which ends in ``_given``, for each of a user's columns that has the name of one of ours."""
    given, ours = list(given), list(ours)
    taken, names = {*given, *ours}, {}
    for name in (name for name in ours if name in given):
        names[name] = f"{name}_given"
        while names[name] in taken:
            names[name] += "_given"
    return names
