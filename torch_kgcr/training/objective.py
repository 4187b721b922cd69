"""The training loss."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module, ModuleList

from torch_kgcr.graph import KnowledgeGraph, TripleIndex
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn import DURA, N3, CompilE, KGEModel
from torch_kgcr.nn.kge.scorer import as_real
from torch_kgcr.training.recipes import ARCHITECTURES, Recipe


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the processor has bfloat16 instructions. Emulated, it is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(capabilities.get(name, False) for name in ("amx_bf16", "avx512_bf16"))


class Objective(Module):
    """Cross-entropy over tails, with the extra terms that a recipe asks for."""

    def __init__(self, kg: KnowledgeGraph, index: TripleIndex, recipe: Recipe) -> None:
        super().__init__()
        self.index, self.recipe = index, recipe
        self.regularizers = ModuleList(
            kind(weight) for kind, weight in ((N3, recipe.n3), (DURA, recipe.dura)) if weight
        )
        self.composition = CompilE(
            kg.train, recipe.compile, recipe.modes, recipe.neighbors, recipe.skip_from, recipe.max_facts
        )
        self.epoch = 0
        frequency = torch.bincount(index.tails, minlength=index.num_nodes)
        self.tail_weight = 1 - recipe.frequency_weight * (1 - frequency / frequency.max())
        # On a small graph the casts cost more than the matmul gains, and distances would cancel to noise.
        factorizes = ARCHITECTURES[recipe.architecture].view == "factorization"
        self.use_bfloat16 = has_fast_bfloat16(index.device) and index.num_nodes >= 1000 and factorizes

    def backward(self, model: KGEModel, head: Tensor, rel: Tensor, tail: Tensor, share: float) -> Tensor:
        """Adds ``share`` of the gradient of these facts' mean loss to the model, and returns that share of the loss."""
        total = torch.zeros((), device=head.device)
        keys, row = self.index.key(head, rel).unique(return_inverse=True)
        weight = self.tail_weight[tail]
        weight = share * weight / weight.sum()
        candidates, column, log_weight = self._candidates(head, tail)
        parts = chunks(len(keys), fitting(12 * (model.num_nodes if candidates is None else len(candidates))))
        for part in parts:
            mine = slice(None) if len(parts) == 1 else (row >= part.start) & (row < part.stop)
            with torch.autocast(head.device.type, torch.bfloat16, self.use_bfloat16):
                scores = model.score_tails(*self.index.split_key(keys[part]), candidates)
            loss = _CrossEntropy.apply(scores, log_weight, row[mine] - part.start, column[mine], weight[mine])
            if part is parts[-1]:
                loss = loss + share * self._penalty(model, head, rel, tail)
            loss.backward()
            total += loss.detach()
        return total

    def _candidates(self, head: Tensor, tail: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        """The entities to score, each tail's column, and the log of how many entities each column stands for.

        The batch's own entities stand for themselves, and the random ones for all the rest.
        """
        if not self.recipe.negatives:
            return None, tail, None
        drawn = torch.randint(self.index.num_nodes, (self.recipe.negatives,), device=head.device)
        candidates, column = torch.cat([tail, head, drawn]).unique(return_inverse=True)
        own = torch.zeros_like(candidates, dtype=torch.bool).index_fill_(0, column[: 2 * len(tail)], True)
        stands_for = (self.index.num_nodes - own.sum()) / (~own).sum().clamp(min=1)
        return candidates, column[: len(tail)], torch.where(own, 0.0, stands_for.log())

    def _penalty(self, model: KGEModel, head: Tensor, rel: Tensor, tail: Tensor) -> Tensor | float:
        penalty = sum(regularizer(model, head, rel, tail) for regularizer in self.regularizers)
        if self.recipe.compile and self.epoch >= self.recipe.warmup:
            penalty = penalty + self.composition(model, head, rel, tail)
        if self.recipe.relation_weight:  # Predicting the relation too (Chen et al. 2021).
            heads, relations, tails = model.factors(
                head, torch.arange(2 * model.num_relations, device=rel.device), tail
            )
            scores = as_real(heads * tails) @ as_real(relations.conj()).T
            penalty = penalty + self.recipe.relation_weight * F.cross_entropy(scores, rel)
        return penalty


class _CrossEntropy(torch.autograd.Function):
    """Weighted cross-entropy with any number of targets a row. The scores' memory is reused for their gradient.

    It must enter the loss with a factor of 1: any other belongs in the weights.
    """

    @staticmethod
    def forward(ctx: Any, scores: Tensor, offset: Tensor | None, row: Tensor, column: Tensor, weight: Tensor) -> Tensor:
        work = scores.detach().float()
        if offset is not None:
            work += offset
        # The floor keeps denormal numbers, which slow a matmul down, out of the gradient.
        torch.softmax(work, dim=1, out=work).clamp_(min=1e-22)
        loss = -(work[row, column].log() * weight).sum()
        work.mul_(weight.new_zeros(len(work)).index_add_(0, row, weight)[:, None])
        work[row, column] -= weight
        ctx.gradient = work.to(scores.dtype)
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.gradient, None, None, None, None
