"""One small submission for each need of those written for older versions of the benchmark."""

import sys
import textwrap

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
from support import both_frameworks, eval_rows, final_arrays, read_json, runner, without_times

import algoperf
from algoperf.algorithms import jax_older
from algoperf.loader.sources import resolve


def legacy_needs(result):
    assert result.error is None
    recorded = read_json(result.folder / "result.json")["provenance"]["submission_aids"]
    assert recorded == read_json(result.folder / "meta_data_0.json")["submission_aids"]
    return recorded


def test_the_old_package_name(own, seen, caplog):
    flags = own(
        top="""
            import algorithmic_efficiency.random_utils
            from algorithmic_efficiency import spec as old_spec
            from algorithmic_efficiency.pytorch_utils import pytorch_setup
            assert old_spec is spec and not pytorch_setup()[0]
            algorithmic_efficiency.random_utils.PRNGKey(0)
        """,
        update="if global_step == 2: raise old_spec.TrainingCompleteError",
    )
    with caplog.at_level("INFO", "absl"):
        (result,) = algoperf.run(**flags)
    assert result.outcome == "training_complete"
    assert legacy_needs(result) == ["old_package_name", "model_dropout"]
    assert "algorithmic_efficiency stands for algoperf" in caplog.text
    assert "algorithmic_efficiency" not in sys.modules


def test_a_current_submission_gets_no_aid(own):
    assert legacy_needs(algoperf.run(**own(top="import jax; jax.tree_util.tree_map"))[0]) == []


@both_frameworks
@pytest.mark.parametrize(
    ("package", "argument", "expected"),
    [
        ("algorithmic_efficiency", "", (0.25, 0.5)),
        ("algorithmic_efficiency", "dropout_rate=0.75", (0.75, 0.5)),
        ("algoperf", "", (0.1, 0.1)),
    ],
)
def test_the_old_harness_gave_dropout_to_the_model(
    own, space, seen, monkeypatch, framework, package, argument, expected
):
    def model_fn(self, params, batch, state, mode, rng, bn, dropout_rate=0.1, aux_dropout_rate=0.1):
        seen.append((dropout_rate, aux_dropout_rate))

    monkeypatch.setattr(type(algoperf.load_workload("mnist", framework)), "model_fn", model_fn)
    flags = own(top=f"import {package}", update=f"workload.model_fn(*[None] * 6, {argument})")
    flags |= space([{"dropout_rate": 0.25, "aux_dropout_rate": 0.5}]) | {"framework": framework}
    algoperf.run(**flags, skip_evals=True, max_global_steps=1)
    assert seen == [expected]


def test_a_second_dropout_rate_that_the_model_lacks_is_reported(own, space, caplog):
    flags = own(top="import algorithmic_efficiency") | space([{"aux_dropout_rate": 0.5}])
    assert algoperf.run(**flags)[0].error is None
    assert "aux_dropout_rate has no effect" in caplog.text


def test_removed_jax_names(own, seen):
    clip = jnp.clip
    flags = own(
        top="import jax, jax.numpy as jnp\nfrom jax import tree_leaves",
        init="""
            x = jnp.array([-2, 0, 2])
            clips = [jnp.clip(x, a_min=-1), jnp.clip(a=x, a_max=1), jnp.clip(x, 0, max=1)]
            seen.extend(jax.tree_map(lambda each: each.tolist(), tree_leaves(clips)))
        """,
    )
    (result,) = algoperf.run(**flags | {"framework": "jax"}, max_global_steps=1)
    assert seen == [[-1, 0, 2], [-2, 0, 1], [0, 0, 1]]
    assert legacy_needs(result) == ["removed_jax_names"]
    assert not hasattr(jax, "tree_map")
    assert jnp.clip is clip


