"""The task of link prediction."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module

from torch_kgcr.errors import InputError
from torch_kgcr.evaluation.links import held_out_links, link_metrics, link_ranks, links_to_rank
from torch_kgcr.graph import KnowledgeGraph, TripleIndex, to_data, triples_of
from torch_kgcr.graph.edges import pair_keys, triple_keys, turned_forward
from torch_kgcr.graph.syncs import distinct, merge_repeats, tally
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn import CP, DURA, N3, CompilE, ComplEx, DistMult, KGEModel, RotatE, Scorer, TransE, as_scorer
from torch_kgcr.nn.modes import without_autocast
from torch_kgcr.nn.recipe import Recipe
from torch_kgcr.nn.regularizers.n3 import cubed_norms
from torch_kgcr.nn.vectors import as_real
from torch_kgcr.storage import digest
from torch_kgcr.training.batches import Batches
from torch_kgcr.training.cross_entropy import cross_entropy
from torch_kgcr.training.loop import Task

# The settings that identify a run, in the order that checkpoints have. The epochs do not: a run may be extended.
_IDENTITY = (
    "architecture hidden_channels epochs patience batch_size tails_per_row negatives lr init_scale dropout average n3 "
    "dura compile modes neighbors skip_from max_facts warmup relation_weight frequency_weight alternatives"
)
_PLAIN_EMBEDDINGS = (ComplEx, CP, DistMult, RotatE, TransE)
_RECORDED_NEIGHBORS = 16  # torch hands larger linear systems to MAGMA, which a CUDA graph may fail to record.


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the processor has bfloat16 instructions. Emulated, it is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()  # An older torch cannot tell.
    return device.type == "cpu" and any(capabilities.get(name, False) for name in ("amx_bf16", "avx512_bf16"))


class LinkTask(Task):
    """Cross-entropy over the tails of training facts, with the extra terms that a recipe asks for.

    Args:
        model: The predictor. One that reads the graph is bound once a step.
        kg: The graph.
        recipe: The settings.
        given: Whether the model is the user's. The recipe does not describe it then, so its weights identify the run.
    """

    def __init__(self, model: Module, kg: KnowledgeGraph, recipe: Recipe, given: bool = False) -> None:
        self.given = given
        self.module, self.kg, self.recipe, self.index = model, kg, recipe, TripleIndex(kg.train)
        if len(self.index.tails) == 0:
            raise InputError("the graph has no training links")
        self.facts = Batches(self.index, recipe.batches.batch_size, recipe.batches.tails_per_row)
        most = links_to_rank(kg.num_nodes, 2.5e8) if recipe.batches.val_links is None else recipe.batches.val_links
        self.val = held_out_links(model, kg, "val", most) if most else None
        self.known = TripleIndex(kg.full)
        self.sparse = isinstance(model, KGEModel)  # Only ours can score some tails, and so touch few rows.
        self.rebinds = hasattr(model, "bind") and getattr(model, "reads_targets", True)
        self.scorer = None if self.rebinds else as_scorer(model)

        loss, own = recipe.loss, recipe.composition
        if own.compile:  # Our own embeddings start tiny, which it cannot see after a warm-up.
            settings = own.compile, own.modes, own.neighbors, own.skip_from, own.max_facts
            self.composition = CompilE(kg.train, *settings, ease_in=not self.sparse)
        frequency = tally(self.index.tails, kg.num_nodes)
        self.tail_weight = 1 - loss.frequency_weight * (1 - frequency / frequency.max())
        # On a small graph the casts cost more than the matmul gains, and distances would cancel to noise.
        factorizes = isinstance(model, KGEModel) and model.view == "factorization"
        self.use_bfloat16 = has_fast_bfloat16(kg.device) and kg.num_nodes >= 1000 and factorizes
        self.composes = False

    def batches(self, epoch: int) -> Sequence[Tensor]:
        self.composes = self.recipe.composition.compile > 0 and epoch >= self.recipe.composition.warmup
        return self.facts.shuffle()[: self.recipe.batches.max_steps]

    def replayable(self) -> Hashable | None:
        # A user's model may have hooks or state of its own in Python, which a replay would skip.
        is_plain = type(self.module) in _PLAIN_EMBEDDINGS and not self.given
        return self.composes if is_plain and self.recipe.composition.neighbors <= _RECORDED_NEIGHBORS else None

    @contextmanager
    def step(self, batch: Tensor) -> Iterator[None]:
        if self.rebinds:
            links, sizes = triples_of(self.kg.train), (self.kg.num_nodes, self.kg.num_relations)
            facts = torch.stack(self.facts.facts(batch))
            if self.recipe.batches.hide_pairs:
                links = links[:, ~torch.isin(pair_keys(links, sizes[0]), pair_keys(facts, sizes[0]))]
            elif self.recipe.batches.hide_targets:
                targets = turned_forward(facts, sizes[1])
                links = links[:, ~torch.isin(triple_keys(links, *sizes), triple_keys(targets, *sizes))]
            self.scorer = as_scorer(self.module, to_data(links, *sizes))
        yield

    def losses(self, batch: Tensor) -> Iterator[Tensor]:
        scorer, (head, rel, tail) = self.scorer, self.facts.facts(batch)
        assert scorer is not None
        keys, row, _ = merge_repeats(self.index.key(head, rel))
        weight = self.tail_weight[tail]
        weight = weight / weight.sum()
        candidates, column, log_weight = self._candidates(head, tail)
        if self.use_bfloat16:  # A CPU compiles and keeps a kernel for each shape, and a GPU wants aligned ones.
            keys = F.pad(keys, (0, -len(keys) % 32))
            if candidates is not None and log_weight is not None:
                extra = (0, -len(candidates) % 128)
                candidates, log_weight = F.pad(candidates, extra), F.pad(log_weight, extra, value=-torch.inf)
        height = self.rows_at_once(len(keys), scorer.num_nodes if candidates is None else len(candidates))
        for part in (parts := chunks(len(keys), height)):
            own_weight = weight if len(parts) == 1 else weight * ((row >= part.start) & (row < part.stop))
            rows = self.index.split_key(keys[part])
            with (
                torch.autocast(head.device.type, torch.bfloat16) if self.use_bfloat16 else without_autocast(head.device)
            ):
                scores = scorer.score_tails(*rows) if candidates is None else scorer.score_tails(*rows, candidates)  # type: ignore[call-arg]
            scores = scores if log_weight is None else scores + log_weight
            loss = cross_entropy(scores, (row - part.start).clamp(0, len(scores) - 1), column, own_weight)
            yield loss + self._penalty(scorer, head, rel, tail) if part is parts[-1] else loss

    def rows_at_once(self, rows: int, columns: int) -> int:
        """How many of a step's rows are scored and differentiated together."""
        # The pieces of a user's bound model would share its encoder's graph, which the first backward pass frees.
        return getattr(self.scorer, "rows_at_once", rows if self.rebinds else fitting(16 * columns, self.index.device))

    def _candidates(self, head: Tensor, tail: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        """The entities to score, each tail's column, and the log of how many entities each column stands for.

        The batch's own entities stand for themselves, and the random ones for all the rest.
        """
        if not (self.sparse and self.recipe.batches.negatives):
            return None, tail, None
        drawn = torch.randint(self.index.num_nodes, (self.recipe.batches.negatives,), device=head.device)
        candidates, column, count = distinct(torch.cat([tail, head, drawn]))
        own = torch.zeros_like(candidates, dtype=torch.bool).index_fill_(0, column[: 2 * len(tail)], True)
        stands_for = (self.index.num_nodes - own.sum()) / (~own & (count > 0)).sum().clamp(min=1)
        log_weight = (stands_for.clamp(min=1).log() * ~own).masked_fill(count == 0, -torch.inf)
        return candidates, column[: len(tail)], log_weight

    def _penalty(self, scorer: Scorer, head: Tensor, rel: Tensor, tail: Tensor) -> Tensor | float:
        loss, facts = self.recipe.loss, (head, rel, tail)
        terms = [DURA(loss.dura)(scorer, *facts)] if loss.dura else []
        if loss.n3 and self.sparse:  # Our factors are lookups, so each distinct one is needed once.
            ids, _, counts = zip(*map(merge_repeats, facts), strict=True)
            cubes = sum((cubed_norms(f) * count).sum() for f, count in zip(scorer.factors(*ids), counts, strict=True))
            terms.append(loss.n3 / len(head) * cubes)
        elif loss.n3:
            terms.append(N3(loss.n3)(scorer, *facts))
        if self.composes:
            terms.append(self.composition(scorer, *facts))
        if loss.relation_weight:
            # Facts of one row stand together, so even steps through the batch cover its rows best.
            head, rel, tail = (part[:: -(-len(part) // (loss.relation_facts or len(part)))] for part in facts)
            every = torch.arange(2 * scorer.num_relations, device=rel.device)
            heads, relations, tails = scorer.factors(head[:, None], every[None], tail[:, None])
            scores = as_real((heads * tails).conj()).squeeze(1) @ as_real(relations).squeeze(0).T
            terms.append(loss.relation_weight * F.cross_entropy(scores, rel))
        return sum(terms)

    def validate(self, module: Module) -> float:
        if self.val is None:
            return torch.nan
        return link_metrics(link_ranks(module, self.known, self.val, observed=self.kg.train))["mrr"]

    def identity(self, seed: int) -> str:
        identity = run_identity(self.kg, self.recipe, seed)
        return digest(identity, self.module.state_dict().values()) if self.given else identity


def run_identity(kg: KnowledgeGraph, recipe: Recipe, seed: int) -> str:
    """What tells one training run from another."""
    settings, usual = recipe.settings() | {"epochs": 0}, Recipe().settings()
    described = {name: settings[name] for name in _IDENTITY.split()}
    described |= {name: value for name, value in settings.items() if value != usual[name]}
    return digest([described, seed, kg.num_nodes, kg.num_relations], [triples_of(kg.train), triples_of(kg.val)])
