"""More shortlists for the reranker of a small graph, from further folds of its training links."""

import torch
from torch import Tensor

from torch_kgcr.graph import KnowledgeGraph, TripleIndex, to_data, triples_of
from torch_kgcr.nn import Composite, Fusion
from torch_kgcr.nn.fusion.evidence.composite import IN_FUSION
from torch_kgcr.nn.fusion.first_stage_fit import fit_first_stage
from torch_kgcr.nn.fusion.sizes import Sizes
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.training.rules.mining import count_constants
from torch_kgcr.training.shortlists import Shortlists, shortlists_to_fit

_WITHOUT_TRAINING = ("scores", "counts", "rules", "composite")  # These sources can forget a fold at little cost.


def with_further_folds(
    lists: Shortlists, fusion: Fusion, kg: KnowledgeGraph, folds: list[Tensor], joined: bool, seed: int, progress: bool
) -> Shortlists:
    """Adds to the shortlists of the holdout those of further folds, each of which is hidden in turn.

    A trained predictor cannot forget a fold, so :class:`Composite` takes its place, and the features of the other
    sources that learn get their means. The path rules are not counted again. The reranker is told which rows these are.

    Args:
        lists: The shortlists of the holdout.
        fusion: The fusion that made them. Without the source ``composite``, no fold is added.
        kg: The graph.
        folds: For each fold, a mask of the training links.
        joined: Whether the fusion may ask if another link joins head and tail.
        seed: The random seed.
        progress: Whether to show bars.
    """
    if not folds or "composite" not in fusion.evidence:
        return lists
    evidence = {source: names for source, names in fusion.evidence.items() if source in _WITHOUT_TRAINING}
    sources = [source for source, names in fusion.evidence.items() for _ in names]
    columns = lists.rel.new_tensor([i for i, source in enumerate(sources) if source in evidence])
    means = lists.features[::8].mean((0, 1), dtype=torch.float32).half()
    links, sizes, parts = triples_of(kg.train), Sizes.of(kg), [lists]
    fitted = {name: value for name, value in fusion.fitted_state().items() if name.startswith("rules.")}
    if isinstance(fusion.model, Composite):
        fitted["first_stage.weight"] = fusion.first_stage.weight
    for is_held in folds:
        rest, held = (to_data(links[:, mask], kg.num_nodes, kg.num_relations) for mask in (~is_held, is_held))
        with torch.random.fork_rng([]):
            of_fold, answers = Fusion(Composite(**IN_FUSION), rest, evidence=evidence), TripleIndex(held)
        of_fold.load_fitted(fitted)
        if "rules" in evidence:
            count_constants(of_fold.rules, of_fold.observed)
        with evaluating(of_fold):
            scorer = of_fold.bound()
            if "first_stage.weight" not in fitted:
                arguments = scorer.observed, answers, sizes.first_stage_rows, seed, joined
                fitted["first_stage.weight"] = fit_first_stage(scorer.predictor, *arguments)[1]
                of_fold.first_stage.weight.copy_(fitted["first_stage.weight"])
            part = shortlists_to_fit(scorer, answers, sizes, seed, progress)
        features = means.repeat(*part.logit.shape, 1).index_copy_(2, columns, part.features)
        parts.append(part._replace(features=features, is_further=torch.ones_like(part.is_further)))
    return Shortlists(*map(torch.cat, zip(*parts, strict=True)))
