"""GraIL's inductive splits."""

from pathlib import Path
from typing import Any

from torch_kgcr.datasets.graphs import GITHUB, TextDataset
from torch_kgcr.errors import unknown


class GraIL(TextDataset):
    """The twelve inductive splits of `Teru et al. (2020) <https://arxiv.org/abs/1911.06962>`_.

    Train on a graph such as ``fb237_v1``, and evaluate on ``fb237_v1_ind``, which has other entities and no new
    relation. Its training links are the ones to observe. See :class:`KnowledgeGraphDataset` for the other arguments.

    Args:
        name: ``fb237``, ``wn18rr`` or ``nell``; then ``_v1`` to ``_v4``; and then ``_ind`` for the graph to test on.
    """

    checksums = {
        "fb237_v1": "5c005367ccdf81e8ea2ca4b212f14ada8485d8bab115ebfc5057e59ccec6f60e",
        "fb237_v1_ind": "fe93444fb90e15c085e04ec5690cec21acee25485ddf4ba1091c67e3d66493fd",
        "fb237_v2": "344f398c7e988b13ed1fd153412299fb58c0abfee34da0d9e4449889534561c0",
        "fb237_v2_ind": "e07c53f56425711e3191063e94474504920496575774e5a174c7a920c8d2e0fa",
        "fb237_v3": "754bf43de4f27cb23eeb033147e515ec3cce0e1e0bf4a4e94fe1d8ac66c61227",
        "fb237_v3_ind": "db40f62d84f813fa69b7c6677d5b37d5a53fe5dd159dba891f02077de7f8af89",
        "fb237_v4": "cb88ced3982e0c1ed64263861df1e1a5434c3511fcaeaa50eb6bc6e1a4c9e324",
        "fb237_v4_ind": "c97884b3b6b44597488af867c55032a5e8076d21aafe0ff836dde7df89dfa5d9",
        "wn18rr_v1": "9ed709a10b726b898fbf0e7a4850f1664499df5203102fa28cd425a1c4f6de8e",
        "wn18rr_v1_ind": "24000beafa64d1bea60f7da59f92ee24afadb0c03119a0dadafd5e71e520d880",
        "wn18rr_v2": "fda0c540ca20e9ad3fed5dfd56751f08849e518ed4602ee8c8970f6b36489469",
        "wn18rr_v2_ind": "f460d2e1841fe9966d8460f67122f3af61e36707fb2252042b511597f1a7fbe5",
        "wn18rr_v3": "73d5e70d903a361f3747c921a8bc6639ac95bb7d592aae108ea2a51ce8ae92a5",
        "wn18rr_v3_ind": "00fdef64d6344ed22b09b3ce4a3dcd5372040ac85d6575e80c87ced432b4f930",
        "wn18rr_v4": "21e100bf7bf89db170ca2183b088c9711285640296f3a6d03016bf3987351997",
        "wn18rr_v4_ind": "378471a56d000ec3bfde213c4398d7a1e55a1eea349080c4b9d5b14ab263a6d2",
        "nell_v1": "ba2e87e035de94a8a1518ea8fc07b4e7d320764f440df76ff36e082b3861a9af",
        "nell_v1_ind": "d234ec024df1a12e3474b5c3f97086570745aa8685a6df6ef542c447e1dcd8a7",
        "nell_v2": "5e9c29d464ff93d621430da9a0a9333364582d35c44e9cf57de60c37507c278c",
        "nell_v2_ind": "4c74c17569922e0f95ca71e292ed8301838398fbdfc8b65a205cb1bda58daf15",
        "nell_v3": "e641ad39e3679b92d98e1d79769ae8491ae1ce036c29cd4783c84dba32dcf6cd",
        "nell_v3_ind": "0d7be481fb67a3f84be15eae8f9520324204283f667382a3274c97ffaaf4f789",
        "nell_v4": "a983742a21688f2cdfd8d04e6a981eca57c020407b7fcff6c3341227506d5593",
        "nell_v4_ind": "50d093f619d3d491b3c708c10b3a89b50fd82a61077966811008778301955275",
    }

    def __init__(self, root: str | Path, name: str, **options: Any) -> None:
        if (name := name.lower()) not in self.checksums:
            raise unknown("GraIL graph", name, self.checksums)
        self.url = f"{GITHUB}/kkteru/grail/master/data/{name.replace('wn18rr', 'WN18RR')}"
        self.sha256 = self.checksums[name]
        super().__init__(Path(root, name), **options)
