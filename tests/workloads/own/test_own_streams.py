"""A user's data set that can only be read in order, and may have no end."""

import pytest
from own_classifier import (
    PLAIN,
    ROWS,
    SENTENCES,
    SORTING,
    TAGGERS,
    assert_alike,
    assert_resumes_exactly,
    classifier,
    trained,
)
from support import both_frameworks, curve, runner

import algoperf
from algoperf import InputError
from algoperf.errors import InexactResumeError

STREAM = (
    ROWS
    + """
import random

class Stream(torch.utils.data.IterableDataset):
    def __init__(self, split):
        self.rows, self.epoch = rows(split), 0

    def __iter__(self):
        self.epoch += 1
        for row in torch.randperm(37).roll(self.epoch):
            yield self.rows[row][0], self.rows[row][1] if {is_kept} else 0

dataset = Stream
"""
)
DROPPING = classifier("pytorch", returned="F.dropout(logits, 0.2, self.training)")


def test_a_stream_that_shuffles_itself_resumes_exactly(prepare):
    flags = prepare("pytorch", STREAM.format(is_kept="random.random() < 0.9"), PLAIN, DROPPING)
    rows = assert_resumes_exactly(flags)
    assert rows[-1]["validation/num_examples"] == 37
    assert trained(flags | {"rng_seed": 1}) != rows


def test_a_stream_that_cannot_be_repeated_is_not_resumed(prepare):
    stream = STREAM.format(is_kept="random.SystemRandom().random() < 0.5")
    stream += "def dataset(split): return Stream(split) if split == 'train' else rows(split)"
    flags = prepare("pytorch", stream, PLAIN, DROPPING)
    algoperf.run(**flags, max_global_steps=8)
    with pytest.raises(InexactResumeError, match="stream now gives other examples"):
        algoperf.run(**flags | {"overwrite": False}, resume_last_run=True)


def test_a_generator_is_read_in_order_for_epoch_after_epoch(prepare, seen):
    code = """
    def dataset(split):
        yield from ((np.full(4, row), row % 3) for row in range(20))
    """
    prelude = "self.training and len(x) == 8 and seen.extend(x[:, 0].tolist())"
    flags = prepare("pytorch", code, PLAIN, classifier("pytorch", prelude=prelude))
    trained(flags)
    assert seen == [row % 20 for row in range(12 * 8)]
    with pytest.raises(InputError, match="State num_train_examples"):
        algoperf.run(**flags, max_epochs=1)


def test_an_endless_eval_stream_needs_a_count(prepare):
    code = "import itertools\ndef dataset(split): return itertools.cycle(rows(split))"
    flags = prepare("pytorch", ROWS, code, PLAIN, classifier("pytorch"))
    with pytest.raises(InputError, match=r"has not ended .* num_validation_examples"):
        algoperf.run(**flags | {"scale": "mini"})
    assert trained(flags)[-1]["validation/num_examples"] == 40


@both_frameworks
@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.slow
def test_two_ranks_collate_and_stream_as_one(prepare, framework, is_stream):
    stream = "listed = dataset\ndef dataset(split): return iter(listed(split))" * is_stream
    flags = prepare(framework, SENTENCES, TAGGERS[framework], SORTING, stream)
    expected = trained(flags)
    finished = runner(flags | {"nproc": 2})
    assert finished.returncode == 0, finished.stderr
    assert_alike(curve(next(flags["experiment_dir"].glob("test/*/trial_1"))), expected)
