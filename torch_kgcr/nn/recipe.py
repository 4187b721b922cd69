"""The settings of a training run, grouped by what they set."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from torch.nn import Module
from torch_geometric.data import Data

from torch_kgcr.arguments import checked
from torch_kgcr.errors import InputError, require_positive, unknown
from torch_kgcr.graph.edges import sizes_of
from torch_kgcr.nn.registry import architecture_named, build, learns_from_queries
from torch_kgcr.nn.regularizers.compile import MODES


@dataclass(frozen=True)
class _Settings:
    """A part of a recipe, each of whose settings has the type that it is declared with."""

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, checked(field.name, getattr(self, field.name), field.type))


@dataclass(frozen=True)
class ModelSettings(_Settings):
    """The model that is trained.

    Attributes:
        architecture: ``complex``, ``distmult``, ``cp``, ``transe``, ``rotate``, ``cible``, ``nbfnet``,
            ``ultra``, ``composite``, ``rules``, ``neurallp``, ``rnnlogic``; the solvers ``gnn-qe``, ``ultraquery``,
            ``betae``, ``cone`` and ``clmpt``; or a registered name.
        hidden_channels: The rank, or the width of a network.
        init_scale: The standard deviation of the initial embeddings.
        dropout: The share of the query vector that is dropped, or a solver's argument of that name.
        num_layers: The layers of NBFNet and ULTRA. With ``None``, here and below, the class's default holds.
        dependent: Whether NBFNet's message weights depend on the question's relation.
        max_length: The most atoms in the body of a rule.
        peers: The most peers of an entity in :class:`~torch_kgcr.nn.Composite`.
        ridge: Its penalty on the weights.
        discount: Its discount for entities with many links.
    """

    architecture: str = "complex"
    hidden_channels: int = 200
    init_scale: float = 1e-3
    dropout: float = 0.0
    num_layers: int | None = None
    dependent: bool | None = None
    max_length: int | None = None
    peers: int | None = None
    ridge: float | None = None
    discount: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(hidden_channels=self.hidden_channels, num_layers=self.num_layers, max_length=self.max_length)


@dataclass(frozen=True)
class Schedule(_Settings):
    """How the training loop runs, whatever it trains.

    Attributes:
        epochs: The passes over the training data.
        patience: Training ends after this many epochs without a better validation score.
        optimizer: The name of a class of ``torch.optim``, in any case.
        lr: The learning rate.
        average: The result is the mean of the weights over about this last share of the steps. With 0, the last step.
    """

    epochs: int = 100
    patience: int | None = None
    optimizer: str = "adagrad"
    lr: float = 0.1
    average: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, str):
            raise InputError("a recipe takes an optimiser by name, such as 'adam'; torch_kgcr.train takes a class too")
        super().__post_init__()
        require_positive(epochs=self.epochs, patience=self.patience, lr=self.lr)


@dataclass(frozen=True)
class BatchSettings(_Settings):
    """What a step sees.

    Attributes:
        batch_size: The facts in a step, over all processes. A link and its inverse are two facts.
        tails_per_row: How many facts with one head and relation go into a batch together.
        negatives: The random entities that a step scores beside the batch's own. With 0, it scores all.
            Under the binary loss, the false tails of each fact.
        hide_targets: Whether a model that reads the graph is kept from the links that the step asks it to predict.
        hide_pairs: Whether it is kept from every link between the same two entities too: NBFNet's ``remove_one_hop``.
        max_steps: An epoch ends after this many steps. With ``None``, it takes every fact.
        val_links: The validation links that judge an epoch. With ``None``, as many as need 2.5 × 10⁸ scores.
            With 0, the last epoch is kept.
    """

    batch_size: int = 100
    tails_per_row: int = 1
    negatives: int = 0
    hide_targets: bool = True
    hide_pairs: bool = False
    max_steps: int | None = None
    val_links: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(batch_size=self.batch_size, tails_per_row=self.tails_per_row)
        require_positive(max_steps=self.max_steps, val_links=self.val_links or None)


@dataclass(frozen=True)
class LossSettings(_Settings):
    """The loss: by default the cross-entropy over tails, and what is added to it.

    Attributes:
        n3: The weight of :class:`~torch_kgcr.nn.N3`.
        dura: The weight of :class:`~torch_kgcr.nn.DURA`.
        relation_weight: The weight of predicting each fact's relation as well
            (`Chen et al. 2021 <https://arxiv.org/abs/2110.02834>`_).
        relation_facts: The facts of a step that this term is estimated from. With ``None``, all.
        frequency_weight: From 0 to 1, how far a fact is weighted by the frequency of its tail.
        binary: Whether the loss is the binary cross-entropy of each fact and of its ``negatives`` instead.
        temperature: Those negatives count by the softmax of their logits over this.
    """

    n3: float = 0.0
    dura: float = 0.0
    relation_weight: float = 0.0
    relation_facts: int | None = None
    frequency_weight: float = 0.0
    binary: bool = False
    temperature: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(relation_facts=self.relation_facts, temperature=self.temperature)


@dataclass(frozen=True)
class CompilESettings(_Settings):
    """The :class:`~torch_kgcr.nn.CompilE` term of the loss.

    Attributes:
        compile: Its weight.
        modes: Its modes.
        neighbors: The most neighbours of a fact.
        skip_from: Facts with this many neighbours or more are skipped.
        max_facts: The facts of a step that its mean is estimated from.
        warmup: The epochs before it starts.
    """

    compile: float = 0.0
    modes: tuple[str, ...] = MODES
    neighbors: int = 10
    skip_from: int | None = 30
    max_facts: int | None = 128
    warmup: int = 0


@dataclass(frozen=True)
class FusionSettings(_Settings):
    """Whether and how the model becomes part of a :class:`~torch_kgcr.nn.Fusion`.

    Attributes:
        fusion: Whether it does.
        joined: Whether the fusion may ask if another link joins head and tail.
        evidence: The names of its sources of evidence. With ``None``, the default ones.
    """

    fusion: bool = False
    joined: bool = True
    evidence: tuple[str, ...] | None = None


@dataclass(frozen=True)
class QuerySettings(_Settings):
    """What only a solver that is trained on queries has. With ``None``, its class's default holds.

    Such a solver also takes ``negatives``, ``binary`` and ``temperature`` as its arguments.

    Attributes:
        mlp_channels: The width of the hidden layers of BetaE, ConE and CLMPT.
        margin: The margin of BetaE and ConE.
        pre_norm: Whether CLMPT normalises before each block, and not after.
        concat_layers: Whether GNN-QE's readout sees the states of all layers.
        weigh_by_answers: Whether a training query of GNN-QE counts by its number of answers.
        milestones: The shares of all steps after which the learning rate is multiplied by ``decay``.
        decay: That factor.
        val_queries: The classic validation queries of each of the 16 types that judge an epoch.
    """

    mlp_channels: int | None = None
    margin: float | None = None
    pre_norm: bool | None = None
    concat_layers: bool | None = None
    weigh_by_answers: bool | None = None
    milestones: tuple[float, ...] = ()
    decay: float = 1.0
    val_queries: int = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(decay=self.decay, val_queries=self.val_queries)


_PARTS = {
    "model": ModelSettings,
    "schedule": Schedule,
    "batches": BatchSettings,
    "loss": LossSettings,
    "composition": CompilESettings,
    "fusing": FusionSettings,
    "querying": QuerySettings,
}
_OWNERS = {field.name: part for part, kind in _PARTS.items() for field in fields(kind)}


@dataclass(frozen=True, init=False)
class Recipe:
    """Everything that decides the training of a link predictor or a solver, less the graph and the seed.

    A setting of any part can be given and read by its own name: ``Recipe(epochs=5).epochs``.

    Args:
        architecture: As in :class:`ModelSettings`.
        settings: Whole parts, single settings, and ``alternatives``.

    Attributes:
        model: A :class:`ModelSettings`.
        schedule: A :class:`Schedule`.
        batches: A :class:`BatchSettings`.
        loss: A :class:`LossSettings`.
        composition: A :class:`CompilESettings`.
        fusing: A :class:`FusionSettings`.
        querying: A :class:`QuerySettings`.
        alternatives: Sets of changes to the settings. Each is trained for a third of the epochs, as the recipe
            itself is, and the best by validation MRR goes on.

    Example:
        >>> Recipe(hidden_channels=64, n3=0.01).changed(epochs=5).schedule
        Schedule(epochs=5, patience=None, optimizer='adagrad', lr=0.1, average=0.0)
    """

    model: ModelSettings
    schedule: Schedule
    batches: BatchSettings
    loss: LossSettings
    composition: CompilESettings
    fusing: FusionSettings
    querying: QuerySettings
    alternatives: tuple[dict[str, Any], ...]

    def __init__(self, architecture: str | None = None, **settings: Any) -> None:
        settings |= {} if architecture is None else {"architecture": architecture}
        settings = {name: value.item() if isinstance(value, np.generic) else value for name, value in settings.items()}
        for name in settings.keys() - {*_OWNERS, *_PARTS, "alternatives"}:
            raise unknown("training setting", name, _OWNERS)
        for part, kind in _PARTS.items():
            if not isinstance(settings.get(part, kind()), kind):
                raise InputError(f"a recipe's {part} is a {kind.__name__}, not a {type(settings[part]).__name__}")
            own = {name: value for name, value in settings.items() if _OWNERS.get(name) == part}
            object.__setattr__(self, part, replace(settings.get(part, kind()), **own))
        alternatives = settings.get("alternatives", ())
        if not (isinstance(alternatives, list | tuple) and all(isinstance(one, dict) for one in alternatives)):
            raise InputError(f"alternatives must be a list of dictionaries of settings, got {alternatives!r}")
        object.__setattr__(self, "alternatives", tuple(alternatives))

    def __getattr__(self, name: str) -> Any:
        if name not in _OWNERS:
            raise AttributeError(f"a Recipe has no setting {name!r}")
        return getattr(getattr(self, _OWNERS[name]), name)

    def settings(self) -> dict[str, Any]:
        """Returns every setting by its own name, so that ``Recipe(**recipe.settings()) == recipe``."""
        flat = {name: value for part in _PARTS for name, value in asdict(getattr(self, part)).items()}
        return flat | {"alternatives": self.alternatives}

    def variants(self) -> list["Recipe"]:
        """Returns this recipe and its alternatives, each by itself."""
        return list(dict.fromkeys(replace(self, alternatives=(), **changes) for changes in ({}, *self.alternatives)))

    def changed(self, **settings: Any) -> "Recipe":
        """Returns this recipe with other ``settings``, which hold for its alternatives too."""
        others = tuple(
            {key: value for key, value in changes.items() if key not in settings} for changes in self.alternatives
        )
        return replace(replace(self, alternatives=others), **settings)

    def build(self, train: Data) -> Module:
        """Returns a new model for the training links ``train``, on their device."""
        num_nodes, num_relations = sizes_of(train)
        own = self.settings() if learns_from_queries(self.model.architecture) else asdict(self.model)
        offered = {name: value for name, value in own.items() if value is not None}
        offered |= {"num_nodes": num_nodes, "num_relations": num_relations, "train": train}
        with torch.device("cpu"):
            return build(architecture_named(self.model.architecture), offered).to(train.edge_index.device)
