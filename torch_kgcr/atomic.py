"""Writing a file or a folder whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """Yields a scratch path to write a file or folder to, and moves it to ``path`` if the block succeeds.

    The scratch path is in a hidden folder beside ``path``. What a killed process leaves there goes with the next write.
    """
    path = Path(path).resolve()
    scratch = path.with_name(f".{path.name}.partial")
    _clear(scratch, path)
    scratch.mkdir(parents=True)
    new = scratch / "new"
    try:
        yield new
        for file in new.iterdir() if new.is_dir() else [new]:
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
        if new.is_dir() and path.is_dir():
            path.rename(scratch / "old")
        new.replace(path)
    finally:
        _clear(scratch, path)


def _clear(scratch: Path, path: Path) -> None:
    if (scratch / "old").exists() and not path.exists():  # Stopped between the two moves of a folder.
        (scratch / "old").rename(path)
    shutil.rmtree(scratch, ignore_errors=True)
