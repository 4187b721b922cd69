"""Running a model for its answers: where it lives, in which mode, and in which precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import torch
from torch.nn import Module


def device_of(model: object, default: torch.device) -> torch.device:
    """Where a model's tensors live, if it has any."""
    tensors = chain(model.parameters(), model.buffers()) if isinstance(model, Module) else iter(())
    return next((tensor.device for tensor in tensors), default)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Runs float32 matmuls in float32, even if the user has turned on autocast or TF32."""
    # From torch 2.9 on each backend has its own switch, and the older one cannot be read once those are in use.
    backends = [torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", None)]
    switches = [(backend, backend.fp32_precision) for backend in backends if hasattr(backend, "fp32_precision")]  # type: ignore[union-attr]
    try:
        before = torch.get_float32_matmul_precision()
    except RuntimeError:
        before = "highest"
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        torch.set_float32_matmul_precision(before)
        for backend, precision in switches:
            backend.fp32_precision = precision  # type: ignore[union-attr]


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
