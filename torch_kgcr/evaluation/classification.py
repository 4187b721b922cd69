"""Telling true links from false ones by their scores."""

import numpy as np
from scipy.stats import rankdata

FOLDS = 5


def auc(scores: np.ndarray, labels: np.ndarray) -> float:
    """The chance that a true link scores above a false one. A tie counts half."""
    true, false = labels.sum(), (~labels).sum()
    return float((rankdata(scores)[labels].sum() - true * (true + 1) / 2) / (true * false))


def best_threshold(scores: np.ndarray, labels: np.ndarray) -> float:
    """The threshold with the highest accuracy. It lies between two scores, at their geometric mean."""
    values, slot = np.unique(scores, return_inverse=True)
    gain = np.concatenate([[0], np.bincount(slot, np.where(labels, -1, 1)).cumsum()])
    best = np.flatnonzero(gain == gain.max())
    edges = np.concatenate([[-np.inf], np.sqrt(values[:-1] * values[1:]), [np.inf]])
    return float(edges[best[len(best) // 2]])


def verdicts(
    scores: np.ndarray, relations: np.ndarray, known_scores: np.ndarray, known_relations: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Whether each score is above its relation's threshold, which other, labelled links decide.

    A relation without both true and false ones among those has the threshold of all relations.
    """
    thresholds = np.full(len(scores), best_threshold(known_scores, labels))
    for relation in np.intersect1d(known_relations[labels], known_relations[~labels]):
        own = known_relations == relation
        thresholds[relations == relation] = best_threshold(known_scores[own], labels[own])
    return scores > thresholds


def cross_validated(scores: np.ndarray, relations: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """:func:`verdicts` for each fifth of some labelled links, with thresholds from the other four."""
    fold, found = np.random.default_rng(0).permutation(len(scores)) % FOLDS, np.zeros_like(labels)
    for own in (fold == i for i in range(min(FOLDS, len(scores)))):
        if labels[~own].all() or not labels[~own].any():  # Too few to choose a threshold on.
            found[own] = scores[own] > 0.5
        else:
            found[own] = verdicts(scores[own], relations[own], scores[~own], relations[~own], labels[~own])
    return found
