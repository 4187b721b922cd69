"""Finding and opening files, plain or gzipped."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from torch_kgcr.errors import InputError

MAX_UNPACKED = 32 * 2**30
MAX_RATIO = 200  # Graphs pack 3 to 30 times.
_ALWAYS_ALLOWED = 256 * 2**20


def check_size(path: Path, unpacked: int) -> None:
    """Refuses a file that unpacks to more than is plausible for it."""
    limit = min(MAX_UNPACKED, max(_ALWAYS_ALLOWED, MAX_RATIO * path.stat().st_size))
    if unpacked > limit:
        raise InputError(
            f"{path} unpacks to more than {limit // 2**20:,} MB, which is the limit for a file of its size "
            f"({MAX_RATIO} times its own, and {MAX_UNPACKED // 2**30} GB at most)"
        )


class _Unpacked(io.RawIOBase):
    def __init__(self, path: Path, stream: gzip.GzipFile) -> None:
        self.path, self.stream, self.size = path, stream, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self.stream.readinto(memoryview(buffer)[: 2**24])
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{self.path} is truncated or not gzip ({error})") from error
        self.size += count
        check_size(self.path, self.size)
        return count


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """The bytes of a file, unpacked if its name ends in ``.gz``."""
    check_size(path, path.stat().st_size)
    try:
        with gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield io.BufferedReader(_Unpacked(path, stream), 2**18) if isinstance(stream, gzip.GzipFile) else stream
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from error


def read_text(path: Path) -> str:
    """The text of a UTF-8 file."""
    with opened(path) as stream:
        return io.TextIOWrapper(stream, "utf-8-sig").read()


def kind_of(path: Path) -> str:
    """A file's suffix, in lower case and less any ``.gz``."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def locate(folder: Path, *names: str) -> Path | None:
    """The first of these files that a folder has, plain or gzipped."""
    return next((path for name in names for end in ("", ".gz") if (path := folder / (name + end)).is_file()), None)
