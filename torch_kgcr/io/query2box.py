"""Query2box's folders, which have one file of hard answers for each query type."""

from torch_kgcr.errors import InputError
from torch_kgcr.graph import QuerySet
from torch_kgcr.io.betae import STEMS, answer_pairs
from torch_kgcr.io.files import File, locate
from torch_kgcr.io.pickles import load_dict
from torch_kgcr.io.structures import to_batch

_ONE, _TWO = ("e", ("r",)), ("e", ("r", "r"))

# For each file: BetaE's structure, and its form of a key. Only the file's name tells a union from an intersection.
_FILES = {
    "1c": (_ONE, lambda key: key[0]),
    "2c": (_TWO, lambda key: key[0]),
    "3c": (("e", ("r", "r", "r")), lambda key: key[0]),
    "2i": ((_ONE, _ONE), tuple),
    "3i": ((_ONE, _ONE, _ONE), tuple),
    "ci": ((_TWO, _ONE), tuple),
    "ic": (((_ONE, _ONE), ("r",)), lambda key: (key[:2], key[2:])),
    "2u": ((_ONE, _ONE, ("u",)), lambda key: (*key, (-1,))),
    "uc": (((_ONE, _ONE, ("u",)), ("r",)), lambda key: ((*key[:2], (-1,)), key[2:])),
}


def files(folder: File, split: str) -> dict[str, File]:
    """The answer files that a folder has for a split."""
    return {kind: path for kind in _FILES if (path := locate(folder, f"{STEMS[split]}_ans_{kind}_hard.pkl"))}


def read_queries(folder: File, split: str) -> QuerySet:
    """One split's queries, sorted within each type, with their hard answers."""
    sets = []
    for kind, path in files(folder, split).items():
        answers, (structure, convert) = load_dict(path), _FILES[kind]
        try:
            keys = sorted(answers)
            batch = to_batch(structure, [convert(key) for key in keys])  # type: ignore[operator]
        except (InputError, TypeError, IndexError) as error:
            raise InputError(f"{path} does not hold Query2box's {kind} queries") from error
        sets.append(QuerySet([batch], answer_pairs(answers, keys, path, required=True), split=split))
    return QuerySet.cat(sets)
