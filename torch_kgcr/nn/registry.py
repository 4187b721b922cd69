"""Predictors and solvers by name: how the command line, a recipe and a saved file refer to a class."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from torch.nn import Module, ParameterDict

from torch_kgcr.errors import InputError, unknown

M = TypeVar("M", bound=type[Module])
CLASSES: dict[str, type[Module]] = {}
_FROM_THE_GRAPH = ("num_nodes", "num_relations", "train", "observed", "model")


def register(name: str) -> Callable[[M], M]:
    """A class decorator that gives a predictor or a solver a name, so that it can be trained, saved and loaded.

    The constructor is given those of ``num_nodes``, ``num_relations``, ``train`` (a predictor's training links),
    ``observed`` (a solver's links) and ``model`` (a solver's predictor) that it names. Its other arguments are its
    *settings*. Keep each in an attribute of the same name: numbers, text, and lists and dictionaries of them.

    Args:
        name: A name in lower case that no other class has.

    Returns:
        The decorator.
    """

    def decorate(kind: M) -> M:
        if CLASSES.get(name, kind).__qualname__ != kind.__qualname__:  # A notebook may define a class twice.
            raise InputError(f"the name {name!r} belongs to {CLASSES[name].__name__} already")
        CLASSES[name] = kind
        return kind

    return decorate


def registered(solvers: bool) -> dict[str, Any]:
    """The classes of solvers, or else of predictors, by name."""
    return {name: kind for name, kind in CLASSES.items() if hasattr(kind, "score_batch") == solvers}


def solver_named(name: str) -> Any:
    """The class of a solver."""
    if name not in (classes := registered(True)):
        raise unknown("solver", name, classes)
    return classes[name]


def learns_from_queries(name: str) -> bool:
    """Whether a name is that of a solver which is trained on queries."""
    return getattr(CLASSES.get(name), "learns", False)


def architecture_named(name: str) -> Any:
    """The class of whatever can be trained: a predictor, or a solver that learns from queries."""
    if name not in (names := [*registered(False), *filter(learns_from_queries, registered(True))]):
        raise unknown("architecture", name, names)
    return CLASSES[name]


def name_of(module: object) -> str | None:
    """The name of a module's own class, if it has one."""
    return next((name for name, kind in CLASSES.items() if kind is type(module)), None)


def build(kind: Any, offered: Mapping[str, Any], /, **settings: Any) -> Any:
    """An instance with these settings, and with whichever of ``offered`` its constructor names."""
    names = inspect.signature(kind).parameters
    for name in settings.keys() - names.keys():
        raise unknown(f"setting of {kind.__name__}", name, [name for name in names if name not in _FROM_THE_GRAPH])
    return kind(**{name: value for name, value in offered.items() if name in names} | settings)


def settings_of(module: object) -> dict[str, Any]:
    """The settings that :func:`build` needs to make the same module again, less what its ``state_dict`` holds."""
    settings, state = {}, module.state_dict() if isinstance(module, Module) else {}
    for name, parameter in inspect.signature(type(module)).parameters.items():
        if name in _FROM_THE_GRAPH or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if not hasattr(module, name):
            raise InputError(f"{type(module).__name__} must keep its argument {name} in an attribute of that name")
        value = getattr(module, name)
        is_state = name in state or any(key.startswith(f"{name}.") for key in state)
        if not (is_state or isinstance(value, ParameterDict)):
            settings[name] = value
    return settings


def saved_settings(module: object) -> dict[str, Any]:
    """:func:`settings_of` as JSON holds them. A setting that it cannot hold must have its default."""
    saved, parameters = {}, inspect.signature(type(module)).parameters
    for name, value in settings_of(module).items():
        try:
            saved[name] = _plain(value)
        except TypeError:
            if value is not parameters[name].default:
                raise InputError(
                    f"cannot save the setting {name}={value!r} of {type(module).__name__}: "
                    "a setting is a number, text, or a list or a dictionary of them"
                ) from None
    return saved


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _plain(item) for key, item in value.items()}
    if not isinstance(value := value.item() if isinstance(value, np.generic) else value, int | float | str | None):
        raise TypeError(value)
    return value
