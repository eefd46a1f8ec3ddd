"""Small workloads whose gradients can be worked out by hand, and a loop that needs no harness."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import torch

from algoperf import spec
from algoperf.loader.sources import resolve
from algoperf.workloads.base import DefinedWorkload

Type = spec.ParameterType

# In PyTorch's layout, with the shape and axis order that the same layer has in JAX.
LAYERS = {
    "wide": (Type.WEIGHT, (4, 6), lambda w: w.T),
    "tall": (Type.WEIGHT, (7, 3), lambda w: w.T),
    "conv": (Type.CONV_WEIGHT, (5, 4, 2, 2), lambda w: w.transpose(2, 3, 1, 0)),
    "conv_1d": (Type.CONV_WEIGHT, (4, 1, 3), lambda w: w.T),
    "embedding": (Type.EMBEDDING, (9, 3), lambda w: w),
    "head": (Type.WEIGHT, (3, 5), lambda w: w.T),
    "bias": (Type.BIAS, (5,), lambda w: w),
    "scalar": (Type.WEIGHT, (), lambda w: w),
}


def draw(generator, *leading):
    return {name: generator.normal(size=(*leading, *layer[1])) for name, layer in LAYERS.items()}


def laid_out(tree, framework):
    if framework == "jax":
        return {name: LAYERS[name][2](np.asarray(each)) for name, each in tree.items()}
    return tree


def on_device(tree, framework):
    convert = jnp.array if framework == "jax" else torch.tensor
    return jax.tree.map(lambda each: convert(np.array(each, np.float32)), tree)


def on_host(params):
    if isinstance(params, torch.nn.Module):
        return {name: each.numpy(force=True).copy() for name, each in params.named_parameters()}
    return jax.tree.map(np.array, params)


class Quadratic:
    """The mean loss is |weights - target|² / 2, so the gradient is weights - target."""

    metrics_logger = None
    parameter_role = DefinedWorkload.parameter_role

    def __init__(self, framework, start, step_hint=8):
        self.framework, self.step_hint = framework, step_hint
        params = on_device(laid_out(start, framework), framework)
        self.param_shapes = {name: spec.ShapeTuple(each.shape) for name, each in params.items()}
        self.model_params_types = {name: LAYERS[name][0] for name in params}
        self.params = params if framework == "jax" else torch.nn.ParameterDict(params)

    def batch(self, target):
        return {"targets": on_device(laid_out(target, self.framework), self.framework)}

    def is_output_params(self, key):
        return key == "head"

    def model_fn(self, params, *_, **__):
        return params, None

    def loss_fn(self, targets, params, *_):
        summed = sum(2 * ((params[name] - targets[name]) ** 2).sum() for name in targets)
        return {"summed": summed, "n_valid_examples": 4}


class Loop:
    """Calls a submission's functions as the harness does."""

    def __init__(self, algorithm, framework, workload, weights, micro_batches=1, **point):
        self.submission = resolve(str(algorithm), framework, micro_batches).load()
        self.workload, self.steps = workload, 0
        self.rng = jax.random.PRNGKey(0) if framework == "jax" else np.zeros(2, np.int32)
        self.point = collections.namedtuple("Point", point)(**point)
        self.params, self.model_state = weights
        self.state = self.submission.init_optimizer_state(workload, *weights, self.point, self.rng)

    def step(self, batch):
        self._call(self.submission.update_params, batch=batch)
        self.steps += 1
        return on_host(self.params)

    def evaluated(self):
        self._call(self.submission.prepare_for_eval)
        return on_host(self.params)

    def _call(self, function, **extra):
        self.state, self.params, self.model_state = function(
            workload=self.workload,
            current_param_container=self.params,
            current_params_types=None,
            model_state=self.model_state,
            hyperparameters=self.point,
            loss_type=None,
            optimizer_state=self.state,
            eval_results=[],
            global_step=self.steps,
            rng=self.rng,
            **extra,
        )


def quadratic_path(algorithm, framework, start, targets, step_hint=8, **point):
    """The weights that an eval would see after each step."""
    workload = Quadratic(framework, start, step_hint)
    loop = Loop(algorithm, framework, workload, (workload.params, None), **point)
    path = []
    for target in targets:
        loop.step(workload.batch(target))
        path.append(loop.evaluated())
    return path


def assert_close(actual, expected, tolerance):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, ours), theirs in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, err_msg=str(path))
