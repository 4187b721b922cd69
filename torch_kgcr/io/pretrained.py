"""The weights that ULTRA's authors published (Galkin et al. 2024, MIT licence)."""

import os
import pickle
from pathlib import Path

import torch

from torch_kgcr.errors import InputError
from torch_kgcr.io.downloads import fetch
from torch_kgcr.nn import ULTRA, UltraQuery

URL = "https://raw.githubusercontent.com/DeepGraphLearning/ULTRA/427966ad8ed60420eef034063d44f3153addff90/ckpts"
CHECKSUMS = {
    "ultra_3g": "fdedc01b0045fc089d2ad5da08569466b7b221691fe978a18e91082bbb133c18",
    "ultra_4g": "48a046e708adf5632d87c30eacae01f5f51466b2301effdc2cb42358d22854e0",
    "ultraquery": "9b6dc20801c35e7c9ebe65764acb4ed9cb5bffc6b0a0a727bd48935589e9388d",
}


def downloaded(name: str) -> Path:
    """The file of some weights in ``KGCR_CACHE``, which is fetched from ``KGCR_WEIGHTS_URL`` if it is not there."""
    import pooch

    folder = Path(os.environ.get("KGCR_CACHE") or pooch.os_cache("torch-kgcr")).expanduser()
    url = os.environ.get("KGCR_WEIGHTS_URL", URL).rstrip("/")
    return fetch(f"{url}/{name}.pth", folder / f"{name}.pth", f"sha256:{CHECKSUMS[name]}")


def read_ultra(path: Path) -> ULTRA | UltraQuery:
    """The predictor or the solver in a checkpoint of the authors' code. Nothing in the file is run."""
    with torch.random.fork_rng([]), torch.device("cpu"):
        model = ULTRA()
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)["model"]
            model.load_state_dict({name.removeprefix("model.model."): value for name, value in state.items()})
        except (pickle.UnpicklingError, EOFError, RuntimeError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is truncated, or neither a torch-kgcr model nor ULTRA's weights") from error
    return UltraQuery(model, threshold=0.0) if all(name.startswith("model.model.") for name in state) else model
