"""`algoperf.distributed`. The checks run with no process group and, as a script, on 3 ranks."""

import collections
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from algoperf import distributed

Pair = collections.namedtuple("Pair", "first second")


def test_reduce_keeps_the_structure_and_leaves_its_input_alone():
    rank, size = distributed.rank(), distributed.world_size()
    own = torch.full((2, 3), float(rank), requires_grad=True)
    entries = [("a", [own, None]), ("b", Pair(torch.tensor([rank, 1]), 2.0**40 + rank))]
    values = dict(entries[::-1] if rank % 2 else entries)
    for op, of in {"sum": sum, "max": max, "mean": lambda xs: sum(xs) / size}.items():
        result = distributed.reduce(values, op)
        assert list(result) == list(values) and result["a"][1] is None
        assert result["a"][0].tolist() == [[of(range(size))] * 3] * 2
        assert result["b"].first.tolist() == [of(range(size)), of([1] * size)]
        assert result["b"].second == of([2.0**40 + each for each in range(size)])
    assert own.tolist() == [[rank] * 3] * 2
    assert distributed.reduce(torch.tensor([True, False]), "sum").tolist() == [size, 0]


def test_a_dict_of_metrics_costs_one_collective():
    metrics = {"loss": torch.tensor(1.0), "n": 3, "rate": torch.tensor(0.5, dtype=torch.bfloat16)}
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as counted:
        result = distributed.reduce(metrics)
    assert counted.call_count == (distributed.world_size() > 1)
    assert result == metrics and result["rate"].dtype == torch.bfloat16


def test_gather_joins_along_any_axis_in_rank_order():
    def block(rank):
        return torch.arange(6).view(3, 2).T + 10 * rank

    ranks = range(distributed.world_size())
    for axis in (0, 1, -1):
        own = distributed.rank()
        joined, (scalars,) = distributed.gather([block(own), (own / 2,)], axis)
        assert torch.equal(joined, torch.cat([block(rank) for rank in ranks], axis))
        assert scalars.tolist() == [rank / 2 for rank in ranks]


def test_broadcast_and_objects():
    rank, last = distributed.rank(), distributed.world_size() - 1
    received = distributed.broadcast({"x": torch.tensor([rank]), "y": rank}, source=last)
    assert (received["x"].tolist(), received["y"]) == ([last], last)
    assert distributed.gather_objects("ab" * 500 * rank) == [
        "ab" * 500 * r for r in range(last + 1)
    ]
    distributed.barrier()


def test_batch_norm_statistics_are_averaged_or_taken_from_rank_0():
    for how, expected in {"mean": (distributed.world_size() + 1) / 2, "broadcast": 1}.items():
        layer = torch.nn.BatchNorm1d(2)
        for tensor in (layer.running_mean, layer.running_var, layer.weight.data):
            tensor.fill_(distributed.rank() + 1)
        distributed.distribute_batch_norm(torch.nn.DataParallel(torch.nn.Sequential(layer)), how)
        assert layer.running_mean.tolist() == layer.running_var.tolist() == [expected] * 2
        assert layer.weight[0] == distributed.rank() + 1


def test_what_cannot_be_sent_is_named():
    with pytest.raises(TypeError, match="not this str"):
        distributed.reduce({"name": "x"})
    with pytest.raises(ValueError, match="sum, mean or max"):
        distributed.reduce(1, "min")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    checks = [check for name, check in list(globals().items()) if name.startswith("test_")]
    print(f"{len([check() for check in checks])} passed on {distributed.world_size()} ranks")
    dist.destroy_process_group()


@pytest.mark.slow
def test_all_of_that_on_three_ranks():
    from support import python  # The ranks run this file, and do not have the tests' helpers.

    finished = python(__file__, ranks=3)
    assert finished.stdout.count("6 passed on 3 ranks") == 3, finished.stderr
