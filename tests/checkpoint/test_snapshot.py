"""Whatever an optimizer keeps comes back exactly, into a freshly initialised state."""

import collections
import copy
import dataclasses
import enum
import json
import random
import sys
import threading
import types

import flax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from algoperf import jax_sharding_utils, pytorch_utils
from algoperf.checkpoint.codecs import of_engine
from algoperf.checkpoint.snapshot import MismatchError, Snapshotter
from algoperf.engines.jax.engine import JaxEngine

Pair = collections.namedtuple("Pair", "left right")
Phase = enum.Enum("Phase", "WARM COLD")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    value: object


def snapshotter(state):
    return Snapshotter(state, of_engine("pytorch") + of_engine("jax"), JaxEngine.stateless_types)


def round_trip(initialise, train):
    """The trained state, and the one that a second start restores."""
    first = initialise()
    saver = snapshotter(first)
    train(first)
    skeleton, arrays = saver.save(first)
    stored = {name: read().copy() for name, read in arrays.items()}
    restorer = snapshotter(initialise())
    return first, restorer.restore(json.loads(json.dumps(skeleton)), lambda n: stored[n].copy())


def carried(value):
    """A value that the initial state knew nothing of."""
    return round_trip(dict, lambda state: state.update(value=value))[1]["value"]


hashable = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    st.binary(),
    st.sampled_from(Phase),
)
nested = st.recursive(
    hashable | st.complex_numbers(allow_nan=False),
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.lists(inner).map(lambda items: collections.deque(items, 5)),
        st.dictionaries(st.text(), inner),
        st.dictionaries(hashable, inner).map(collections.OrderedDict),
        st.dictionaries(st.integers(), inner).map(lambda d: collections.defaultdict(list, d)),
        st.builds(Pair, inner, inner),
        st.builds(Frozen, inner),
        st.builds(types.SimpleNamespace, kind=inner),
    ),
    max_leaves=12,
)


@given(nested)
def test_plain_values(value):
    assert repr(carried(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        np.float32(0.1),
        np.arange(6, dtype=np.int16).reshape(2, 3).T,
        np.zeros((0, 3)),
        np.array(True),
        np.array([1.5], jnp.bfloat16),
        np.dtype("float16"),
        {1, 2},
        range(3),
        torch.tensor([1.5], dtype=torch.bfloat16),
        torch.tensor(2 + 1j),
        torch.empty(0, 2),
        torch.nn.Parameter(torch.ones(2)),
        (torch.Size([2]), torch.float16, torch.device("cpu")),
    ],
    ids=repr,
)
def test_arrays_and_their_kin(value, caplog):
    assert repr(carried(value)) == repr(value)
    assert not caplog.text


@pytest.mark.parametrize(
    "make",
    [
        lambda: jnp.asarray(0.5),
        lambda: jnp.full(3, 2),
        lambda: jnp.ones(2, jnp.bfloat16),
        lambda: jax_sharding_utils.replicate(jnp.asarray(1.0)),
        lambda: jax_sharding_utils.shard_along_batch_dim(jnp.arange(4)),
        lambda: jax.random.key(3),
    ],
)
def test_jax_arrays_keep_weak_type_and_sharding(make):
    value, back = make(), carried(make())
    assert (repr(back), back.sharding) == (repr(value), value.sharding)


@pytest.mark.parametrize(
    "factory", [optax.adamw, optax.adafactor, optax.contrib.muon, optax.noisy_sgd]
)
def test_optax_states(factory, caplog):
    params = flax.core.freeze({"w": jnp.ones((3, 3))})
    options = {"key": 0} if factory is optax.noisy_sgd else {}

    def initialise():
        optimizer = optax.MultiSteps(factory(0.1, **options), 2)
        return [optimizer.init(params), optimizer.update]

    def train(state):
        for _ in range(3):
            updates, state[0] = state[1](params, state[0], params)
        return updates

    trained, restored = round_trip(initialise, train)
    assert jax.tree.structure(restored[0]) == jax.tree.structure(trained[0])
    np.testing.assert_array_equal(train(restored)["w"], train(trained)["w"])
    assert not caplog.text


class Forgetful(torch.optim.SGD):
    """Keeps what `state_dict` loses: an attribute, and state in another dtype."""

    def step(self):
        self.count = getattr(self, "count", 0) + 1
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            state["sum"] = state.get("sum", 0) + parameter.grad.to(torch.bfloat16) / self.count
            parameter.grad = state["sum"].float()
        super().step()


