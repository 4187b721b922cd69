"""The ``kgcr`` command. Each subcommand imports torch only when it runs."""

import click

from torch_kgcr import __version__
from torch_kgcr.cli import ask, audit, compare, evaluate, explain, generate, info, run, train


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def main() -> None:
    """Composite reasoning on knowledge graphs. To see it all at once: kgcr run

    GRAPH is umls or kinships, a file of triples (TSV, CSV, JSON Lines, Parquet, Excel or RDF), a folder of train,
    valid and test files, or a BetaE or OpenKE folder.
    """


for command in (
    run.run,
    info.info,
    train.train,
    ask.ask,
    audit.audit,
    generate.generate,
    evaluate.evaluate,
    compare.compare,
    explain.explain,
):
    main.add_command(command)
