"""The one table of what changes with a graph's size when a fusion is fitted."""

from typing import NamedTuple

from torch_kgcr.graph import KnowledgeGraph


class Sizes(NamedTuple):
    """How much of a graph each stage of fitting uses.

    Attributes:
        holdout_share: The share of the training links that is held out from the predictors.
        rule_length: The most atoms in a rule, or ``None`` for the default of ``mine_rules``.
        first_stage_rows: The rows with a holdout link that the first stage is fitted on.
        reranker_rows: The same for the reranker.
        validation_links: The links that choose the reranker's epoch and the blend weight.
        reranker_patience: The epochs without a gain after which the reranker stops. With few links, the gain of an
            epoch is smaller than the noise, and the reranker could stop before it has learned.
        blend_weights: The weights above 0 that are tried. With many holdout links, the reranker does not overfit.
        calibration_links: The links that the calibrator is fitted on.
    """

    holdout_share: float
    rule_length: int | None
    first_stage_rows: int
    reranker_rows: int
    validation_links: int
    reranker_patience: int | None
    blend_weights: tuple[float, ...]
    calibration_links: int

    @classmethod
    def of(cls, kg: KnowledgeGraph) -> "Sizes":
        """The sizes for a graph."""

        def rows(scores: float, least: int, most: int) -> int:
            """A row has a score for every entity, so a larger graph gets fewer rows."""
            return max(least, min(most, int(scores / kg.num_nodes)))

        is_dense = 20 * kg.train.num_edges > kg.num_nodes**2  # Two hops then reach everyone, and a third adds nothing.
        is_large = kg.train.num_edges >= 50_000
        return cls(
            holdout_share=min(0.1, 30_000 / max(1, kg.train.num_edges)),
            rule_length=2 if is_dense else None,
            first_stage_rows=rows(5e8, 500, 8000),
            reranker_rows=rows(5e9, 1000, 40_000),
            validation_links=rows(1.25e8, 500, 2500),
            reranker_patience=3 if is_large else None,
            blend_weights=(1.0,) if is_large else (0.3, 0.65, 1.0),
            calibration_links=rows(2.5e8, 500, 4000),
        )
