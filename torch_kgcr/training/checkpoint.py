"""The state of an optimiser as JSON and tensors, for a checkpoint."""

from typing import Any

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from torch_kgcr.nn.recipe import Schedule
from torch_kgcr.storage import digest


def pack(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Nested dictionaries and lists as JSON, in which each tensor is the name that it is given in ``tensors``."""
    if isinstance(value, Tensor):
        tensors[name := f"state.{len(tensors)}"] = value
        return {"tensor": name}
    if isinstance(value, dict):
        return {key: pack(item, tensors) for key, item in value.items()}
    return [pack(item, tensors) for item in value] if isinstance(value, list | tuple) else value


def unpack(value: Any, tensors: dict[str, Tensor]) -> Any:
    """The inverse of :func:`pack`."""
    if isinstance(value, dict):
        if value.keys() == {"tensor"}:
            return tensors[value["tensor"]].clone()  # In the file it is not aligned, and sums would round otherwise.
        return {int(key) if key.isdigit() else key: unpack(item, tensors) for key, item in value.items()}
    return [unpack(item, tensors) for item in value] if isinstance(value, list) else value


def group_options(optimizer: Optimizer) -> list[dict[str, Any]]:
    """The rate, the momentum and the other options of each group of parameters, which a scheduler may change."""
    return [{key: value for key, value in group.items() if key != "params"} for group in optimizer.param_groups]


def setup_digest(schedule: Schedule, optimizer: Optimizer, scheduler: LRScheduler | None, module: Module) -> str:
    """What tells two ways of training one task apart, before the first step."""
    plain = int | float | str
    modules = [
        [
            type(part).__name__,
            {
                key: value
                for key, value in vars(part).items()
                if isinstance(value, plain) and key != "training" and key[0] != "_"
            },
        ]
        for part in module.modules()
    ]
    ways = [schedule, type(optimizer), group_options(optimizer), type(scheduler), scheduler and scheduler.state_dict()]
    return digest([repr(ways), modules], [])


def state_by_name(optimizer: Optimizer, module: Module) -> dict[str, Any]:
    """What an optimiser keeps for each of a module's parameters."""
    return {name: optimizer.state[value] for name, value in module.named_parameters() if value in optimizer.state}


def load_by_name(optimizer: Optimizer, module: Module, saved: dict[Any, Any]) -> None:
    """The inverse of :func:`state_by_name`."""
    names = {parameter: name for name, parameter in module.named_parameters()}
    saved, whole = {str(name): state for name, state in saved.items()}, optimizer.state_dict()
    for i, parameter in enumerate(parameter for group in optimizer.param_groups for parameter in group["params"]):
        if names[parameter] in saved:
            whole["state"][i] = whole["state"].get(i, {}) | saved[names[parameter]]
    optimizer.load_state_dict(whole)
