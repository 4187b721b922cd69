"""Query benchmarks that come as BetaE folders in an archive."""

import shutil
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

from torch_kgcr.atomic import atomic
from torch_kgcr.datasets.base import KnowledgeGraphDataset
from torch_kgcr.errors import InputError, unknown
from torch_kgcr.graph import KnowledgeGraph, QuerySet
from torch_kgcr.io import betae, read_queries


class _ArchiveDataset(KnowledgeGraphDataset):
    """The archive is kept in ``root/raw``, and each benchmark in a folder of it."""

    checksum: str
    folders: dict[str, str]

    def __init__(self, root: str | Path, name: str, **options: Any) -> None:
        if name not in self.folders:
            raise unknown("benchmark", name, self.folders)
        self.name, self.archive = name, PurePosixPath(self.url).name
        super().__init__(root, **options)

    @property
    def folder(self) -> Path:
        """The BetaE folder: ``raw/`` itself, if the files were put there."""
        raw = Path(self.raw_dir)
        return raw if betae.has_graph(raw) else raw / self.folders[self.name]

    @property
    def raw_file_names(self) -> list[str]:
        return [str(self.folder.relative_to(self.raw_dir))]

    @property
    def processed_file_names(self) -> list[str]:
        return [f"{self.name}-{name}" for name in super().processed_file_names]

    def download(self) -> None:
        with (
            zipfile.ZipFile(self.fetch(self.url, self.archive, self.checksum)) as archive,
            atomic(self.folder) as scratch,
        ):
            scratch.mkdir()
            for member in archive.infolist():
                parts = PurePosixPath(member.filename).parts
                parent = parts[-3:-2] if parts[-2:-1] == ("KG_splits",) else parts[-2:-1]
                if parent == (self.folders[self.name],) and not member.is_dir():
                    with archive.open(member) as source, (scratch / parts[-1]).open("wb") as target:
                        shutil.copyfileobj(source, target)
            if not betae.has_graph(scratch):
                raise InputError(f"{self.archive} has no graph in a folder {self.folders[self.name]}")

    def read(self) -> KnowledgeGraph:
        return betae.read_graph(self.folder)

    def queries(self, split: str = "test") -> QuerySet:
        """Returns the published queries of ``split``, with their answers."""
        return read_queries(self.folder, self.kg, split)


class BetaE(_ArchiveDataset):
    """The query benchmarks of `Ren and Leskovec (2020) <https://arxiv.org/abs/2010.11465>`_.

    See :class:`KnowledgeGraphDataset` for the other arguments.

    Args:
        name: ``"FB15k"``, ``"FB15k-237"`` or ``"NELL"``.
    """

    url = "https://snap.stanford.edu/betae/KG_data.zip"
    checksum = "md5:d54f92e2e6a64d7f525b8fe366ab3f50"
    folders = {name: f"{name}-betae" for name in ("FB15k", "FB15k-237", "NELL")}


class NELL995(BetaE):
    """NELL995 (Xiong et al. 2017) in the split of `Ren, Hu and Leskovec (2020) <https://arxiv.org/abs/2002.05969>`_.

    It has 63,361 entities and 200 relations. See :class:`KnowledgeGraphDataset` for the arguments.
    """

    def __init__(self, root: str | Path, **options: Any) -> None:
        super().__init__(root, "NELL", **options)


class PlusH(_ArchiveDataset):
    """The +H benchmarks of `Gregucci et al. 2025 <https://arxiv.org/abs/2410.12537>`_.

    See :class:`KnowledgeGraphDataset` for the other arguments.

    Args:
        name: ``"FB15k-237+H"``, ``"NELL995+H"`` or ``"ICEWS18+H"``.
    """

    url = "https://github.com/april-tools/is-cqa-complex/releases/download/benchs-1.0/iscqa-compl-benchmarks.zip"
    checksum = "sha256:bf60135d7b1bc109ab9d90892e318fa96ace905fdc8204afd270b1fd98002a80"
    folders = {name: name for name in ("FB15k-237+H", "NELL995+H", "ICEWS18+H")}
