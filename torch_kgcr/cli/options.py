"""Options that several commands have."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
PATH = click.Path(path_type=Path)
POSITIVE = click.IntRange(min=1)
SEED = click.IntRange(0, 2**32 - 1)


def together(*decorators: Decorator) -> Decorator:
    """Several options as one decorator, in the order given."""

    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def refuse_beside(option: str, names: Iterable[str]) -> None:
    """Refuses those of the options ``names`` that the user gave, since they do nothing beside ``option``."""
    for name in sorted(names):
        if click.get_current_context().get_parameter_source(name) is not click.core.ParameterSource.DEFAULT:
            raise click.UsageError(f"--{name.replace('_', '-')} does not go with {option}")


def comma_list(_: click.Context, __: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",") if part.strip()]


def _delimiter(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    return None if text is None else {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)


def _conditions(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[str]]:
    if not all("=" in text for text in texts):
        raise click.BadParameter("write it as COLUMN=VALUE, such as label=1")
    conditions: dict[str, list[str]] = {}
    for name, value in (text.split("=", 1) for text in texts):
        conditions.setdefault(name, []).append(value)
    return conditions


def _fields(_: click.Context, __: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",")]


def _if_given(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...] | None:
    return texts or None


def _lists(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [part for text in texts for part in text.split(",")]


reading = together(
    click.option(
        "--split-seed", type=SEED, default=0, metavar="N", help="The random seed for splitting a single file."
    ),
    click.option("--temporal", is_flag=True, help="Split all links by their time column."),
    click.option(
        "--columns", callback=comma_list, metavar="H,R,T[,TIME]", help="The columns, by name or by number from 1."
    ),
    click.option("--header", type=click.IntRange(min=0), metavar="LINE", help="The header's line, or 0 for none."),
    click.option("--delimiter", callback=_delimiter, metavar="CHAR", help="A character, 'tab' or 'space'."),
    click.option("--encoding", metavar="NAME", help="The encoding of text files, such as cp1252. By default UTF-8."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    click.option("--spaces", type=click.Choice(["keep", "strip"]), help="What to do with spaces around names."),
    click.option(
        "--quotes", type=click.Choice(["keep", "strip"]), help="Whether quotes are letters of names, or CSV's."
    ),
    click.option(
        "--missing-values",
        multiple=True,
        callback=_if_given,
        metavar="TEXT",
        help="Leave out rows with this text for a name.",
    ),
    click.option(
        "--where",
        multiple=True,
        callback=_conditions,
        metavar="COLUMN=VALUE",
        help="Read only these rows. Repeat it for several values.",
    ),
    click.option(
        "--ignore", multiple=True, callback=_lists, metavar="COLUMNS", help="These do not change a row's meaning."
    ),
    click.option(
        "--entity-types", callback=comma_list, metavar="H,T", help="The type columns, if ids restart in each type."
    ),
    click.option(
        "--splits",
        callback=comma_list,
        metavar="TRAIN,VALID,TEST",
        help="The values of a split column, or a folder's files.",
    ),
    click.option("--names", type=PATH, metavar="FILE", help="A table of entity ids, their names and optionally types."),
    click.option(
        "--types-file", "entity_kinds", type=PATH, metavar="FILE", help="A table of entity ids and their types."
    ),
    click.option("--relation-names", type=PATH, metavar="FILE", help="A table of relation ids and their names."),
    click.option("--name-columns", callback=_fields, metavar="ID,NAME[,TYPE]", help="The columns of --names."),
    click.option("--type-columns", callback=_fields, metavar="ID,TYPE", help="The columns of --types-file."),
    click.option(
        "--relation-name-columns", callback=_fields, metavar="ID,NAME", help="The columns of --relation-names."
    ),
    click.option("--type-relation", metavar="NAME", help="A relation whose links give types, as rdf:type does."),
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
running = together(
    click.option(
        "--device",
        default="cpu",
        show_default=True,
        metavar="NAME",
        help="cpu, cuda, cuda:N, or auto for a GPU if there is one.",
    ),
    click.option(
        "--memory", default="auto", metavar="SIZE", help="The working memory: 1GB, or a quarter of a GPU's free memory."
    ),
    as_json,
)
training = together(
    click.option(
        "--architecture",
        metavar="NAME",
        help="complex, distmult, cp, transe, rotate, cible, nbfnet, ultra, composite, rules, neurallp or rnnlogic. "
        "For train, also the solvers gnn-qe, ultraquery, betae, cone and clmpt. "
        "By default, complex in a fusion with composite weights, rules and counts.",
    ),
    click.option("--fusion/--no-fusion", default=None, help="Whether to fuse the model with other evidence."),
    click.option(
        "--recipe",
        default="default",
        metavar="NAME",
        help="default, quick (a fusion with no embedding), plain, n3, dura, compile-n or compile-d. "
        "The last four may name the graph whose "
        "published weights they take, as in compile-n-kinship. "
        "authors: the published settings of a network or a solver, which has authors-nell too.",
    ),
    click.option(
        "--epochs", type=POSITIVE, metavar="N", help="By default the recipe's, which goes by the graph's size."
    ),
    click.option("--optimizer", metavar="NAME", help="A class of torch.optim. By default the recipe's."),
    click.option("--lr", type=click.FloatRange(0, min_open=True), metavar="RATE", help="By default the recipe's."),
    click.option("--hidden-channels", type=POSITIVE, metavar="N", help="The rank. By default the recipe's."),
)
model = click.option(
    "--model",
    type=PATH,
    metavar="MODEL",
    help="A model from kgcr train, ultra_3g, ultra_4g, ultraquery or their .pth file.",
)
seed = click.option("--seed", type=SEED, default=0, metavar="N", help="The random seed for all but the split.")
types = click.option(
    "--types",
    callback=comma_list,
    metavar="2p,3i,…",
    help="Query types, by name or spelt as in 'a>&b>' or 'xy:ax&xy', or fit for FIT's ten.",
)
table = together(
    click.option("--out", type=PATH, metavar="FILE", help="Write a table: .csv, .tsv, .xlsx or .parquet."),
    click.option("--overwrite", is_flag=True, help="Replace FILE even if someone has changed it."),
)
missing = click.option(
    "--missing",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="SHARE",
    help="The share of its true links that the graph lacks (0.1). Scores rise with it, and keep their order.",
)
report = click.option("--out", type=PATH, metavar="DIR", help="Write an HTML report, tables and plots to this folder.")
_beam = click.option("--beam", type=POSITIVE, metavar="K", help="The entities that each variable keeps.")
solver = together(
    click.option(
        "--solver",
        metavar="NAME",
        help="cqd, cqd-hybrid, qto, fit, calibrated or, for ULTRA, ultraquery. By default the model's best.",
    ),
    _beam,
)
solvers = together(
    click.option(
        "--solvers",
        callback=comma_list,
        metavar="cqd,qto,…",
        help="By default all, but qto up to 2,000 entities only, and fit for query graphs on those.",
    ),
    _beam,
)
queries = together(
    click.option("--queries", type=PATH, help="A BetaE or Query2box folder, or a file of SPARQL queries."),
    types,
    click.option(
        "--split", type=click.Choice(["test", "val", "valid"]), default="test", help="The split that is missing."
    ),
    click.option("--pairs", type=POSITIVE, default=1000, metavar="N", help="With no queries: pairs to sample (1000)."),
)


def sampling(default: str) -> Decorator:
    """The option for how queries are drawn."""
    choices = click.Choice(["balanced", "classic", "plus-h"])
    return click.option(
        "--sampling",
        type=choices,
        default=default,
        show_default=True,
        help="Fill each stratum alike, draw at random, or draw as the +H benchmarks were.",
    )
