"""A second device that computes on the CPU, refuses what CUDA refuses, and counts what CUDA would wait for.

It borrows the device type ``lazy``, which every build of torch knows and nothing here uses otherwise.
"""

import os
import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # The GPU's kernels can then be run on the CPU.

DEVICE, HOST = torch.device("lazy", 0), torch.device("cpu")
aten = torch.ops.aten

# The host needs a value or a size from the device to finish these. Each waits this many times on CUDA.
WAITS = {
    "_local_scalar_dense": 1,
    "nonzero": 1,
    "masked_select": 1,
    "equal": 1,
    "_unique2": 1,
    "unique_consecutive": 1,
    "unique_dim": 1,
    "bincount": 2,
    "_linalg_check_errors": 1,
}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}  # Their indices may be on the host.


@dataclass
class Counts:
    """What the device has been asked for.

    Attributes:
        operations: The kernels that a GPU would launch.
        syncs: The times that the host would wait, by the line of the library that causes them.
        most_repeats: The most that one index is repeated in an accumulating ``index_put``, which CUDA serialises.
        dtypes: The types of the tensors that were made.
    """

    operations: int = 0
    syncs: Counter = field(default_factory=Counter)
    most_repeats: int = 0
    dtypes: set = field(default_factory=set)


_counts = []


@contextmanager
def counting():
    """Yields the ``Counts`` of a block."""
    _counts.append(Counts())
    try:
        yield _counts[-1]
    finally:
        _counts.pop()


def library_line():
    """The innermost line of the library that is running."""
    frame = sys._getframe()
    while frame.f_back and "torch_kgcr" not in frame.f_code.co_filename:
        frame = frame.f_back
    return f"{frame.f_code.co_filename.rpartition('torch_kgcr')[2][1:]}:{frame.f_lineno}"


def _wait(times=1):
    if _counts and times:
        _counts[-1].syncs[library_line()] += times


class Simulated(torch.Tensor):
    """A tensor on the device, whose ``values`` are on the CPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, content):
        layout = {"strides": content.stride(), "storage_offset": content.storage_offset()}
        with torch._C._InferenceMode(content.is_inference()):  # A view of an ordinary tensor is ordinary in any mode.
            self = torch.Tensor._make_wrapper_subclass(cls, content.shape, dtype=content.dtype, device=DEVICE, **layout)
        torch._C._set_conj(self, content.is_conj())
        torch._C._set_neg(self, content.is_neg())
        self.content = content
        return self

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, *args, **kwargs or {})

    def __setitem__(self, index, value):
        by_tensor = any(isinstance(part, torch.Tensor | list) for part in (index if type(index) is tuple else [index]))
        # CUDA uploads a Python number to write it through an index.
        super().__setitem__(index, torch.tensor(value, dtype=self.dtype) if by_tensor and _is_number(value) else value)

    def tolist(self):
        _wait()
        return self.content.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert a tensor on the simulated device to numpy; use Tensor.cpu() first")
        return self.cpu().numpy(force=True)

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def __repr__(self):
        return f"Simulated({self.content})"

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        return torch.nn.Parameter(twin, self.requires_grad) if isinstance(self, torch.nn.Parameter) else twin


def _is_number(value):
    return isinstance(value, bool | int | float)


def _on_host(value, tensors):
    """An argument as the CPU takes it. The tensors in it are added to ``tensors``."""
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return value.content if type(value) is Simulated else value
    if isinstance(value, list | tuple):
        return [_on_host(part, tensors) for part in value]
    return HOST if isinstance(value, torch.device) else value


def _run(operation, *args, **kwargs):
    name, tensors = operation._schema.name.removeprefix("aten::"), []
    plain = _on_host(args, tensors)
    options = {key: _on_host(value, tensors) for key, value in kwargs.items()}
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{name} on the simulated device was given a generator of the CPU")
    guests = [tensor for tensor in tensors if type(tensor) is not Simulated]
    if guests and name != "copy_":
        _check_guests(operation, name, args, guests)
    leaves = kwargs.get("device") == HOST
    if _counts and not operation.is_view:
        _count(name, args, kwargs, guests, leaves)

    def placed(result):
        if isinstance(result, list | tuple):
            return type(result)(map(placed, result)) if type(result) is list else tuple(map(placed, result))
        if not isinstance(result, torch.Tensor):
            return result
        for tensor in tensors if operation._schema.is_mutable else ():
            if getattr(tensor, "content", tensor) is result and tensor.shape == result.shape:
                return tensor
        if _counts:
            _counts[-1].dtypes.add(result.dtype)
        return Simulated(result)

    result = operation(*plain, **options)
    return result if leaves else placed(result)


def _check_guests(operation, name, args, guests):
    """Beside a device's tensors, CUDA takes from the host only scalars that it does not write, and indices."""
    if name in INDEXING:
        allowed = type(args[0]) is Simulated and (len(args) < 3 or type(args[2]) is Simulated or args[2].dim() == 0)
    else:
        writes_guest = operation._schema.is_mutable and args[0] is guests[0]
        allowed = name not in ("cat", "stack") and not writes_guest and all(guest.dim() == 0 for guest in guests)
    if not allowed:
        raise RuntimeError(f"expected all tensors of {name} to be on the same device, at {library_line()}")


def _count(name, args, kwargs, guests, leaves):
    counts = _counts[-1]
    counts.operations += not name.startswith(("empty", "new_empty"))
    if name == "copy_":
        uploads_later = type(args[0]) is Simulated and (len(args) > 2 and args[2] or args[1].dim() == 0)
        _wait(bool(guests) and not uploads_later and args[0].numel() > 0)
    elif name == "_to_copy":
        _wait(leaves and args[0].numel() > 0)
    elif name == "repeat_interleave":
        _wait(2 * (kwargs.get("output_size") is None))
    elif name in INDEXING:
        indices = [index for index in args[1] if index is not None]
        masks = sum(index.dtype == torch.bool for index in indices)
        fills = masks == len(indices) == len(guests) == 1 and len(args) > 2 and args[2] is guests[0]
        _wait(0 if fills else masks + len(guests))
        if len(args) > 3 and args[3] and not masks and indices[0].numel():
            cells = torch.stack(torch.broadcast_tensors(*_on_host(indices, []))).flatten(1)
            counts.most_repeats = max(counts.most_repeats, int(cells.unique(dim=1, return_counts=True)[1].max()))
    else:
        _wait(WAITS.get(name, 0))


def _upload(source, target, non_blocking=False):
    """What ``torch.tensor(…, device=DEVICE)`` calls, with Python's dispatch turned off."""
    _wait(source.numel() > 0)
    target.content.copy_(source)
    return target


torch.lazy = SimpleNamespace()  # torch.utils.checkpoint looks for a module of the device.
_library = torch.library.Library("aten", "IMPL")
_library.impl("_copy_from", _upload, "Lazy")
for _factory in (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.arange.default,
    aten.arange.start,
    aten.arange.start_step,
    aten.randperm.default,
    aten.randperm.generator,
    aten.eye.default,
    aten.linspace.default,
):
    _library.impl(_factory, partial(_run, _factory), "Lazy")
