"""A workload's model behind one NumPy interface, used through the calls that a submission makes."""

import abc
import functools
from typing import Any, NamedTuple

import numpy as np

from algoperf import spec
from algoperf.data.stream import Batch
from algoperf.definitions import Definition
from algoperf.engines.base import map_leaves
from algoperf.workloads import build_workload, conversion, recipe
from algoperf.workloads.conversion import Arrays

LABEL_SMOOTHING = 0.1


class Pass(NamedTuple):
    logits: Any
    loss: Arrays
    smoothed_loss: Arrays
    gradients: Arrays
    """The gradients of the mean loss. An eval has none."""
    state: Arrays
    """Whatever is not a parameter, afterwards."""


class Probe(abc.ABC):
    """Weights are parameters and state in one flat dict, under the framework's own names."""

    framework: str

    def __init__(self, definition: Definition) -> None:
        self.workload = build_workload(definition, self.framework)

    @abc.abstractmethod
    def initial(self) -> Arrays: ...

    def parameters(self) -> dict[str, tuple[list[int], str]]:
        """Each one's shape and type, as a submission is told them."""
        types = dict(conversion.leaves(self.workload.model_params_types))
        shapes = conversion.leaves(self.workload.param_shapes)
        return {name: (list(shape.shape_tuple), types[name].name) for name, shape in shapes}

    @abc.abstractmethod
    def native(self, weights: Arrays) -> spec.ModelInitState: ...

    @abc.abstractmethod
    def run(
        self,
        weights: Arrays,
        batch: Batch,
        training: bool,
        update_batch_norm: bool = True,
        dropout_rate: float = 0.0,
        seed: int = 0,
    ) -> Pass: ...

    def perturbed(self) -> Arrays:
        """Initial weights plus noise, since layers that start at zero would hide faults."""
        return {name: array.copy() for name, array in self._perturbed.items()}

    @functools.cached_property
    def _perturbed(self) -> Arrays:
        return {
            name: np.asarray(array + 0.1 * recipe.uniform(name, array.shape), array.dtype)
            if array.dtype.kind == "f"
            else array
            for name, array in self.initial().items()
        }

    def _losses(self, batch: Batch, logits: Any) -> list[Any]:
        arguments = batch["targets"], logits, batch.get("weights")
        return [
            self.workload.loss_fn(*arguments, smoothing) for smoothing in (0.0, LABEL_SMOOTHING)
        ]


class PytorchProbe(Probe):
    framework = "pytorch"

    def initial(self) -> Arrays:
        model, _ = self.workload.init_model_fn(np.zeros(2, np.int32))
        return _from_tensors(_unwrapped(model).state_dict())

    @functools.cached_property
    def _model(self) -> Any:
        return self.workload.init_model_fn(np.zeros(2, np.int32))[0]

    def native(self, weights: Arrays) -> spec.ModelInitState:
        _unwrapped(self._model).load_state_dict(self._to_tensors(weights))
        return self._model, None

    def run(
        self,
        weights: Arrays,
        batch: Batch,
        training: bool,
        update_batch_norm: bool = True,
        dropout_rate: float = 0.0,
        seed: int = 0,
    ) -> Pass:
        import torch

        (model, _), batch = self.native(weights), self._to_tensors(batch)
        model.zero_grad()
        torch.manual_seed(seed)
        rng = np.array([0, seed], np.int32)
        logits, _ = self.workload.model_fn(
            model, batch, None, _mode(training), rng, update_batch_norm, dropout_rate=dropout_rate
        )
        loss, smoothed = self._losses(batch, logits)
        if training:
            (loss["summed"] / loss["n_valid_examples"]).backward()
        parameters = dict(_unwrapped(model).named_parameters(remove_duplicate=False))
        gradients = {name: parameters[name].grad for name in self.parameters() if training}
        everything = _unwrapped(model).state_dict()
        state = {name: value for name, value in everything.items() if name not in parameters}
        return _from_tensors(Pass(logits, loss, smoothed, gradients, state))

    def _to_tensors(self, tree: Any) -> Any:
        import torch

        device = next(self._model.parameters()).device
        return map_leaves(lambda array: torch.as_tensor(array, device=device), tree)


class JaxProbe(Probe):
    framework = "jax"

    def initial(self) -> Arrays:
        return conversion.flatten(*self.workload.init_model_fn(np.zeros(2, np.uint32)))

    def native(self, weights: Arrays) -> spec.ModelInitState:
        return conversion.nest(weights)

    def run(
        self,
        weights: Arrays,
        batch: Batch,
        training: bool,
        update_batch_norm: bool = True,
        dropout_rate: float = 0.0,
        seed: int = 0,
    ) -> Pass:
        rng = np.array([0, seed], np.uint32)
        *results, gradients, state = self._compiled(
            training, update_batch_norm, *self.native(weights), batch, rng, dropout_rate
        )
        logits, loss, smoothed = map_leaves(np.asarray, results)
        flatten = conversion.flatten
        return Pass(logits, loss, smoothed, flatten(gradients, None), flatten({}, state))

    @functools.cached_property
    def _compiled(self) -> Any:
        import jax

        # The dropout rate is traced, as submissions may have it.
        def run(training: bool, update_batch_norm: bool, params: Any, *arguments: Any) -> Any:
            state, batch, rng, rate = arguments

            def mean_loss(params: Any) -> Any:
                logits, new_state = self.workload.model_fn(
                    params, batch, state, _mode(training), rng, update_batch_norm, dropout_rate=rate
                )
                loss, smoothed = self._losses(batch, logits)
                mean = loss["summed"] / loss["n_valid_examples"]
                return mean, (logits, loss, smoothed, new_state)

            differentiate = jax.grad(mean_loss, has_aux=True)
            gradients, results = differentiate(params) if training else ({}, mean_loss(params)[1])
            return *results[:-1], gradients, results[-1]

        # For a tiny model, optimising the code takes far longer than these few calls.
        is_tiny = self.workload.definition.scale == "smoke"
        options = {"xla_backend_optimization_level": 0} if is_tiny else {}
        return jax.jit(run, static_argnums=(0, 1), compiler_options=options)


PROBES: dict[str, type[Probe]] = {"pytorch": PytorchProbe, "jax": JaxProbe}


def _mode(training: bool) -> spec.ForwardPassMode:
    return spec.ForwardPassMode.TRAIN if training else spec.ForwardPassMode.EVAL


def _unwrapped(model: Any) -> Any:
    from algoperf.distributed import unwrap

    return unwrap(model)


def _from_tensors(tree: Any) -> Any:
    return map_leaves(lambda tensor: tensor.numpy(force=True).copy(), tree)