PMAP = {
    "top": """
        import functools, jax, jraph, optax
        from flax import jax_utils
        from {package} import spec
        sgd = optax.sgd(0.1, momentum=0.9)

        @functools.partial(
            jax.pmap, axis_name="batch", in_axes=(None, 0, 0, 0, 0),
            static_broadcasted_argnums=0, donate_argnums=(1, 2))
        def step(workload, state, params, batch, rng):
            def summed(params):
                mode = spec.ForwardPassMode.TRAIN
                logits, _ = workload.model_fn(params, batch, None, mode, rng, True)
                loss = workload.loss_fn(batch["targets"], logits)
                return loss["summed"], loss["n_valid_examples"]
            gradients, count = jax.lax.psum(jax.grad(summed, has_aux=True)(params), "batch")
            updates, state = sgd.update(jax.tree_map(lambda g: g / count, gradients), state)
            return state, optax.apply_updates(params, updates)
    """,
    "init": """
        assert model_params["Dense_0"]["bias"].shape == (jax.local_device_count(), 8)
        zeros = jax.tree_map(lambda s: jax.numpy.zeros(s.shape_tuple), workload.param_shapes)
        optimizer_state = jax_utils.replicate(sgd.init(zeros))
    """,
    "select": "assert current_param_container['Dense_0']['bias'].ndim == 2",
    "update": """
        devices = jax.local_device_count()
        assert batch["inputs"].shape == (devices, 8 // devices, 28, 28, 1)
        rngs = jax.random.split(rng, devices)
        optimizer_state, current_param_container = step(
            workload, optimizer_state, current_param_container, batch, rngs)
    """,
}


@pytest.mark.parametrize(
    ("package", "devices", "prepare"),
    [
        ("algoperf", 1, "assert current_param_container['Dense_0']['bias'].ndim == 2"),
        ("algorithmic_efficiency", 2, None),
    ],
)
@pytest.mark.slow_cases("algorithmic_efficiency")
def test_pmap_trains_as_jit_does_and_resumes(own, space, flags, package, devices, prepare):
    hparams = "learning_rate=0.1,momentum=0.9,schedule=constant,warmup_factor=0"
    (current,) = algoperf.run(
        **flags | {"framework": "jax"}, optimizer="optax.sgd", hparams=hparams
    )
    older = own(**PMAP | {"top": PMAP["top"].format(package=package)}, prepare=prepare)
    older |= space([{}]) | {"framework": "jax"}
    env = {"XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}"}
    for name, extra in [
        ("a", {}),
        ("b", {"max_global_steps": 4}),
        ("b", {"resume_last_run": True}),
    ]:
        if devices == 1:
            algoperf.run(**older | extra | {"experiment_name": name})
        else:
            finished = runner(older | extra | {"experiment_name": name}, env=env)
            assert finished.returncode == 0, finished.stderr
    whole, resumed = (flags["experiment_dir"] / name / "mnist_jax/trial_1" for name in "ab")
    expected = without_times(eval_rows(current.folder))
    assert without_times(eval_rows(whole)) == [pytest.approx(row, rel=1e-5) for row in expected]
    assert final_arrays(resumed) == final_arrays(whole)
    meta_data = read_json(whole / "meta_data_0.json")
    assert "pmap" in meta_data["submission_aids"] and meta_data["device_count"] == devices


@pytest.mark.parametrize(
    ("top", "flag", "has_axis"),
    [
        ("from jax import pmap", None, True),
        ("from jax import pmap", False, False),
        ("", True, True),
        ("'Not jax.pmap.'", None, False),
        ("from jax import pmap\nfrom algoperf import jax_sharding_utils", None, False),
    ],
)
def test_pmap_is_detected_and_the_flag_wins(own, seen, top, flag, has_axis):
    flags = own(top=top, update="seen.append(batch['targets'].shape)")
    algoperf.run(**flags | {"framework": "jax"}, pmap=flag, max_global_steps=1, skip_evals=True)
    assert seen == [(1, 8) if has_axis else (8,)]


def test_under_pmap_each_devices_graphs_count_their_own_nodes(monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 2)
    edges = {"senders": np.array([0, 2, 3, 4]), "receivers": np.array([1, 2, 5, 3])}
    counts = {"n_node": np.array([2, 1, 3, 0]), "n_edge": np.array([1, 1, 2, 0])}
    graphs = jraph.GraphsTuple(np.ones((6, 9)), np.ones((4, 3)), globals={}, **edges, **counts)
    split = jax_older._split({"inputs": graphs, "targets": np.ones((4, 128))})
    assert split["inputs"].senders.tolist() == [[0, 2], [0, 1]]
    assert split["inputs"].receivers.tolist() == [[1, 2], [2, 0]]
    assert (split["inputs"].nodes.shape, split["targets"].shape) == ((2, 3, 9), (2, 2, 128))


