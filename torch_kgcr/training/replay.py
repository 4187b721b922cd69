"""Training steps as CUDA graphs."""

import warnings
from collections.abc import Callable, Hashable

import torch
from torch import Tensor


class Replay:
    """Records the kernels of a training step once, and launches them all in one call from then on.

    A step of an embedding is hundreds of tiny kernels, and Python takes longer to launch them than a GPU to run them.

    Args:
        device: A CUDA device.
    """

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)  # The default stream cannot be recorded.
        self.warmed_up: set[Hashable] = set()
        self.graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}

    def __call__(self, step: Callable[[Tensor], Tensor], batch: Tensor, kind: Hashable) -> Tensor:
        """Returns ``step(batch)``, which the next call may overwrite.

        Steps of one ``kind`` and batch size must launch the same kernels, with no host sync.
        """
        key = kind, len(batch)
        with torch.cuda.device(self.stream.device):
            if key not in self.warmed_up:  # The first run makes the optimiser's state and the libraries' handles.
                self.warmed_up.add(key)
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", ".*capturable=True")
                    return self._on_own_stream(lambda: step(batch))
            if key not in self.graphs:
                self._record(key, step, batch.clone())
            graph, own_batch, loss = self.graphs[key]
            own_batch.copy_(batch)
            graph.replay()
            return loss

    def _record(self, key: Hashable, step: Callable[[Tensor], Tensor], batch: Tensor) -> None:
        # The graphs never run at once and keep nothing from step to step, so they can share their memory.
        graph, pool = torch.cuda.CUDAGraph(), next((own.pool() for own, _, _ in self.graphs.values()), None)

        def recorded() -> Tensor:
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                return step(batch)
            finally:
                graph.capture_end()

        self.graphs[key] = graph, batch, self._on_own_stream(recorded)

    def _on_own_stream(self, work: Callable[[], Tensor]) -> Tensor:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            result = work()
        torch.cuda.current_stream().wait_stream(self.stream)
        return result
