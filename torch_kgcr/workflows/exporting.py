"""A model's embeddings, with their names."""

import os

import pandas as pd

from torch_kgcr.errors import InputError
from torch_kgcr.io import load_model
from torch_kgcr.nn import CIBLE, ComplEx, Fusion, KGEModel, RotatE
from torch_kgcr.nn.binding import parts_of
from torch_kgcr.nn.record import record_of
from torch_kgcr.workflows.common import Model, PathLike
from torch_kgcr.workflows.tables import tabling


def export(
    model: Model, out: PathLike | None = None, *, relations: bool = False, overwrite: bool = False
) -> pd.DataFrame:
    """Gives a model's embeddings as a table: ``kgcr export``.

    Args:
        model: One of our embeddings, a fusion or a solver around one, or its file.
        out: A ``.csv``, ``.tsv``, ``.xlsx`` or ``.parquet`` file to write the table to.
        relations: Whether to give the relations' embeddings in place of the entities'.
        overwrite: Whether ``out`` may replace a file that is not as an earlier run left it.

    Returns:
        A row for each ``entity``, with any ``name`` and ``types``, or for each ``relation`` and its ``inverse``.
        The coordinates are ``x0``, ``x1`` and so on or, if they are complex, ``re0``, ``im0``, ``re1`` and so on.
        CP has ``tail0`` and so on too, for an entity as a tail.

    Example:
        >>> from torch_kgcr import read_graph, train
        >>> list(export(train(read_graph("umls"), "n3", hidden_channels=2, epochs=1)))
        ['entity', 're0', 'im0', 're1', 'im1']
    """
    loaded = load_model(os.fspath(model)) if isinstance(model, str | os.PathLike) else model
    record, embedding = record_of(loaded), next((part for part in parts_of(loaded) if isinstance(part, KGEModel)), None)
    if embedding is None:
        kind = type(loaded.model if isinstance(loaded, Fusion) else loaded).__name__
        raise InputError(f"{kind} has no embeddings of links to export; train one with kgcr train's default recipe")
    if record is None:
        raise InputError(
            "this model does not know its names; save it with save_model(model, path, kg), and export that"
        )
    known, key = (record.relations, "relation") if relations else (record.entities, "entity")
    about = pd.DataFrame({key: known.names})
    if known.display:
        about["name"] = [known.display.get(name, "") for name in known]
    if known.types:
        about["types"] = ["; ".join(known.types.get(name, ())) for name in known]
    if relations:
        about = pd.concat([about.assign(inverse=False), about.assign(inverse=True)], ignore_index=True)
    is_complex = isinstance(embedding, ComplEx) or (isinstance(embedding, RotatE | CIBLE) and not relations)
    tables = {("re", "im") if is_complex else ("x",): embedding.rel_emb if relations else embedding.node_emb}
    tables |= {("tail",): embedding.targets} if embedding.targets is not embedding.node_emb and not relations else {}
    parts = [about]
    for prefixes, table in tables.items():
        columns = [f"{prefix}{i}" for i in range(table.embedding_dim // len(prefixes)) for prefix in prefixes]
        parts.append(pd.DataFrame(table.weight.detach().cpu().float().numpy(), columns=columns, copy=True))
    frame = pd.concat(parts, axis=1)
    with tabling(out, [model], overwrite) as write:
        write(frame, "")
    return frame
