"""Training a link predictor or a solver."""

from pathlib import Path
from typing import Any

from torch.nn import Module
from torch_geometric.data import Data

from torch_kgcr.graph import KnowledgeGraph, QuerySet
from torch_kgcr.nn.recipe import Recipe
from torch_kgcr.training.pipeline import Pipeline


def train(
    kg: KnowledgeGraph | Data,
    recipe: str | Recipe = "default",
    *,
    model: Module | None = None,
    start: Module | None = None,
    queries: QuerySet | None = None,
    all_links: bool = False,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    progress: bool = False,
    **settings: Any,
) -> Any:
    """Trains a link predictor or a solver on ``kg.train``.

    Training runs on the device of a given ``model`` or ``start``, and otherwise on the graph's.

    Args:
        kg: The graph. Its test links serve only as the filter of validation ranks.
        recipe: A :class:`~torch_kgcr.training.Recipe`, or a name that :func:`~torch_kgcr.training.make_recipe` knows.
        model: A model to train in place: anything that :func:`~torch_kgcr.as_scorer` takes. One that reads the graph
            is bound in each step to the training links that the step does not predict. By default, the recipe's.
        start: A trained model to go on from, which stays as it is. The graph must have its old links too, and
            may have new links and, for an embedding or its fusion, new entities and relations. The result numbers
            those after the old ones: see :meth:`Record.align`. An embedding trains for few epochs at a low rate, and
            a fusion is not fitted again. Where that would be wrong, as after links were deleted, the model is trained
            anew by its own recipe. Without new links or ``settings``, its weights do not change.
            CLMPT may start from a ComplEx, and UltraQuery from an ULTRA.
        queries: For a solver such as ``architecture="betae"``, its training queries. By default it draws its own.
        all_links: Whether the model, once it is measured, is trained on the held-out links too. It is then for use:
            ``record.held_out`` keeps the metrics from before, and evaluation refuses it.
        seed: The random seed for the initial embeddings and for every draw.
        checkpoint: A file that is written after each epoch. Later stages write files beside it. The same run resumes
            from them, to the same result.
        progress: Whether to show bars, and the time of each stage of the :class:`~torch_kgcr.training.Pipeline`.
        settings: Settings of the recipe to change, such as ``epochs=10`` or ``architecture="rotate"``. ``optimizer``
            may also be a class of ``torch.optim``, or a function from parameters to an optimiser.

    Returns:
        The model of the best epoch by validation MRR, in evaluation mode, with a :class:`~torch_kgcr.training.Record`
        as its ``record``. After Ctrl-C, the best model so far, with ``record.interrupted`` set.
        Under the default recipe, unless an ``architecture`` or a ``model`` is given, it is a
        :class:`~torch_kgcr.nn.Fusion` around that model. ``fusion=True`` or ``False`` decides for any recipe.
        The fusion of a given ``model`` is fitted on validation links: see :func:`~torch_kgcr.training.fit_fusion`.

    Example:
        >>> from torch_kgcr import read_graph
        >>> model = train(read_graph("umls"), "n3", hidden_channels=32, epochs=2, optimizer="adam", lr=0.01)
        >>> model, len(model.record.history)
        (ComplEx(135, num_relations=46, hidden_channels=32), 2)
    """
    pipeline = Pipeline(
        kg,
        recipe,
        model=model,
        start=start,
        queries=queries,
        all_links=all_links,
        seed=seed,
        checkpoint=checkpoint,
        progress=progress,
        **settings,
    )
    try:
        return pipeline.run()
    except KeyboardInterrupt:
        if pipeline.model is None:
            raise
        pipeline.model.record.interrupted = True
        return pipeline.model
