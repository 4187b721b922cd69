"""Finding and opening files, plain or packed."""

import bz2
import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from torch_kgcr.errors import InputError

File = Path | zipfile.Path
MAX_UNPACKED = 32 * 2**30
MAX_RATIO = 200  # Graphs pack 3 to 30 times.
_ALWAYS_ALLOWED = 256 * 2**20
_PACKERS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}


def check_size(path: File, unpacked: int) -> None:
    """Refuses a file that unpacks to more than is plausible for it."""
    stored = path if isinstance(path, Path) else Path(str(path.root.filename))
    limit = min(MAX_UNPACKED, max(_ALWAYS_ALLOWED, MAX_RATIO * stored.stat().st_size))
    if unpacked > limit:
        raise InputError(
            f"{path} unpacks to more than {limit // 2**20:,} MB, which is the limit for a file of its size "
            f"({MAX_RATIO} times its own, and {MAX_UNPACKED // 2**30} GB at most)"
        )


class _Limited(io.RawIOBase):
    def __init__(self, path: File, stream: Any) -> None:
        self.path, self.stream, self.size = path, stream, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self.stream.readinto(memoryview(buffer)[: 2**24])
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise InputError(f"{self.path} is truncated or not packed as its name says ({error})") from error
        self.size += count
        check_size(self.path, self.size)
        return count


def entries(folder: File) -> list[File]:
    """What a folder holds, less hidden files."""
    return sorted((path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX", "~$"))), key=str)


def unzipped(path: File) -> File:
    """The one file in a zip archive, or else the folder of its files. Any other path is returned as it is."""
    if isinstance(path, Path) and path.suffix.lower() == ".zip" and path.is_file():
        try:
            path = zipfile.Path(path)
        except zipfile.BadZipFile as error:
            raise InputError(f"{path} is truncated or not a zip archive") from error
        if any(member.flag_bits & 1 for member in path.root.infolist()):
            raise InputError(f"{path} has a password; unpack it first")
        while path.is_dir() and len(inside := entries(path)) == 1:
            path = inside[0]
    return path


@contextmanager
def opened(path: File) -> Iterator[IO[bytes]]:
    """The bytes of a file, unpacked if its name ends in ``.gz``, ``.bz2`` or ``.xz``."""
    packer = _PACKERS.get(path.suffix.lower())
    with path.open("rb") as stream:
        yield io.BufferedReader(_Limited(path, packer.open(stream) if packer else stream), 2**18)


def created(path: Path) -> gzip.GzipFile | IO[bytes]:
    """A new file to write, gzipped if its name ends in ``.gz``. The same content gives the same bytes."""
    return gzip.GzipFile(path, "wb", compresslevel=1, mtime=0) if path.suffix == ".gz" else path.open("wb")


@contextmanager
def as_text(path: File, encoding: str | None = None) -> Iterator[IO[str]]:
    """The text of a file, which is UTF-8 unless ``encoding`` says otherwise."""
    try:
        with opened(path) as stream:
            yield io.TextIOWrapper(stream, encoding or "utf-8-sig")
    except UnicodeError as error:
        raise not_text(path, encoding, str(getattr(error, "reason", error))) from error


def not_text(path: File, encoding: str | None, reason: str) -> InputError:
    """The error for a file in another encoding."""
    return InputError(
        f"{path} is not {encoding or 'UTF-8'} text ({reason}); save it as UTF-8 or, for a table, name its encoding: "
        "--encoding utf-16 for Excel's Unicode Text, --encoding cp1252 for its CSV in Western Europe and the Americas"
    )


def read_text(path: File, encoding: str | None = None) -> str:
    """All of :func:`as_text`."""
    with as_text(path, encoding) as stream:
        return stream.read()


def plain_name(path: File) -> Path:
    """A file's name in lower case, less the suffix of its packing."""
    name = Path(path.name.lower())
    return name.with_suffix("") if name.suffix in (*_PACKERS, ".zip") else name


def locate(folder: File, *names: str) -> File | None:
    """The first of these files that a folder has, plain or packed."""
    return next((path for name in names for end in ("", *_PACKERS) if (path := folder / (name + end)).is_file()), None)


def file_path(source: str | os.PathLike[str]) -> File:
    """The file that a path stands for."""
    if not (path := Path(source).expanduser()).is_file() or (path := unzipped(path)).is_dir():  # type: ignore[assignment]
        raise InputError(f"{source}: no such file")
    return path
