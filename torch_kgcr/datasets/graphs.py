"""Link prediction benchmarks that come as text files."""

import hashlib
from pathlib import Path
from typing import Any

import pandas as pd

from torch_kgcr.datasets.base import KnowledgeGraphDataset
from torch_kgcr.errors import InputError, unknown
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.io import read_graph
from torch_kgcr.io.files import locate
from torch_kgcr.io.folders import named
from torch_kgcr.io.layout import ROLES, Format
from torch_kgcr.io.links import read_links
from torch_kgcr.io.tables import read_cells

GITHUB = "https://raw.githubusercontent.com"


def checksum(kg: KnowledgeGraph) -> str:
    """A SHA-256 of each split's links by name. Copies that differ in row order or line ends have the same one."""
    frame = kg.to_frame()
    return hashlib.sha256("\n".join(sorted(frame["split"].str.cat(frame.iloc[:, :3], sep="\t"))).encode()).hexdigest()


class TextDataset(KnowledgeGraphDataset):
    """Three files of links at one address, with a :func:`checksum`."""

    files = ["train.txt", "valid.txt", "test.txt"]
    sha256: str

    @property
    def raw_file_names(self) -> list[str]:
        return [path.name if (path := locate(Path(self.raw_dir), name)) else name for name in self.files]

    def download(self) -> None:
        absent = [name for name in self.files if locate(Path(self.raw_dir), name) is None]
        fetched = [self.fetch(f"{self.url.rstrip('/')}/{name}", name, None) for name in absent]
        try:
            self.read()
        except InputError:  # A bad download must not pass for a file that the user put there.
            for path in fetched:
                path.unlink()
            raise

    def read(self) -> KnowledgeGraph:
        return self._verified(read_graph(self.raw_dir))

    def _verified(self, kg: KnowledgeGraph) -> KnowledgeGraph:
        if checksum(kg) != self.sha256:
            raise InputError(
                f"the links in {self.raw_dir} lack the checksum of {type(self).__name__}; move them to download anew"
            )
        return kg


class FB15k237(TextDataset):
    """FB15k-237 (`Toutanova and Chen 2015 <https://aclanthology.org/W15-4007>`_): 14,541 entities, 237 relations.

    See :class:`KnowledgeGraphDataset` for the arguments.
    """

    url = f"{GITHUB}/villmow/datasets_knowledge_embedding/master/FB15k-237"
    sha256 = "be0cfc83456019db8ac9876b464ce43f9b67704fa255c0f7d4743bb9c0eaae80"


class WN18RR(TextDataset):
    """WN18RR (`Dettmers et al. 2018 <https://arxiv.org/abs/1707.01476>`_): 40,943 entities, 11 relations.

    See :class:`KnowledgeGraphDataset` for the arguments.
    """

    url = f"{GITHUB}/villmow/datasets_knowledge_embedding/master/WN18RR/original"
    sha256 = "f8b4d6ebe45b28dd0792ab4145473d3174d2076e1af7d92f06360585a16a5e90"


class CoDExS(TextDataset):
    """CoDEx-S (`Safavi and Koutra 2020 <https://arxiv.org/abs/2009.07810>`_): 2,034 entities, 42 relations.

    See :class:`KnowledgeGraphDataset` for the arguments.
    """

    url = f"{GITHUB}/tsafavi/codex/master/data/triples/codex-s"
    sha256 = "08e2958e5d73b7e09227e34cbde97534809d6d7f99c45c77b3ffdf802112cb1b"


class RNNLogic(TextDataset):
    """The splits of `Qu et al. (2021) <https://arxiv.org/abs/2010.04029>`_, with 30% of the links in train.

    See :class:`KnowledgeGraphDataset` for the other arguments.

    Args:
        name: ``"umls"`` or ``"kinship"``.
    """

    checksums = {
        "umls": "a54cd9f8995742b73f571f8834deb31f46e6f396144f7a395d215234179a32f6",
        "kinship": "ec640f724a058553074e5fb0dd8e5967be6bc8d8cf46b2063a2f7fa1da97b945",
    }

    def __init__(self, root: str | Path, name: str, **options: Any) -> None:
        if name not in self.checksums:
            raise unknown("RNNLogic graph", name, self.checksums)
        self.url = f"{GITHUB}/DeepGraphLearning/RNNLogic/c890b025a14d6294d93222388a449fda8a851009/data/{name}"
        self.sha256 = self.checksums[name]
        super().__init__(Path(root, name), **options)


class ICEWS18(TextDataset):
    """ICEWS18 (Boschee et al. 2015; `Jin et al. 2020 <https://arxiv.org/abs/1904.05530>`_), without its times.

    It has 23,033 entities and 256 relations. See :class:`KnowledgeGraphDataset` for the other arguments.

    Args:
        temporal: Whether to split it anew by time, which gives the graph of ICEWS18+H.
    """

    url = "https://github.com/INK-USC/RE-Net/raw/master/data/ICEWS18"
    files = [*TextDataset.files, "entity2id.txt", "relation2id.txt"]
    sha256 = "c2a8affae8947c70a42216a85cfd3f20232006735fd1ba000332fac466b6c189"

    def __init__(self, root: str | Path, temporal: bool = False, **options: Any) -> None:
        self.temporal = temporal
        super().__init__(root, **options)

    @property
    def processed_file_names(self) -> list[str]:
        return ["temporal-" * self.temporal + name for name in super().processed_file_names]

    def read(self) -> KnowledgeGraph:
        *splits, entities, relations = map(Path, self.raw_paths)
        tables: dict[str, pd.DataFrame] = {}
        layout = Format(
            [1, 2, 3, 4], header=0, delimiter="\t", spaces="keep", ignore=[5], temporal=True, missing_values=()
        )
        for split, path in zip(("train", "val", "test"), splits, strict=True):
            cells = read_cells(path, layout)
            cells.attrs["one_of_several"] = True  # Not every copy has the fifth column.
            table = tables[split] = read_links(cells, layout)
            if table["relation"].cat.categories.str.fullmatch(r" *\d* *").all():  # A copy may have names already.
                for role, names in zip(ROLES, (entities, relations, entities), strict=True):
                    table[role] = named(table[role], names)
        kg = self._verified(read_graph(tables))
        return read_graph(tables, temporal=True) if self.temporal else kg
