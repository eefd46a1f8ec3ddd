"""Beam search, written once for both frameworks, with shapes that never change.

The decoder's cache is never reordered. Step n puts the keys and values of a sentence's beams in
slots n·BEAMS and up, where they stay, and each hypothesis carries a mask of its ancestors' slots.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from algoperf.datasets.subwords import END
from algoperf.spec import Tensor

BEAMS = 4

Decoder = Callable[[Tensor, Any, Tensor, Any], tuple[Tensor, Any]]
"""From each beam's last token, its position, the slots it sees and the cache; to logits, cache."""


class Operations(NamedTuple):
    """What the frameworks spell differently. The first two act on the last axis."""

    log_softmax: Callable[[Tensor], Tensor]
    top_k: Callable[[Tensor, int], tuple[Tensor, Tensor]]
    where: Callable[[Tensor, Any, Any], Tensor]
    from_numpy: Callable[[np.ndarray], Tensor]
    while_loop: Callable[..., Any]


class _State(NamedTuple):
    position: Any
    live: Tensor
    """[sentence, beam, length], from the start token on."""
    log_probabilities: Tensor
    """Those of the live hypotheses, from the highest down."""
    ancestors: Tensor
    finished: Tensor
    """[sentence, length]: the best hypothesis that has ended. No other can be the result."""
    score: Tensor
    cache: Any


def length_penalty(tokens: Any) -> Any:
    return ((5 + tokens) / 6) ** 0.6


def search(
    ops: Operations, decode: Decoder, cache: Any, sentences: int, length: int
) -> tuple[Tensor, Tensor]:
    """Each sentence's best `length - 1` tokens, padded with 0, and their score."""
    rows, columns, slots, beams = (
        ops.from_numpy(np.arange(count, dtype=np.int32))
        for count in (sentences, length, length * BEAMS, BEAMS)
    )

    def pick(array: Tensor, indices: Tensor) -> Tensor:
        return array[rows[:, None], indices]

    def may_improve(state: _State) -> Any:
        best_possible = state.log_probabilities[:, 0] / length_penalty(length)
        return (state.position < length - 1) & (state.score <= best_possible).any()

    def extend(state: _State) -> _State:
        position = state.position
        seen = state.ancestors | (slots == position * BEAMS + beams[:, None])
        logits, cache = decode(state.live[:, :, position], position, seen, state.cache)
        totals = state.log_probabilities[:, :, None] + ops.log_softmax(logits)
        # Each beam can end in one way, so of twice as many candidates enough go on.
        totals, choices = ops.top_k(totals.reshape(sentences, -1), 2 * BEAMS)
        parents, tokens = choices // logits.shape[-1], choices % logits.shape[-1]
        candidates = ops.where(
            columns == position + 1, tokens[:, :, None], pick(state.live, parents)
        )
        log_probabilities, kept = ops.top_k(ops.where(tokens == END, -math.inf, totals), BEAMS)
        total, ended = ops.top_k(ops.where(tokens == END, totals, -math.inf), 1)
        score = total[:, 0] / length_penalty(position + 1)
        is_better = score > state.score
        return _State(
            position + 1,
            pick(candidates, kept),
            log_probabilities,
            pick(seen, pick(parents, kept)),
            ops.where(is_better[:, None], pick(candidates, ended)[:, 0], state.finished),
            ops.where(is_better, score, state.score),
            cache,
        )

    only_the_first = np.where(np.arange(BEAMS) == 0, 0, -np.inf).astype(np.float32)
    start = _State(
        0,
        ops.from_numpy(np.zeros((sentences, BEAMS, length), np.int32)),
        ops.from_numpy(np.tile(only_the_first, (sentences, 1))),
        ops.from_numpy(np.zeros((sentences, BEAMS, length * BEAMS), bool)),
        ops.from_numpy(np.zeros((sentences, length), np.int32)),
        ops.from_numpy(np.full(sentences, -np.inf, np.float32)),
        cache,
    )
    end = ops.while_loop(may_improve, extend, start)
    has_ended = end.score > -math.inf
    return (
        ops.where(has_ended[:, None], end.finished, end.live[:, 0])[:, 1:],
        ops.where(has_ended, end.score, end.log_probabilities[:, 0]),
    )
