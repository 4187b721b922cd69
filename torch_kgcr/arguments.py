"""Checking the type of a setting, so that a wrong one is named and does not fail deep inside a run."""

import math
from collections.abc import Iterable
from numbers import Real
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from torch_kgcr.errors import InputError

_WORDS = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}


def checked(name: str, value: Any, kind: Any) -> Any:
    """A setting's value as its annotation has it. A value of another type is refused.

    Args:
        name: The setting's name.
        value: Its value. A whole float may stand for an ``int``, and infinity for no limit, which is ``None``.
        kind: ``bool``, ``int``, ``float``, ``str`` or a ``tuple[kind, ...]``; or one of those or ``None``.

    Returns:
        The value.
    """
    if isinstance(kind, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
        if value is None or (kind is int and isinstance(value, float) and value == math.inf):
            return None
    if get_origin(kind) is tuple:
        items = [value] if isinstance(value, str) or not isinstance(value, Iterable) else value
        return tuple(checked(f"each of {name}", item, get_args(kind)[0]) for item in items)
    is_number = isinstance(value, Real) and not math.isnan(value)
    if kind is bool and (value is None or (is_number and value in (0, 1))):
        return bool(value)
    if kind is int and is_number and float(value).is_integer():
        return int(value)
    if (kind is float and is_number) or (kind is str and isinstance(value, str)):
        return value
    given = f"the text {value!r}" if isinstance(value, str) else repr(value)
    raise InputError(f"{name} must be {_WORDS[kind]}, got {given}")