def write(folder, **texts):
    for name, text in texts.items():
        path = folder / f"{name.replace('__', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))


@pytest.fixture
def moved(own, tmp_path):
    """Puts a submission in entries/adamw, which has the name of one of ours."""

    def make(**statements):
        flags = own(**statements)
        folder = tmp_path / "entries/adamw"
        folder.mkdir(parents=True, exist_ok=True)
        flags["submission_path"].rename(folder / "submission.py")
        return folder, flags | {"submission_path": folder}

    return make


WAYS = """
    import importlib
    import helper as top_level
    from . import helper as relative
    from .helper import Thing
    import some.old.root.adamw.helper
    import some.old.root.adamw.tools.deep
    import some.old.root.older_name.helper as renamed
    from some.old.root.older_name import helper as item
    from some.old.root.older_name.tools import deep
    from submissions.self_tuning.adamw.helper import Thing as Same
    from submissions.adamw.submission_jax import THEIRS
    from entries.common import SHARED
    from ..common import SHARED as AGAIN

    old = some.old.root.adamw
    ways = [top_level, relative, old.helper, renamed, item, deep.helper, old.tools.deep.helper]
    ways.append(importlib.import_module("helper"))
    assert all(way is top_level for way in ways) and Thing is Same is top_level.Thing
    assert THEIRS and SHARED is AGAIN
"""


def test_helper_files_by_every_name_are_one_module_each(moved, space, seen, monkeypatch, tmp_path):
    folder, flags = moved(
        top=WAYS, init="top_level.trials.append(0); seen.append(top_level.trials)"
    )
    write(
        folder,
        helper="from algorithmic_efficiency import spec\nclass Thing: pass\ntrials = []",
        tools__deep="from .. import helper",
        submission_jax="THEIRS = True",
    )
    write(folder.parent, common="SHARED = object()")
    before = list(sys.path)
    first, _ = algoperf.run(**flags | space([{}, {}]), max_global_steps=1)
    assert seen == [[0], [0]]
    assert "moved_imports" in legacy_needs(first)
    assert sys.path == before and not {"helper", "tools", "some"} & sys.modules.keys()


def test_two_submissions_each_get_their_own_helper(own, seen, tmp_path):
    flags = own(top="import helper", init="seen.append(helper.NAME)")
    for name in "ab":
        write(tmp_path / name, helper=f"NAME = {name!r}", mine=flags["submission_path"].read_text())
        algoperf.run(**flags | {"submission_path": tmp_path / name / "mine.py"}, overwrite=True)
    assert seen == ["a", "b"]


def test_a_sibling_does_not_hide_what_is_installed(moved):
    folder, flags = moved(
        top="""
            import json, numpy.random
            from .json import MINE
            assert json.dumps and numpy.random.rand
        """
    )
    write(folder, json="MINE = 1", random="1 / 0", numpy="1 / 0")
    assert algoperf.run(**flags, max_global_steps=1)[0].error is None


def test_a_missing_package_is_still_missing(moved):
    folder, flags = moved(top="from some.old.root import absent")
    write(folder, helper="")
    with pytest.raises(ModuleNotFoundError, match="some"):
        algoperf.run(**flags)


def test_a_helpers_class_is_restored_from_a_checkpoint(moved, seen):
    folder, flags = moved(
        top="from gone.helper import Count",
        update="""
            optimizer_state["count"] = Count(getattr(optimizer_state.get("count"), "n", 0) + 1)
            seen.append(optimizer_state["count"].n)
        """,
    )
    write(folder, helper="import dataclasses\n@dataclasses.dataclass\nclass Count:\n    n: int")
    algoperf.run(**flags, max_global_steps=4)
    algoperf.run(**flags, max_global_steps=6, resume_last_run=True)
    assert seen == [1, 2, 3, 4, 5, 6]


def test_the_checksum_covers_the_helpers_that_are_imported(moved):
    folder, _ = moved(top="from gone import helper")
    sums = []
    for helper, unrelated in [("a = 1", ""), ("a = 1", "b = 1"), ("a = 2", "b = 1")]:
        write(folder, helper=helper, unrelated=unrelated)
        sums.append(resolve(str(folder), "pytorch").sha256)
    assert sums[0] == sums[1] != sums[2]
