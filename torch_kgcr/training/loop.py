"""The training loop."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from torch_kgcr import distributed
from torch_kgcr.errors import InputError
from torch_kgcr.nn.modes import device_of
from torch_kgcr.nn.recipe import Schedule
from torch_kgcr.progress import track
from torch_kgcr.storage import digest, group, prefixed, read_tensors, write_tensors
from torch_kgcr.training.checkpoint import group_options, load_by_name, pack, setup_digest, state_by_name, unpack
from torch_kgcr.training.optimizer import OptimizerFactory, RowAdagrad, make_optimizer
from torch_kgcr.training.replay import Replay

SNAPSHOTS_PER_EPOCH = 4


class Task(ABC):
    """What a :class:`Trainer` trains: a module, its batches, a loss and a validation score.

    Attributes:
        module: The module whose parameters are trained.
        sparse: Whether a step reads only some rows of its ``Embedding`` modules, and only by calling them.
    """

    module: Module
    sparse = False

    @abstractmethod
    def batches(self, epoch: int) -> Sequence[Tensor]:
        """Returns the ``[B]`` example numbers of each step of an ``epoch``. Draw them from torch's global generator."""

    @abstractmethod
    def losses(self, batch: Tensor) -> Iterator[Tensor]:
        """Yields scalars that sum to the mean loss of ``batch``. Each is differentiated before the next is made."""

    @abstractmethod
    def validate(self, module: Module) -> float:
        """Returns the validation score of ``module``, which is the task's or an average of it.

        Higher is better. With NaN, the last epoch is kept.
        """

    def step(self, batch: Tensor) -> AbstractContextManager[object]:
        """Returns a context for the step of a whole ``batch``, of which :meth:`losses` gets this process's share."""
        return nullcontext()

    def replayable(self) -> Hashable | None:
        """Returns ``None``, unless a GPU may record this epoch's steps once and replay them as a CUDA graph.

        Then it is a key. Steps with the same key and batch size must launch the same kernels, make no host sync, and
        change nothing in Python. The optimiser must be ``capturable`` too.
        """
        return None

    def identity(self, seed: int) -> str:
        """Returns what tells a run with this ``seed`` from any other, so that only the same resumes a checkpoint."""
        return digest([type(self).__name__, seed], self.module.state_dict().values())


