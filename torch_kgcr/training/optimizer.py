"""Adagrad with sparse updates, and weight averaging."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import Embedding, Module
from torch.optim.adagrad import adagrad

from torch_kgcr.distributed import add_up, any_process

_EPSILON = 1e-10


class Adagrad:
    """Adagrad that touches only the rows of an embedding that a step used, summed over all processes.

    It hooks into the model's embeddings and collects each lookup's gradient itself: autograd would spend a table on
    each lookup, or a merge on each pair of them. The model is therefore for training only.

    Args:
        model: The model to update.
        lr: The learning rate.
    """

    def __init__(self, model: Module, lr: float) -> None:
        self.lr = lr
        self.parameters = dict(model.named_parameters())
        self.squares = {name: torch.zeros_like(value) for name, value in self.parameters.items()}
        self.lookups: dict[str, list[tuple[Tensor, Tensor]]] = {name: [] for name in self.parameters}
        for name, module in model.named_modules():
            if isinstance(module, Embedding):
                module.register_forward_hook(partial(self._note, f"{name}.weight"))

    def _note(self, name: str, _: Module, arguments: tuple[Tensor], rows: Tensor) -> Tensor:
        if rows.requires_grad:
            rows = rows.detach().requires_grad_()
            self.lookups[name].append((arguments[0].flatten(), rows))
        return rows

    @torch.no_grad()
    def step(self) -> None:
        """Applies the gradients, and clears them."""
        for name, parameter in self.parameters.items():
            parts = [(ids, rows.grad.flatten(0, -2)) for ids, rows in self.lookups[name] if rows.grad is not None]
            if parameter.grad is not None:
                self._dense_step(parameter, parameter.grad, self.squares[name], parts)
            elif parts:
                self._sparse_step(parameter, self.squares[name], parts)
            parameter.grad, self.lookups[name] = None, []

    def _dense_step(self, parameter: Tensor, grad: Tensor, squares: Tensor, parts: list[tuple[Tensor, Tensor]]) -> None:
        for ids, values in parts:
            grad.index_add_(0, ids, values)
        options = {"lr": self.lr, "lr_decay": 0.0, "weight_decay": 0.0, "eps": _EPSILON, "maximize": False}
        steps = [parameter.new_zeros(())]
        adagrad([parameter], [add_up(grad)], [squares], steps, fused=parameter.is_cpu, **options)  # type: ignore[arg-type]

    def _sparse_step(self, parameter: Tensor, squares: Tensor, parts: list[tuple[Tensor, Tensor]]) -> None:
        rows = any_process(torch.cat([ids for ids, _ in parts]), len(parameter))
        grad = parameter.new_zeros(len(rows), parameter.shape[1])
        for ids, values in parts:
            grad.index_add_(0, torch.searchsorted(rows, ids.contiguous()), values)
        touched = squares.index_select(0, rows).addcmul_(add_up(grad), grad)
        squares.index_copy_(0, rows, touched)
        parameter.index_add_(0, rows, grad.div_(touched.sqrt_().add_(_EPSILON)).mul_(-self.lr))


@torch.no_grad()
def update_average(average: dict[str, Tensor], model: Module, count: int, share: float) -> None:
    """Folds the model's ``count``-th snapshot into a running mean of about the last ``share`` of all snapshots."""
    for name, parameter in model.named_parameters():
        average[name].lerp_(parameter, 1 / (1 + share * (count - 1)))
