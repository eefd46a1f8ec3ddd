"""Any tree of arrays comes back from a checkpoint file bit for bit."""

import tempfile
import weakref
from pathlib import Path

import jax
import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import both_frameworks

from algoperf import engines
from algoperf.checkpoint.checkpoints import Checkpoints
from algoperf.checkpoint.codecs import Codec, OnDevice, instance_of, of_engine
from algoperf.checkpoint.snapshot import Snapshotter

DTYPES = st.sampled_from(["bool", "uint8", "int32", "float16", "float32", "complex64"])
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
NATIVE = {"pytorch": lambda array: torch.from_numpy(array.copy()), "jax": jax.device_put}


def trees(framework):
    leaves = ARRAYS | ARRAYS.map(np.transpose) | ARRAYS.map(NATIVE[framework]) | st.floats()
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
        max_leaves=6,
    )


def exactly(leaf):
    if isinstance(leaf, float):
        return repr(leaf)
    return f"{type(leaf)} {leaf.dtype} {leaf.shape} {np.asarray(leaf).tobytes()}"


@both_frameworks
@given(st.data(), st.integers(0, 10**12))
def test_state_and_progress_come_back(framework, data, step):
    engine, tree = engines.start_engine(framework), data.draw(trees(framework))

    def checkpoints(folder):
        return Checkpoints(Path(folder), engine, Snapshotter({}, of_engine(engine.backend), ()))

    with tempfile.TemporaryDirectory() as folder:
        checkpoints(folder).save(step, {"global_step": step}, {"tree": tree}, keep=1)
        progress, state = checkpoints(folder).restore({}, wrapper=None)
    assert progress == {"global_step": step}
    assert jax.tree.map(exactly, state) == jax.tree.map(exactly, {"tree": tree})


def test_saving_holds_one_array_of_a_device_on_the_host_at_a_time(tmp_path):
    alive, most = weakref.WeakValueDictionary(), []

    class Remote:
        def __init__(self, number):
            self.number = number

        def read(self):
            alive[len(most)] = array = np.full(4, self.number)
            most.append(len(alive))
            return array

    def split(remote):
        return {"data": OnDevice(remote.read)}

    codec = Codec("remote", instance_of(Remote), split, lambda parts, *_: parts["data"], bulk=True)
    state = [Remote(number) for number in range(5)]
    engine = engines.start_engine("pytorch")
    checkpoints = Checkpoints(tmp_path, engine, Snapshotter(None, [codec]))
    checkpoints.save(1, {}, state, keep=1)
    assert max(most) == 1
    assert [each[0] for each in checkpoints.restore(None, None)[1]] == [*range(5)]
