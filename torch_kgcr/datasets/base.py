"""What the datasets share."""

import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import InMemoryDataset

from torch_kgcr.atomic import atomic
from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.graph.knowledge_graph import SPLITS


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
        import pooch

        if (path := Path(self.raw_dir, name)).exists():
            algorithm, _, expected = (checksum or "").partition(":")
            if checksum is not None and pooch.file_hash(str(path), algorithm) != expected:
                raise InputError(
                    f"{path} does not have the expected checksum, {checksum}; move it away to download anew"
                )
            return path
        logger = pooch.get_logger()
        disabled, logger.disabled = logger.disabled, True
        try:
            return Path(pooch.retrieve(url, checksum, name, self.raw_dir))
        except ValueError as error:
            raise InputError(f"the download from {url} does not have the expected checksum, {checksum}") from error
        except OSError as error:
            raise InputError(f"cannot download {url} ({error}); put {name} in {self.raw_dir} by hand") from error
        finally:
            logger.disabled = disabled
