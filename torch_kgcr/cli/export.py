"""``kgcr export``."""

from pathlib import Path

import click

from torch_kgcr.cli import options
from torch_kgcr.cli.command import StrictCommand, without_tracebacks


@click.command(cls=StrictCommand)
@click.argument("model", type=options.PATH)
@click.option("--out", type=options.PATH, required=True, metavar="FILE", help="A .csv, .tsv, .xlsx or .parquet file.")
@click.option("--relations", is_flag=True, help="Write the relations' embeddings in place of the entities'.")
@click.option("--overwrite", is_flag=True, help="Replace FILE even if someone has changed it.")
@options.as_json
def export(model: Path, out: Path, relations: bool, overwrite: bool, as_json: bool) -> None:
    """Write a model's embeddings as a table, with their names."""
    from torch_kgcr import load_model, workflows
    from torch_kgcr.cli.job import started
    from torch_kgcr.workflows.common import partial_flag

    with without_tracebacks(), started("", {}, "cpu", "1GB", as_json) as job:
        table = workflows.export(loaded := load_model(model), out, relations=relations, overwrite=overwrite)
        job.finish({"out": str(out), "rows": len(table), "columns": table.shape[1]} | partial_flag(loaded))
