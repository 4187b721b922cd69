"""The error that bad input raises, and its recurring messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message names the thing, the place and the way out."""


class PartialModelWarning(UserWarning):
    """A model is in use whose training was cut short."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among ``known``, with the nearest ones or, if they are few, all."""
    names = list(known)
    folded = {candidate.casefold(): candidate for candidate in names}
    close = [folded[match] for match in get_close_matches(str(name).casefold(), folded, cutoff=0.7)]
    message = f"unknown {kind} {name!r}"
    if close:
        message += f"; did you mean {' or '.join(map(repr, close))}?"
    elif 0 < len(names) <= 25:
        message += f"; choose from {', '.join(names)}"
    return InputError(message)


def require_positive(**values: float | None) -> None:
    """Refuses any keyword whose value is zero or less."""
    for name, value in values.items():
        if isinstance(value, str):
            raise InputError(f"{name} must be a number, got the text {value!r}")
        if value is not None and not value > 0:
            raise InputError(f"{name} must be positive, got {value}")


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or names the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f'this needs {module}: install the "{extra}" extra, pip install ".[{extra}]"') from error
