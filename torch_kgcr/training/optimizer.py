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
from torch_kgcr.graph.syncs import merge_repeats, sizes_are_free
from torch_kgcr.nn.recipe import Schedule

OptimizerFactory = Callable[..., Optimizer]
_EPSILON = 1e-10


def pop_factory(settings: dict[str, Any]) -> OptimizerFactory | None:
    """Takes the optimiser out of some settings if it is a class or a function. A name stays, for the recipe."""
    return settings.pop("optimizer") if callable(settings.get("optimizer")) else None


def optimizer_named(name: str) -> type[Optimizer]:
    """The class of ``torch.optim`` that has a name, in any case."""
    kinds = {
        own.lower(): kind
        for own, kind in vars(torch.optim).items()
        if isinstance(kind, type) and issubclass(kind, Optimizer) and kind is not Optimizer
    }
    if name.lower() not in kinds:
        raise unknown("optimizer", name, kinds)
    return kinds[name.lower()]


def make_optimizer(module: Module, schedule: Schedule, factory: OptimizerFactory | None, sparse: bool) -> Optimizer:
    """The optimiser of a factory or, without one, of a schedule. A class is given the schedule's rate."""
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if not parameters:
        raise InputError(f"{type(module).__name__} has no parameter to train")
    if factory is None:
        factory = optimizer_named(schedule.optimizer)
        factory = RowAdagrad if factory is torch.optim.Adagrad and sparse else factory
    try:
        return factory(parameters, lr=schedule.lr) if isinstance(factory, type) else factory(parameters)
    except ValueError as error:
        raise InputError(f"this optimiser cannot train {type(module).__name__}: {error}") from error


def replayable_options(device: torch.device) -> dict[str, Any]:
    """The options under which a :class:`Trainer` can replay the steps of torch's Adam or AdamW on a device."""
    return {"capturable": True, "fused": True} if device.type == "cuda" and world_size() == 1 else {}


class RowAdagrad(Optimizer):
    """``torch.optim.Adagrad`` that updates only the rows which a step looked up. torch's sparse version is slow."""

    capturable = True

    def __init__(self, parameters: Iterable[Parameter], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})
        for parameter in self.param_groups[0]["params"]:
            self.state[parameter] = {"sum": torch.zeros_like(parameter)}
        self._lookups: dict[Tensor, list[tuple[Tensor, Tensor]]] = defaultdict(list)

    @contextmanager
    def watching(self, model: Module) -> Iterator[None]:
        """Makes each lookup in a model's embeddings a leaf during a block, whose gradient the step will use.

        Autograd would spend a table on each lookup, or a merge on each pair of them.
        """

        def note(table: Module, arguments: tuple[Tensor, ...], rows: Tensor) -> Tensor:
            if rows.requires_grad:
                rows = rows.detach().requires_grad_()
                self._lookups[table.get_parameter("weight")].append((arguments[0].flatten(), rows))
            return rows

        self._lookups.clear()
        hooks = [module.register_forward_hook(note) for module in model.modules() if isinstance(module, Embedding)]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        loss = closure()
        with torch.no_grad():
            for parameter in self.param_groups[0]["params"]:
                self._step(parameter)
        return loss

    def _step(self, parameter: Tensor) -> None:
        """Updates a parameter by its own gradient and those of its lookups, summed over the processes."""
        parts = [(ids, rows.grad.flatten(0, -2)) for ids, rows in self._lookups[parameter] if rows.grad is not None]
        del self._lookups[parameter]
        grad, squares, none = parameter.grad, self.state[parameter]["sum"], parameter.new_empty(0, dtype=torch.long)
        dense, used = grad is not None, bool(parts)
        if world_size() > 1:  # A process whose share of the batch is empty has no gradient.
            dense, used = add_up(none.new_tensor([dense, used])).tolist()
        if not (dense or used):
            return
        if not dense:
            ids = torch.cat([none, *(ids for ids, _ in parts)])
            rows = any_process(ids, len(parameter)) if world_size() > 1 else merge_repeats(ids)[0]
        if dense or 2 * len(rows) > len(parameter):  # The whole table in place then beats gathering and scattering.
            self._update(parameter, _added(torch.zeros_like(parameter) if grad is None else grad, parts), squares)
            return
        rows, grad = rows.sort().values, parameter.new_zeros(len(rows), parameter.shape[1])
        grad = _added(grad, [(torch.searchsorted(rows, ids.contiguous()), values) for ids, values in parts])
        parts.clear()  # The update then reuses their memory, in place of faulting in new pages.
        if not sizes_are_free(rows):  # The repeats of a row must write what its first place does.
            grad = grad.index_select(0, torch.searchsorted(rows, rows))
        weights, sums = parameter.index_select(0, rows), squares.index_select(0, rows)
        self._update(weights, grad, sums)
        parameter.index_copy_(0, rows, weights)
        squares.index_copy_(0, rows, sums)

    def _update(self, weights: Tensor, grad: Tensor, squares: Tensor) -> None:
        rate = self.param_groups[0]["lr"]
        if weights.is_cpu:  # torch fuses Adagrad on a CPU. Elsewhere it would wait for its count of steps.
            options = {"lr_decay": 0.0, "weight_decay": 0.0, "eps": _EPSILON, "maximize": False, "fused": True}
            adagrad([weights], [grad], [squares], [weights.new_zeros(())], lr=rate, **options)  # type: ignore[arg-type]
        else:
            weights.addcdiv_(grad, squares.addcmul_(grad, grad).sqrt().add_(_EPSILON), value=-rate)


def _added(grad: Tensor, parts: list[tuple[Tensor, Tensor]]) -> Tensor:
    for rows, values in parts:
        grad.index_add_(0, rows, values)
    return add_up(grad)
