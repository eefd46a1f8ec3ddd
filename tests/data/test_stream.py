import itertools
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from algoperf.data import stream

sizes = st.integers(1, 40)
seeds = st.integers(0, 2**63 - 1)


@given(sizes, sizes, seeds, st.integers(0, 50))
def test_each_epoch_holds_every_example_once(examples, batch_size, seed, buffer):
    order = stream.TrainOrder(examples, batch_size, seed, buffer)
    batches = [order[position] for position in range(3 * examples)]
    assert {len(batch) for batch in batches} == {batch_size}
    epochs = np.concatenate(batches).reshape(-1, examples)
    assert (np.sort(epochs) == np.arange(examples)).all()


@given(
    sizes, st.integers(1, 4), st.integers(1, 5), seeds, st.integers(0, 50), st.booleans(), st.data()
)
def test_no_example_is_lost_or_repeated_over_ranks_and_resumes(
    examples, ranks, per_rank, seed, buffer, drop_tail, data
):
    batch_size = ranks * per_rank
    epoch = examples - examples % batch_size if drop_tail and examples >= batch_size else examples
    steps = 2 * epoch  # A whole number of epochs, whatever the batch size.
    stops = sorted(data.draw(st.sets(st.integers(1, steps - 1), max_size=3)))

    def draws(rank, start, stop):
        order = stream.TrainOrder(examples, batch_size, seed, buffer, drop_tail)
        queue = stream.InputQueue(lambda at: stream.Shard(rank, ranks).of(order[at]), list)
        queue.seek(start)
        return list(itertools.islice(queue, stop - start))

    def seen(bounds):
        parts = [[draws(r, *part) for r in range(ranks)] for part in itertools.pairwise(bounds)]
        return np.concatenate(parts, axis=1).swapaxes(0, 1).reshape(-1, epoch)

    epochs = seen([0, *stops, steps])
    assert (epochs == seen([0, steps])).all()
    assert all(len(set(each) & set(range(examples))) == epoch for each in epochs)


def test_a_dropped_tail_keeps_batches_within_their_epoch():
    order = stream.TrainOrder(23, 5, seed=0, drop_tail=True)
    epochs = np.array([order[position] for position in range(40)]).reshape(10, 20)
    assert all(len(set(epoch)) == 20 for epoch in epochs)
    assert set(epochs.flat) == set(range(23))


@given(seeds, st.lists(st.integers(0, 100), min_size=1), st.sampled_from([1, 2, 3, 6]))
def test_a_batch_depends_only_on_seed_and_position(seed, positions, ranks):
    jumping = stream.TrainOrder(20, 6, seed, buffer=4)
    for position in positions:
        shares = [stream.Shard(rank, ranks).of(jumping[position]) for rank in range(ranks)]
        assert list(np.concatenate(shares)) == list(stream.TrainOrder(20, 6, seed, 4)[position])


def test_epochs_and_seeds_differ():
    orders = [stream.TrainOrder(50, 50, seed)[epoch] for seed in (0, 1) for epoch in (0, 1)]
    assert len(set(map(tuple, orders))) == 4


@given(st.integers(1, 300), st.integers(1, 300), seeds)
def test_the_shuffle_is_that_of_a_real_buffer(size, extra, seed):
    generator = np.random.default_rng(seed)
    buffer, expected = list(range(size)), []
    for item, slot in enumerate(generator.integers(size, size=extra), size):
        expected.append(buffer[slot])
        buffer[slot] = item
    expected += list(generator.permutation(buffer))
    assert list(stream.shuffled(size + extra, size, np.random.default_rng(seed))) == expected


@given(sizes, st.integers(1, 12), st.integers(1, 4))
def test_an_eval_counts_every_example_once(examples, per_rank, ranks):
    indices = 3 * np.arange(examples)
    shards = [stream.Shard(rank, ranks) for rank in range(ranks)]
    plans = [stream.eval_rows(indices, per_rank * ranks, shard) for shard in shards]
    parts = list(itertools.chain(*zip(*plans, strict=True)))
    assert {len(part.indices) for part in parts} == {per_rank}
    assert [index for part in parts for index in part.indices[: part.real]] == list(indices)


def test_workers_keep_the_order_when_they_finish_out_of_it():
    second_is_done = threading.Event()

    def load(position):
        if position == 0:
            assert second_is_done.wait(30)
        second_is_done.set()
        return position

    assert list(stream.prefetched(load, range(9), workers=2)) == list(range(9))


@pytest.mark.parametrize("workers", [0, 3])
def test_the_queue_counts_what_was_drawn_and_seeks(workers):
    queue = stream.InputQueue(lambda position: position, str, workers)
    assert ([next(queue), next(queue)], queue.position) == (["0", "1"], 2)
    queue.seek(40)
    assert next(iter(queue)) == "40"
    queue.close()
    assert not [thread for thread in threading.enumerate() if "algoperf-data" in thread.name]


@pytest.mark.parametrize(
    ("seconds", "bursts", "loaded"), [(0, True, 16), (0.004, True, 3), (1, True, 1), (0, False, 1)]
)
def test_only_cheap_batches_are_made_ahead(monkeypatch, seconds, bursts, loaded):
    made = []
    monkeypatch.setattr(stream.time, "perf_counter", lambda: seconds * len(made))
    queue = stream.InputQueue(lambda at: made.append(at) or at, str, bursts=bursts)
    assert (next(queue), queue.position, len(made)) == ("0", 1, loaded)
    assert [next(queue) for _ in range(40)] == list(map(str, range(1, 41)))


def test_a_bad_batch_in_a_burst_fails_only_its_own_draw():
    queue = stream.InputQueue(lambda position: 6 // (2 - position), str, bursts=True)
    assert [next(queue), next(queue)] == ["3", "6"]
    with pytest.raises(ZeroDivisionError):
        next(queue)


def test_a_workers_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(stream.prefetched(lambda position: 1 / position, [1, 0], workers=2))
