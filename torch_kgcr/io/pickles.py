"""Pickles of plain containers, read without running anything."""

import pickle
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from torch_kgcr.errors import InputError
from torch_kgcr.io.files import File, created, opened

_ALLOWED = {("collections", "defaultdict"): defaultdict, ("builtins", "set"): set, ("__builtin__", "set"): set}


class _Restricted(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], path: File) -> None:
        super().__init__(stream)
        self.path = path

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise InputError(f"{self.path} is refused: it names {module}.{name}, and only sets and dicts are read")
        return _ALLOWED[module, name]


def load_dict(path: File) -> dict[Any, Any]:
    """The dictionary in a pickle. One that names any global but ``defaultdict`` and ``set`` is refused."""
    with opened(path) as stream:
        try:
            value = _Restricted(stream, path).load()
        except InputError:
            raise
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise InputError(f"{path} is truncated or not a pickle ({error})") from error
    if not isinstance(value, dict):
        raise InputError(f"{path} holds a {type(value).__name__}, not a dictionary")
    return value


def dump(value: object, path: Path) -> None:
    """Writes a pickle that Python 3.4 and later can read, gzipped if the name ends in ``.gz``."""
    with created(path) as stream:
        pickler = pickle.Pickler(stream, protocol=4)
        pickler.fast = True  # Without a memo, what has been written can be freed.
        pickler.dump(value)


class LazySets:
    """Pickles as a ``defaultdict(set)`` of items that are made as they are written."""

    def __init__(self, items: Iterator[tuple[Any, set[int]]]) -> None:
        self.items = items

    def __reduce__(self) -> tuple[Any, ...]:
        return defaultdict, (set,), None, None, self.items
