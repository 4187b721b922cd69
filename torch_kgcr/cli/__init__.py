"""The ``kgcr`` command. Each subcommand imports torch only when it runs."""

import click

from torch_kgcr import __version__
from torch_kgcr.cli import ask, audit, compare, evaluate, explain, export, generate, info, predict, run, score, train


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def main() -> None:
    """Composite reasoning on knowledge graphs. To find missing links: kgcr predict GRAPH. To see it all: kgcr run

    GRAPH is umls or kinships, a file of triples (TSV, CSV, JSON Lines, Parquet, Excel or RDF), a folder of train,
    valid and test files, or a BetaE or OpenKE folder.
    """


for command in (
    run.run,
    info.info,
    train.train,
    predict.predict,
    score.score,
    ask.ask,
    export.export,
    audit.audit,
    generate.generate,
    evaluate.evaluate,
    compare.compare,
    explain.explain,
):
    main.add_command(command)
