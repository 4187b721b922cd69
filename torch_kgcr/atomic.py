"""Writing a file or a folder whole or not at all, and one writer at a time."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from torch_kgcr.errors import InputError

_NO_FLOCK = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)
_MARKER_WAIT = 600  # Seconds. Another machine's marker may be stale, so the wait for it must end.
_TAKEOVER_WAIT = 0.5  # Seconds. Taking over a dead process's marker needs a second attempt.


@contextmanager
def reserved(path: str | Path, wait: bool = True) -> Iterator[None]:
    """Keeps every other writer from ``path`` during a block. Blocks may nest, and a killed process lets go.

    Args:
        path: The file or folder. The lock is a hidden file beside it.
        wait: Whether to wait for another writer. Otherwise that is an error.
    """
    path = Path(path).resolve()
    lock = _flock(path, wait)
    if lock is None:
        with _marked(path, wait):
            yield
        return
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):
                os.unlink(lock.lock_file)
        lock.release()


def _flock(path: Path, wait: bool) -> Any:
    """The system's lock for a path, acquired. ``None`` where the file system has no locks, as on some clusters."""
    from filelock import FileLock, Timeout

    lock = FileLock(path.with_name(f".{path.name}.lock"), is_singleton=True)
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise InputError(f"another command is writing {path}; wait for it, or choose another --out") from None
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        Path(lock.lock_file).unlink(missing_ok=True)
        return None
    return lock


@contextmanager
def _marked(path: Path, wait: bool) -> Iterator[None]:
    """A lock that is only a marker file. One that a dead process of this machine left is taken over."""
    from filelock import SoftFileLock, Timeout

    lock = SoftFileLock(path.with_name(f".{path.name}.writer"), is_singleton=True)
    try:
        lock.acquire(timeout=_MARKER_WAIT if wait else _TAKEOVER_WAIT)
    except Timeout:
        raise InputError(
            f"another command is writing {path}; wait for it or, if it was killed, delete {lock.lock_file}"
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """Yields a scratch path to write a file or folder to, and moves it to ``path`` if the block succeeds.

    The scratch path is in a hidden folder beside ``path``. What a killed process leaves there goes with the next write.
    """
    path = Path(path).resolve()
    scratch = path.with_name(f".{path.name}.partial")
    with reserved(path):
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