class Trainer:
    """The one training loop. It gives a task its optimiser, weight averaging, checkpoints and ``torchrun``.

    Inside :func:`~torch_kgcr.distributed.shared`, the processes split each batch and add up their gradients.

    Args:
        task: The task.
        schedule: The epochs, the optimiser's name and rate, and the averaging.
        seed: The random seed. An epoch's draws depend on it and on the epoch alone, so that a run can resume.
        optimizer: In place of the schedule's: a class of ``torch.optim``, or a function from parameters to one.
        scheduler: A function from the optimiser to a learning rate scheduler, which is advanced after each step.
            ``ReduceLROnPlateau`` is advanced after each epoch, with the validation score.

    Attributes:
        history: The ``epoch``, ``loss`` and ``val_mrr`` (the validation score) of each finished epoch.

    Example:
        >>> class Mean(Task):
        ...     module, data = torch.nn.Linear(1, 1), torch.arange(10.0)
        ...     def batches(self, epoch):
        ...         return torch.randperm(10).split(5)
        ...     def losses(self, batch):
        ...         yield (self.module.bias - self.data[batch]).square().mean()
        ...     def validate(self, module):
        ...         return -abs(module.bias.item() - 4.5)
        >>> trainer = Trainer(Mean(), Schedule(epochs=30, optimizer="sgd"))
        >>> trainer.run()
        >>> round(trainer.best().bias.item(), 1)
        4.5
    """

    def __init__(
        self,
        task: Task,
        schedule: Schedule,
        seed: int = 0,
        optimizer: OptimizerFactory | None = None,
        scheduler: Callable[[Optimizer], LRScheduler] | None = None,
    ) -> None:
        self.task, self.schedule, self.seed, self.module = task, schedule, seed, task.module
        self.optimizer = make_optimizer(self.module, schedule, optimizer, task.sparse)
        self.scheduler = None if scheduler is None else scheduler(self.optimizer)
        self.history: list[dict[str, float]] = []
        self._average = deepcopy(self.module) if schedule.average else self.module
        self._best = {name: value.clone() for name, value in self.module.state_dict().items()}
        self._identity = task.identity(seed)
        self._by_name = optimizer is None and scheduler is None  # Then a recipe says all, as it did in format 1.
        self._setup = setup_digest(replace(schedule, epochs=1), self.optimizer, self.scheduler, self.module)
        self._device = device_of(self.module, torch.device("cpu"))
        self._replay: Replay | None = None

    @property
    def best_score(self) -> float:
        """The best validation score so far."""
        return max((row["val_mrr"] for row in self.history), default=-math.inf)

    def best(self) -> Module:
        """Ends the training. Returns the task's module in evaluation mode, with the weights of the best epoch."""
        self.module.load_state_dict(self._best)
        self.module.zero_grad()
        self._replay = None
        return self.module.eval()

    def run(self, epochs: int | None = None, checkpoint: str | Path | None = None, progress: bool = False) -> None:
        """Trains on, and leaves torch's random state as it was. After Ctrl-C, :meth:`best` still holds.

        Args:
            epochs: The epochs to have done in all, unless the patience runs out. By default, the schedule's.
            checkpoint: A file that is written after each epoch. The same run resumes from it, to the same result.
            progress: Whether to show a bar.
        """
        epochs, leads = epochs or self.schedule.epochs, distributed.rank() == 0
        if checkpoint is not None and Path(checkpoint).exists():
            self._resume(Path(checkpoint), epochs)
        for epoch in track(range(len(self.history), epochs), "Training", progress and leads):
            scores = [row["val_mrr"] for row in self.history if not math.isnan(row["val_mrr"])]
            if scores and epoch - 1 - scores.index(max(scores)) >= (self.schedule.patience or math.inf):
                break
            with seeded(self.seed, self._device):
                loss = self.epoch(epoch)
                score = distributed.agreed(self.task.validate(self._average))  # All must stop in the same epoch.
            if isinstance(self.scheduler, ReduceLROnPlateau):
                self.scheduler.step(score if self.scheduler.mode == "max" else -score)
            if not score <= self.best_score or not self.history:
                self._best = {name: value.clone() for name, value in self._average.state_dict().items()}
            self.history.append({"epoch": epoch + 1, "loss": loss, "val_mrr": score})
            if checkpoint is not None and leads:
                self._save(Path(checkpoint))

    def epoch(self, epoch: int) -> float:
        """Makes one pass, as the ``epoch`` of that number from 0. Returns the mean loss of its steps."""
        _seed(hash((self.seed, epoch)), self._device)
        batches = self.task.batches(epoch)
        _seed(hash((self.seed, epoch, distributed.rank())), self._device)
        snapshots = {len(batches) * (i + 1) // SNAPSHOTS_PER_EPOCH for i in range(SNAPSHOTS_PER_EPOCH)} - {0}
        taken, total = epoch * len(snapshots), torch.zeros((), device=self._device)
        self.module.train()
        for step, batch in enumerate(batches, start=1):
            total += self._step(batch)
            if not isinstance(self.scheduler, ReduceLROnPlateau | None):
                self.scheduler.step()
            if self.schedule.average and step in snapshots:
                taken += 1
                self._fold_into_average(1 / (1 + self.schedule.average * (taken - 1)))
        if distributed.world_size() > 1:  # Each process has gathered statistics of its own.
            for buffer in (
                value for module in dict.fromkeys([self.module, self._average]) for value in _float_buffers(module)
            ):
                distributed.add_up(buffer).div_(distributed.world_size())
        if not math.isfinite(loss := float(total) / len(batches)):
            raise InputError(f"training diverged in epoch {epoch + 1}: the loss is {loss}; lower the rate, lr")
        return loss

    def _step(self, batch: Tensor) -> Tensor:
        """Updates the parameters by one batch, and returns its loss."""

        def step(batch: Tensor) -> Tensor:
            return self.optimizer.step(partial(self._gradients, batch))  # type: ignore[arg-type, return-value]

        capturable = getattr(self.optimizer, "capturable", self.optimizer.defaults.get("capturable"))
        alone = batch.is_cuda and self.scheduler is None and distributed.world_size() == 1
        if not (capturable and alone) or (kind := self.task.replayable()) is None:
            return step(batch)
        self._replay = self._replay or Replay(batch.device)
        return self._replay(step, batch, kind)

    def _gradients(self, batch: Tensor) -> Tensor:
        """Leaves the gradient of a batch's mean loss in the parameters, and returns that loss."""
        self.module.zero_grad()
        mine = batch.tensor_split(distributed.world_size())[distributed.rank()]
        total, share = torch.zeros((), device=self._device), len(mine) / len(batch)
        by_row = isinstance(self.optimizer, RowAdagrad)
        with self.task.step(batch), self.optimizer.watching(self.module) if by_row else nullcontext():  # type: ignore[attr-defined]
            for loss in self.task.losses(mine) if len(mine) else ():
                (loss * share).backward()
                total += loss.detach() * share
        for parameter in () if by_row else (p for part in self.optimizer.param_groups for p in part["params"]):
            if distributed.world_size() > 1:
                grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.to_dense()
                parameter.grad = distributed.add_up(grad)
            if isinstance(self.optimizer, torch.optim.SparseAdam) and parameter.grad is not None:
                parameter.grad = parameter.grad.to_sparse(min(1, parameter.dim()))
        return distributed.add_up(total)

    @torch.no_grad()
    def _fold_into_average(self, weight: float) -> None:
        for mean, value in zip(self._average.state_dict().values(), self.module.state_dict().values(), strict=True):
            mean.lerp_(value, weight) if mean.is_floating_point() or mean.is_complex() else mean.copy_(value)

    def _save(self, path: Path) -> None:
        tensors = prefixed("model", self.module.state_dict()) | prefixed("best", self._best)
        if self.schedule.average:
            tensors |= prefixed("average", self._average.state_dict())
        state = {
            "optimizer": state_by_name(self.optimizer, self.module),
            "groups": group_options(self.optimizer),
            "scheduler": self.scheduler and self.scheduler.state_dict(),
        }
        about = {"run": self._identity, "setup": self._setup, "history": self.history} | pack(state, tensors)
        write_tensors(path, "checkpoint", tensors, about)

    def _resume(self, path: Path, epochs: int) -> None:
        tensors, about = read_tensors(path, "checkpoint")
        setup = about["setup"] or (self._setup if self._by_name else None)
        if (about["run"], setup) != (self._identity, self._setup) or len(about["history"]) > epochs:
            return
        self.history, state = about["history"], unpack(about, tensors)
        self._replay = None  # The optimiser's state will be in other tensors.
        self._best |= group(tensors, "best")
        for name, module in (("model", self.module), ("average", self._average)):
            module.load_state_dict(module.state_dict() | group(tensors, name))
        load_by_name(self.optimizer, self.module, state["optimizer"])
        for options, saved in zip(self.optimizer.param_groups, state["groups"], strict=False):
            options.update(saved)
        if self.scheduler is not None:
            self.scheduler.load_state_dict(state["scheduler"])


def _float_buffers(module: Module) -> list[Tensor]:
    saved = module.state_dict()
    return [value for name, value in module.named_buffers() if name in saved and value.is_floating_point()]


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds the CPU and a device for the length of a block, and then puts their random states back."""
    states = [(generator, generator.get_state()) for generator in _generators(device)]
    _seed(seed, device)
    try:
        yield
    finally:
        for generator, state in states:
            generator.set_state(state)


def _seed(seed: int, device: torch.device) -> None:
    """``torch.manual_seed``, which would reseed every other GPU too."""
    for generator in _generators(device):
        generator.manual_seed(seed)
    if device.type == "mps":
        torch.mps.manual_seed(seed)


def _generators(device: torch.device) -> list[torch.Generator]:
    if device.type != "cuda":
        return [torch.default_generator]
    torch.cuda.init()
    number = torch.cuda.current_device() if device.index is None else device.index
    return [torch.default_generator, torch.cuda.default_generators[number]]
