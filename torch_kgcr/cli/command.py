"""What turns a function into a subcommand."""

import functools
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from torch_kgcr.cli import options
from torch_kgcr.errors import InputError

_READING: tuple[str, ...] = ("split_seed", "temporal", "columns", "header", "delimiter", "encoding", "sheet", "spaces")
_READING += ("where", "ignore", "entity_types", "splits", "names", "relation_names", "type_relation")
_READING += ("quotes", "missing_values", "name_columns", "type_columns", "relation_name_columns")


class _BadInput(click.ClickException):
    exit_code = 2


class StrictCommand(click.Command):
    """Refuses two things that click lets through: a second value, which would replace the first, and inf or nan."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # The shell is completing a line that is not finished.
            return super().parse_args(ctx, args)
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        rest = super().parse_args(ctx, args)
        for option, count in Counter(given).items():
            name = "/".join([*option.opts, *option.secondary_opts])
            if count > 1 and _keeps_last_value(option):
                raise _BadInput(f"{name} is given {count} times, and takes one value; give it once")
            if not _is_finite(ctx.params.get(option.name or "")):
                raise _BadInput(f"{name} takes finite numbers only, and not inf or nan")
        return rest


def _keeps_last_value(option: click.Parameter) -> bool:
    is_switch = isinstance(option, click.Option) and option.is_flag and not option.secondary_opts
    return not (option.multiple or is_switch)


def _is_finite(value: object) -> bool:
    numbers = value.values() if isinstance(value, dict) else [value]
    return all(math.isfinite(number) for number in numbers if isinstance(number, float))


@contextmanager
def without_tracebacks() -> Iterator[None]:
    """Turns bad input and Ctrl-C into a message and an exit code."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (InputError, OSError) as error:
        raise _BadInput(str(error)) from None
    except KeyboardInterrupt:
        click.echo("Interrupted.", err=True)
        raise SystemExit(130) from None


def command(*decorators: options.Decorator, graph: str | None = None) -> Callable[[Callable[..., None]], click.Command]:
    """A subcommand with a GRAPH argument, its own options and the common ones.

    Its function takes a ``Job``, and the options that have a value.

    Args:
        decorators: Its own arguments and options.
        graph: The default of GRAPH, if it has one.
    """

    def decorate(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def start(graph: str, device: str, memory: str, as_json: bool, **arguments: Any) -> None:
            # Large blocks come and go all the time, and faulting them in by small pages can cost as much as a matmul.
            os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
            from torch_kgcr.cli.job import started

            reading = {name: arguments.pop(name) for name in _READING} | {"types": arguments.pop("entity_kinds")}
            with without_tracebacks(), started(graph, reading, device, memory, as_json) as job:
                for path in (reading[name] for name in ("names", "types", "relation_names")):
                    if path and arguments.get("out") and path.resolve() == arguments["out"].resolve():
                        raise InputError(f"{path} is an input, so it is not replaced; choose another --out")
                function(job, **{name: value for name, value in arguments.items() if value is not None})

        argument = click.argument("graph") if graph is None else click.argument("graph", default=graph)
        with_options = options.together(argument, *decorators, options.running, options.reading)
        return click.command(cls=StrictCommand)(with_options(start))

    return decorate
