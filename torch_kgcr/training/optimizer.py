"""Optimisers by name, and an Adagrad that touches only the rows of an embedding that a step used."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Embedding, Module, Parameter
from torch.optim import Optimizer
from torch.optim.adagrad import adagrad

from torch_kgcr.distributed import add_up, any_process, world_size
from torch_kgcr.errors import InputError, unknown
from torch_kgcr.nn.recipe import Schedule

OptimizerFactory = Callable[..., Optimizer]


def pop_factory(settings: dict[str, Any]) -> OptimizerFactory | None:
    """Takes the optimiser out of some settings if it is a class or a function. A name stays, for the recipe."""
    return settings.pop("optimizer") if callable(settings.get("optimizer")) else None


def make_optimizer(module: Module, schedule: Schedule, factory: OptimizerFactory | None, sparse: bool) -> Optimizer:
    """The optimiser of a factory or, without one, of a schedule. A class is given the schedule's rate."""
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if not parameters:
        raise InputError(f"{type(module).__name__} has no parameter to train")
    if factory is None:
        kinds = {
            name.lower(): kind
            for name, kind in vars(torch.optim).items()
            if isinstance(kind, type) and issubclass(kind, Optimizer) and kind is not Optimizer
        }
        if (factory := kinds.get(schedule.optimizer.lower())) is None:
            raise unknown("optimizer", schedule.optimizer, kinds)
        factory = RowAdagrad if factory is torch.optim.Adagrad and sparse else factory
    try:
        return factory(parameters, lr=schedule.lr) if isinstance(factory, type) else factory(parameters)
    except ValueError as error:
        raise InputError(f"this optimiser cannot train {type(module).__name__}: {error}") from error


class RowAdagrad(Optimizer):
    """``torch.optim.Adagrad`` for the gradients of :func:`row_gradients`, on which torch's own is slow."""

    def __init__(self, parameters: Iterable[Parameter], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})
        for parameter in self.param_groups[0]["params"]:
            self.state[parameter] = {"sum": torch.zeros_like(parameter)}

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        loss = closure()
        with torch.no_grad():
            for parameter in (p for p in self.param_groups[0]["params"] if p.grad is not None):
                grad, squares = parameter.grad, self.state[parameter]["sum"]
                if not grad.is_sparse:
                    self._update(parameter, grad, squares)
                    continue
                rows = grad.indices()[0]
                weights, sums = parameter.index_select(0, rows), squares.index_select(0, rows)
                self._update(weights, grad.values(), sums)
                parameter.index_copy_(0, rows, weights)
                squares.index_copy_(0, rows, sums)
        return loss

    def _update(self, weights: Tensor, grad: Tensor, squares: Tensor) -> None:
        options = {"lr_decay": 0.0, "weight_decay": 0.0, "eps": 1e-10, "maximize": False, "fused": weights.is_cpu}
        adagrad([weights], [grad], [squares], [weights.new_zeros(())], lr=self.param_groups[0]["lr"], **options)  # type: ignore[arg-type]


@contextmanager
def row_gradients(model: Module) -> Iterator[None]:
    """Leaves an embedding that a block only looks up with a sparse gradient. All are summed over the processes.

    Autograd would spend a table on each lookup, or a merge on each pair of them. Here the rows of a lookup are a leaf.
    """
    lookups: dict[Tensor, list[tuple[Tensor, Tensor]]] = defaultdict(list)

    def note(table: Module, arguments: tuple[Tensor, ...], rows: Tensor) -> Tensor:
        if rows.requires_grad:
            rows = rows.detach().requires_grad_()
            lookups[table.get_parameter("weight")].append((arguments[0].flatten(), rows))
        return rows

    hooks = [module.register_forward_hook(note) for module in model.modules() if isinstance(module, Embedding)]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
    for parameter in (parameter for parameter in model.parameters() if parameter.requires_grad):
        parts = [(ids, rows.grad.flatten(0, -2)) for ids, rows in lookups[parameter] if rows.grad is not None]
        parameter.grad = _summed(parameter, parts)


def _summed(parameter: Tensor, parts: list[tuple[Tensor, Tensor]]) -> Tensor | None:
    grad, none = parameter.grad, parameter.new_empty(0, dtype=torch.long)
    dense, used = grad is not None, bool(parts)
    if world_size() > 1:  # A process whose share of the batch is empty has no gradient.
        dense, used = add_up(none.new_tensor([dense, used])).tolist()
    if dense:
        return _added(torch.zeros_like(parameter) if grad is None else grad, parts)
    if not used:
        return None
    rows = any_process(torch.cat([none, *(ids for ids, _ in parts)]), len(parameter))
    if 2 * len(rows) > len(parameter):  # Updating the whole table in place then beats gathering and scattering.
        return _added(torch.zeros_like(parameter), parts)
    grad = parameter.new_zeros(len(rows), parameter.shape[1])
    grad = _added(grad, [(torch.searchsorted(rows, ids.contiguous()), values) for ids, values in parts])
    return torch.sparse_coo_tensor(
        rows[None], grad, parameter.shape, device=grad.device, check_invariants=False, is_coalesced=True
    )


def _added(grad: Tensor, parts: list[tuple[Tensor, Tensor]]) -> Tensor:
    for rows, values in parts:
        grad.index_add_(0, rows, values)
    return add_up(grad)