@pytest.mark.parametrize("optimizer_class", [torch.optim.AdamW, torch.optim.Adafactor, Forgetful])
def test_pytorch_training_goes_on_exactly(optimizer_class, caplog):
    def initialise():
        model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
        optimizer = optimizer_class(model.parameters(), lr=0.1)
        schedulers = torch.optim.lr_scheduler
        parts = [
            schedulers.LinearLR(optimizer, 0.1),
            schedulers.LambdaLR(optimizer, lambda t: 0.9**t),
        ]
        return types.SimpleNamespace(
            model=model,
            optimizer=optimizer,
            scheduler=schedulers.SequentialLR(optimizer, parts, [4]),
            generator=torch.Generator(),
            average=None,
        )

    def train(state):
        for _ in range(3):
            state.optimizer.zero_grad()
            state.model(torch.rand(4, 3, generator=state.generator)).pow(3).sum().backward()
            state.optimizer.step()
            state.scheduler.step()
        state.model.apply(lambda layer: pytorch_utils.update_batch_norm_fn(layer, False))
        state.average = state.average or copy.deepcopy(state.model)

    trained, restored = round_trip(initialise, train)
    train(trained), train(restored)
    for name in ("model", "average"):
        states = (getattr(state, name).state_dict() for state in (trained, restored))
        torch.testing.assert_close(*states, rtol=0, atol=0)
    assert not caplog.text


def test_sharing_is_as_it_was_when_saved():
    def initialise():
        weights = torch.zeros(4)
        return {"weights": weights, "alias": weights.detach(), "view": weights[2:]}

    def train(state):
        state["alias"] = state["alias"] + 5
        state["late view"] = state["weights"][1::2]
        state["cycle"] = state

    _, state = round_trip(initialise, train)
    state["weights"] += 1
    assert [state[name].tolist() for name in ("alias", "view", "late view")] == [
        [5] * 4,
        [1, 1],
        [1, 1],
    ]
    assert state["cycle"] is state


def test_a_closure_sees_the_restored_values():
    def initialise():
        counts = {"calls": 0}
        return {"read": lambda: counts["calls"], "counts": counts}

    assert round_trip(initialise, lambda state: state["counts"].update(calls=7))[1]["read"]() == 7


def late_schedule():
    return "late"


def test_functions_follow_when_a_submission_switches_them():
    def train(state):
        state["now"], state["next"] = state["next"], late_schedule

    _, state = round_trip(lambda: {"now": lambda: "warm-up", "next": lambda: "main"}, train)
    assert (state["now"](), state["next"]()) == ("main", "late")


def test_generators():
    def draw(generators):
        return [generator.random() for generator in generators]

    def make():
        return [random.Random(), np.random.default_rng(), np.random.RandomState()]

    trained, restored = round_trip(make, lambda state: state.extend(make()))
    assert draw(restored) == draw(trained)


class Explicit:
    def __init__(self):
        self.lock, self.total = threading.Lock(), 0

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


def test_an_objects_own_state_dict_is_used(caplog):
    assert round_trip(Explicit, lambda state: setattr(state, "total", 3))[1].total == 3
    assert not caplog.text


def test_what_cannot_be_saved_is_named_once_and_starts_afresh(caplog):
    def initialise():
        return {"numbers": iter(range(9)), "step": None}

    state = initialise()
    saver = snapshotter(state)
    next(state["numbers"])
    state.update(step=lambda: 0, cached=lambda: 0, kept=1)
    skeletons = [saver.save(state)[0] for _ in range(3)]
    assert len(caplog.messages) == 2
    assert "state['numbers']" in caplog.messages[0] and "state['step']" in caplog.messages[1]
    restored = snapshotter(initialise()).restore(skeletons[-1], None)
    assert next(restored.pop("numbers")) == 0
    assert restored == {"step": None, "kept": 1}


def test_a_state_that_lost_its_model_does_not_fit():
    state = {"model": torch.nn.Linear(1, 1)}
    skeleton, arrays = snapshotter(state).save(state)
    with pytest.raises(MismatchError, match=r"state\['model'\]"):
        snapshotter({}).restore(skeleton, lambda name: arrays[name]())


@pytest.mark.parametrize("name", ["this:Anything", "subprocess:Popen"])
def test_loading_imports_nothing_and_builds_no_system_object(name):
    with pytest.raises(MismatchError):
        snapshotter({}).restore({"kind": "object", "class": name, "id": 0, "parts": {}}, None)
    assert "this" not in sys.modules
