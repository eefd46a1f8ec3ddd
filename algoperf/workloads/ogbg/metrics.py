"""Mean average precision, over a whole split."""

import math

import numpy as np

from algoperf.datasets.ogbg.layout import UNKNOWN


def mean_average_precision(logits: np.ndarray, labels: np.ndarray) -> float:
    """Takes [graph, task] arrays. Only known labels count, in tasks that have a positive one."""
    is_known = labels != UNKNOWN
    if np.isnan(logits[is_known]).any():
        return math.nan
    # The scores are float32, as in the benchmark, so that very large logits tie.
    with np.errstate(over="ignore"):
        scores = 1 / (1 + np.exp(-logits.astype(np.float32)))
    precisions = [
        _average_precision(scores[is_known[:, task], task], labels[is_known[:, task], task] == 1)
        for task in np.flatnonzero((labels == 1).any(axis=0))
    ]
    return math.fsum(precisions) / len(precisions) if precisions else math.nan


def _average_precision(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """The mean, over the positives, of the precision among all that score at least as high."""
    positives = np.sort(scores[is_positive])
    true = len(positives) - positives.searchsorted(positives)
    predicted = len(scores) - np.sort(scores).searchsorted(positives)
    return float(np.mean(true / predicted))
