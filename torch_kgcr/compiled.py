"""Running kernels: numba's on a CPU, and Triton's on a GPU. Each has a tensor version, which checks it.

The tensor versions also serve other devices and types, and a GPU without Triton.
"""

import logging
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from tempfile import TemporaryFile
from typing import Any, TypeVar

import numpy as np
import torch
from platformdirs import user_cache_dir
from torch import Tensor

from torch_kgcr.memory import chunks

R = TypeVar("R")


def can_compile(tensor: Tensor) -> bool:
    """Whether the compiled loops can read a tensor."""
    return tensor.is_cpu and tensor.dtype in (torch.float32, torch.int64)


def can_launch(tensor: Tensor) -> bool:
    """Whether the Triton kernels can read a tensor."""
    return tensor.is_cuda and tensor.dtype == torch.float32 and _has_triton(tensor.device)


@cache
def _has_triton(device: torch.device) -> bool:
    """torch's builds for Linux bring Triton. It needs a recent card, a C compiler, Python's headers and a cache."""
    try:
        from triton.runtime import driver

        driver.active.get_current_target()  # This builds its module for the driver, as a launch would.
    except Exception as error:  # Each missing piece has an error of its own.
        logging.getLogger("torch_kgcr").warning("Triton does not work here, so some steps will be slower: %s", error)
        return False
    return torch.cuda.get_device_capability(device) >= (7, 5)


def _is_writable(folder: str) -> bool:
    try:
        os.makedirs(folder, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def launch(kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
    """Runs a Triton kernel in some programs, on the device of its first argument. Tensors are passed contiguous."""
    if programs:
        with torch.cuda.device_of(arguments[0]):
            kernel[programs,](*(a.contiguous() if isinstance(a, Tensor) else a for a in arguments), **constants)


def loop(function: Callable[..., R], fastmath: set[str] | bool = False) -> Callable[..., R]:
    """A decorator that compiles a function with numba. The result is kept in the user's cache folder, if it can be.

    Left to itself, numba writes into the package's folder, and fails where nothing is writable.
    """
    import numba  # It takes a second to load.

    usual, compiled = numba.config.CACHE_DIR, numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(function)
    folder = usual or os.path.join(user_cache_dir("torch-kgcr"), "numba")
    if _is_writable(folder):
        numba.config.CACHE_DIR = folder
        try:
            compiled.enable_caching()
        finally:
            numba.config.CACHE_DIR = usual
    return compiled


def summing_loop(function: Callable[..., R]) -> Callable[..., R]:
    """:func:`loop` for a function whose sums may be taken in any order, so that they are vectorised."""
    return loop(function, {"reassoc", "contract"})


def arrays(*tensors: Tensor) -> list[Any]:
    """NumPy views of tensors. Writing to one changes the tensor, if that is contiguous."""
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def large_empty(like: Tensor, *shape: int) -> Tensor:
    """``like.new_empty``. NumPy asks for huge pages, which are several times quicker to write for the first time."""
    if not (like.is_cpu and like.dtype == torch.float32):
        return like.new_empty(shape)
    flat = torch.from_numpy(np.empty(math.prod(shape) + 16, np.float32))
    return flat[-flat.data_ptr() // 4 % 16 :][: math.prod(shape)].view(shape)  # It starts on a cache line.


def in_threads(function: Callable[[slice], R], total: int, at_least: int, most_threads: int = 64) -> list[R]:
    """Calls ``function`` on even slices of ``range(total)``, of ``at_least`` items, with as many threads as torch."""
    threads = min(torch.get_num_threads(), most_threads, total // at_least)
    if threads <= 1:
        return [function(slice(0, total))]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, chunks(total, -(-total // threads))))
