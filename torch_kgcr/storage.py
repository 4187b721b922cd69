"""Our safetensors files: saved models and checkpoints."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from torch_kgcr.atomic import atomic
from torch_kgcr.errors import InputError

FORMAT_VERSION = 1


def write_tensors(path: str | Path, kind: str, tensors: dict[str, Tensor], about: dict[str, Any]) -> None:
    """Writes tensors and a JSON description. If that fails, an earlier file stays whole."""
    metadata = {"format": f"torch-kgcr {kind}", "format_version": str(FORMAT_VERSION), "about": json.dumps(about)}
    with atomic(path) as scratch:
        try:
            save_file({name: value.detach().cpu().contiguous() for name, value in tensors.items()}, scratch, metadata)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error
        scratch.chmod(scratch.parent.stat().st_mode & 0o666)  # safetensors ignores the umask.


def holds(path: str | Path, kind: str) -> bool:
    """Whether a file is one of ours, of this kind."""
    try:
        with safe_open(path, "pt") as file:
            return (file.metadata() or {}).get("format") == f"torch-kgcr {kind}"
    except SafetensorError:
        return False


def read_tensors(path: str | Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Reads what :func:`write_tensors` wrote."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such {kind} file")
    if not holds(path, kind):
        raise InputError(f"{path} is truncated or not a torch-kgcr {kind}")
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
        if int(metadata["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path} has format version {metadata['format_version']}; upgrade torch-kgcr to read it")
        return {name: file.get_tensor(name) for name in file.keys()}, json.loads(metadata["about"])  # noqa: SIM118
