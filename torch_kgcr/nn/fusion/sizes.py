"""The one table of what changes with a graph's size when a fusion is fitted."""

from typing import NamedTuple

from torch_kgcr.graph import KnowledgeGraph

SMALL_GRAPH_FOLDS, SMALL_GRAPH_EPOCHS = 4, 8


class Sizes(NamedTuple):
    """How much of a graph each stage of fitting uses.

    Attributes:
        holdout_share: The share of the training links that is held out from the predictors.
        folds: How many such shares the reranker learns from. Only the first is held out from a trained predictor.
        rule_length: The most atoms in a rule, or ``None`` for the default of ``mine_rules``.
        first_stage_rows: The rows with a holdout link that the first stage is fitted on.
        reranker_rows: The same for the reranker.
        reranker_epochs: Its passes over those rows.
        validation_links: The links that choose the reranker's epoch and the blend weight.
        blend_weights: The weights above 0 that are tried. With many holdout links, the reranker does not overfit.
        calibration_links: The links that the calibrator is fitted on.
    """

    holdout_share: float
    folds: int
    rule_length: int | None
    first_stage_rows: int
    reranker_rows: int
    reranker_epochs: int
    validation_links: int
    blend_weights: tuple[float, ...]
    calibration_links: int

    @classmethod
    def of(cls, kg: KnowledgeGraph) -> "Sizes":
        """The sizes for a graph."""

        def rows(scores: float, least: int, most: int) -> int:
            """A row has a score for every entity, so a larger graph gets fewer rows."""
            return max(least, min(most, int(scores / kg.num_nodes)))

        is_sparse = kg.train.num_edges < 5 * kg.num_nodes  # Elsewhere, the composite weights do the work of long rules.
        is_dense = 20 * kg.train.num_edges > kg.num_nodes**2  # An embedding then says most, and further folds lack it.
        is_large = kg.train.num_edges >= 50_000
        if is_large:
            folds, epochs = 1, 10 if kg.train.num_edges >= 150_000 else 20
        else:
            folds, epochs = (1, 2 * SMALL_GRAPH_EPOCHS) if is_dense else (SMALL_GRAPH_FOLDS, SMALL_GRAPH_EPOCHS)
        return cls(
            holdout_share=min(0.1, 30_000 / max(1, kg.train.num_edges)),
            folds=folds,
            rule_length=None if is_sparse else 2,
            first_stage_rows=rows(3.5e8, 500, 8000),
            reranker_rows=rows(5e9, 1000, 40_000),
            reranker_epochs=epochs,
            validation_links=rows(1.25e8, 500, 2500),
            blend_weights=(1.0,) if is_large else (0.3, 0.65, 1.0),
            calibration_links=rows(4e7, 500, 4000),
        )
