"""Our safetensors files: saved models and checkpoints."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from torch_kgcr.atomic import atomic
from torch_kgcr.errors import InputError
from torch_kgcr.migrations import migrated

FORMAT_VERSION = 2


def write_tensors(path: str | Path, kind: str, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
    """Writes tensors and a JSON description. If that fails, an earlier file stays whole."""
    metadata = {"format": f"torch-kgcr {kind}", "format_version": str(FORMAT_VERSION), "about": json.dumps(description)}
    with atomic(path) as scratch:
        try:
            save_file(_apart(tensors), scratch, metadata)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error
        scratch.chmod(scratch.parent.stat().st_mode & 0o666)  # safetensors ignores the umask.


def _apart(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that share memory, as tied weights do."""
    seen, apart = set(), {}
    for name, value in tensors.items():
        value = value.detach().cpu().contiguous()
        apart[name] = value.clone() if (memory := value.untyped_storage().data_ptr()) in seen else value
        seen.add(memory)
    return apart


def digest(description: object, tensors: Iterable[Tensor]) -> str:
    """A SHA-256 of a description as JSON, and of the bytes of some tensors."""
    state = hashlib.sha256(json.dumps(description).encode())
    for tensor in tensors:
        state.update(tensor.detach().cpu().resolve_conj().flatten().contiguous().view(torch.uint8).numpy().data)
    return state.hexdigest()


def group(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with ``prefix`` and a dot, without that."""
    return {name[len(prefix) + 1 :]: value for name, value in tensors.items() if name.startswith(f"{prefix}.")}


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of :func:`group`."""
    return {f"{prefix}.{name}": value for name, value in tensors.items()}


def holds(path: str | Path, kind: str) -> bool:
    """Whether a file is one of ours, of this kind."""
    try:
        with safe_open(path, "pt") as file:
            return (file.metadata() or {}).get("format") == f"torch-kgcr {kind}"
    except SafetensorError:
        return False


def about(path: str | Path) -> dict[str, Any]:
    """The description in one of our files, as it was written."""
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["about"])


def read_tensors(path: str | Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Reads what :func:`write_tensors` wrote, in today's format whichever it was written in."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such {kind} file")
    if not holds(path, kind):
        raise InputError(f"{path} is truncated or not a torch-kgcr {kind}")
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
        if int(metadata["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path} has format version {metadata['format_version']}; upgrade torch-kgcr to read it")
        with torch.device("cpu"):
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    return migrated(kind, int(metadata["format_version"]), tensors, json.loads(metadata["about"]))
