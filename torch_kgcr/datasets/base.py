"""What the datasets share."""

import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import InMemoryDataset

from torch_kgcr.atomic import atomic
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.graph.knowledge_graph import SPLITS
from torch_kgcr.io.downloads import fetch


class KnowledgeGraphDataset(InMemoryDataset):
    """One graph, whose edges have a ``train_mask``, a ``val_mask`` and a ``test_mask``.

    Files that are already in ``raw/``, plain or packed, are used in place of a download.

    Args:
        root: The folder to keep the dataset in.
        transform: Applied to the graph on each access.
        force_reload: Whether to process the raw files again.
        url: A mirror to download from.
        pre_transform: Applied to the graph once, before it is saved in ``processed/``.
    """

    url: str

    def __init__(
        self,
        root: str | Path,
        transform: Callable[..., Any] | None = None,
        force_reload: bool = False,
        url: str | None = None,
        pre_transform: Callable[..., Any] | None = None,
    ) -> None:
        self.url = url or self.url
        super().__init__(str(root), transform, pre_transform, log=False, force_reload=force_reload)
        self.load(self.processed_paths[0])
        entities, relations = json.loads(Path(self.processed_paths[1]).read_text())
        self._names = entities, relations

    @cached_property
    def kg(self) -> KnowledgeGraph:
        """The graph as a :class:`~torch_kgcr.KnowledgeGraph`, as its files have it: no transform applies."""
        if self.pre_transform is not None:
            return self.read()
        return KnowledgeGraph(self.get(0), None, None, *self._names)

    @property
    def processed_file_names(self) -> list[str]:
        return ["data.pt", "names.json"]

    def read(self) -> KnowledgeGraph:
        """Returns the graph in the raw files."""
        raise NotImplementedError

    def process(self) -> None:
        kg = self.read()
        data = kg.full
        split = torch.repeat_interleave(data.edge_type.new_tensor([kg.split(name).num_edges for name in SPLITS]))
        for i, name in enumerate(SPLITS):
            data[f"{name}_mask"] = split == i
        with atomic(self.processed_paths[0]) as scratch:
            self.save([data if self.pre_transform is None else self.pre_transform(data)], str(scratch))
        with atomic(self.processed_paths[1]) as scratch:
            scratch.write_text(json.dumps([kg.entities.names, kg.relations.names]))

    def fetch(self, url: str, name: str, checksum: str | None) -> Path:
        """Downloads a file into ``raw/``, whole or not at all. A file that is there already is never replaced.

        Args:
            url: Its address.
            name: Its name in ``raw/``.
            checksum: Its expected checksum, as ``"sha256:…"``, if it has one.

        Returns:
            Its path.
        """
        return fetch(url, Path(self.raw_dir, name), checksum)
