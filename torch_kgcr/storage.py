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

FORMAT_VERSION = 3
_WITHOUT_CHECKSUM = ("1", "2")


def write_tensors(path: str | Path, kind: str, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
    """Writes tensors, a JSON description and their checksum. If that fails, an earlier file stays whole."""
    tensors = _apart(tensors)
    metadata = {"format": f"torch-kgcr {kind}", "format_version": str(FORMAT_VERSION), "about": json.dumps(description)}
    metadata["sha256"] = _checksum(tensors, metadata)
    with atomic(path) as scratch:
        try:
            save_file(tensors, scratch, metadata)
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


def _checksum(tensors: dict[str, Tensor], metadata: dict[str, str]) -> str:
    """A SHA-256 of everything in one of our files, except for the checksum itself."""
    names = sorted(tensors)
    layout = [(name, str(tensors[name].dtype), list(tensors[name].shape)) for name in names]
    texts = sorted((key, text) for key, text in metadata.items() if key != "sha256")
    return digest([texts, layout], (tensors[name] for name in names))


def file_checksum(path: Path) -> str:
    """The SHA-256 of any file."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def group(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with ``prefix`` and a dot, without that."""
    return {name[len(prefix) + 1 :]: value for name, value in tensors.items() if name.startswith(f"{prefix}.")}


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of :func:`group`."""
    return {f"{prefix}.{name}": value for name, value in tensors.items()}


def damaged(path: str | Path, cause: object) -> InputError:
    """The error for one of our files whose content is not what was written."""
    return InputError(f"{path} is damaged ({cause}); restore it from a copy, or delete it and make it again")


def _metadata(path: str | Path) -> dict[str, str]:
    try:
        with safe_open(path, "pt") as file:
            return file.metadata() or {}
    except SafetensorError:
        return {}


def holds(path: str | Path, kind: str) -> bool:
    """Whether a file is one of ours, of this kind."""
    return _metadata(path).get("format") == f"torch-kgcr {kind}"


def about(path: str | Path) -> dict[str, Any]:
    """The description in one of our files, as it was written."""
    try:
        return json.loads(_metadata(path)["about"])
    except (KeyError, ValueError):
        raise damaged(path, "its description cannot be read") from None


def read_tensors(path: str | Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Reads what :func:`write_tensors` wrote, in today's format whichever it was written in."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such {kind} file")
    if not holds(path, kind):
        raise InputError(f"{path} is damaged, truncated or not a torch-kgcr {kind}")
    with safe_open(path, "pt") as file, torch.device("cpu"):
        metadata = file.metadata()
        version = metadata.get("format_version", "")
        if version.isdecimal() and int(version) > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}; upgrade torch-kgcr to read it")
        # A view would keep the file mapped, and Windows cannot replace a mapped file.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    has_checksum = "sha256" in metadata or version not in _WITHOUT_CHECKSUM
    if has_checksum and metadata.get("sha256") != _checksum(tensors, metadata):
        raise damaged(path, "its checksum does not match")
    try:
        return migrated(kind, int(version), tensors, json.loads(metadata["about"]))
    except (KeyError, ValueError):
        raise damaged(path, "its description cannot be read") from None
