"""Running a model for its answers: where it lives, in which mode, and in which precision."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from itertools import chain
from typing import Any

import torch
from torch.nn import Module


def device_of(model: object, default: torch.device) -> torch.device:
    """Where a model's tensors live, if it has any."""
    tensors = chain(model.parameters(), model.buffers()) if isinstance(model, Module) else iter(())
    return next((tensor.device for tensor in tensors), default)


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    """A context in which a user's autocast is off."""
    return torch.autocast(device.type, enabled=False) if torch.amp.is_autocast_available(device.type) else nullcontext()


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Runs float32 matmuls, convolutions and RNNs in float32, even where autocast or TF32 is on."""
    with without_autocast(device), ExitStack() as restore:
        # From torch 2.9 on each backend has its own switch, and the older ones cannot be read once those are in use.
        for backend in (torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", None)):
            if hasattr(backend, "fp32_precision"):
                restore.callback(setattr, backend, "fp32_precision", backend.fp32_precision)  # type: ignore[union-attr]
        with suppress(RuntimeError):
            restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")

        cudnn: Any = torch.backends.cudnn
        switches: list[tuple[Any, str, object]]
        if hasattr(cudnn, "conv"):
            switches = [(cudnn.conv, "fp32_precision", "ieee"), (cudnn.rnn, "fp32_precision", "ieee")]
        else:
            switches = [(cudnn, "allow_tf32", False)]
        for backend, name, off in switches if torch.cuda.is_initialized() else ():
            if (before := getattr(backend, name)) != off:
                restore.callback(setattr, backend, name, before)
                setattr(backend, name, off)
        yield


@contextmanager
def evaluating(model: object) -> Iterator[None]:
    """Runs a block without gradients or dropout and in full precision, and leaves the model in the mode it had."""
    modules = [(module, module.training) for module in model.modules()] if isinstance(model, Module) else []
    for module, _ in modules:
        module.training = False
    try:
        with torch.no_grad(), full_precision(device_of(model, torch.device("cpu"))):
            yield
    finally:
        for module, training in modules:
            module.training = training


def first_order_only(name: str) -> None:
    """For a hand-written ``backward``: refuses to build the graph of a second derivative."""
    if torch.is_grad_enabled():
        raise RuntimeError(f"{name} has no second derivative, so it cannot be used with create_graph=True")
