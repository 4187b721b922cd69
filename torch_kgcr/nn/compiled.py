"""Running compiled loops on the CPU. Each has a tensor version, which serves every other device and checks it."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from torch_kgcr.memory import chunks

R = TypeVar("R")


def can_compile(tensor: Tensor) -> bool:
    """Whether the compiled loops can read a tensor."""
    return tensor.is_cpu and tensor.dtype in (torch.float32, torch.int64)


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
