"""A list of named stages that are run in turn, and timed."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from torch_kgcr import distributed
from torch_kgcr.progress import show_time


@dataclass
class Stage:
    """One step of fitting a model.

    Attributes:
        name: What it does, in a few words.
        work: The function that does it.
        seconds: How long it took, once it has run.
    """

    name: str
    work: Callable[[], object]
    seconds: float | None = None

    def run(self, progress: bool = False) -> None:
        """Does the work and, with ``progress``, shows how long it took."""
        start = time.perf_counter()
        self.work()
        self.seconds = time.perf_counter() - start
        show_time(self.name, self.seconds, progress and distributed.rank() == 0)

    def __repr__(self) -> str:
        return self.name if self.seconds is None else f"{self.name}: {self.seconds:.1f} s"
