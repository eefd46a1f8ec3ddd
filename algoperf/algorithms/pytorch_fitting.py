"""Finds by trying how a PyTorch optimizer wants to be called, and builds its training step."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from algoperf import distributed, spec
from algoperf.algorithms import (
    parameters,
    pytorch_building,
    pytorch_evaluation,
    signatures,
    wrapped,
)
from algoperf.algorithms.calling import AUTO, SPLIT_FORMS, USUAL, Calling
from algoperf.algorithms.delivery import NO_HIDDEN_MATRIX, Delivery, unchecked
from algoperf.algorithms.factories import Factory
from algoperf.algorithms.parameters import ParameterInfo
from algoperf.algorithms.pytorch_probe import Probe
from algoperf.algorithms.pytorch_training import Trainer
from algoperf.algorithms.wrapped import Setup
from algoperf.engines.pytorch import process
from algoperf.errors import InputError

# Second-order methods commonly take their first Hessian at the tenth step.
_TRIED_STEPS = 12
_SHAPE_ERRORS = (AssertionError, IndexError, RuntimeError, ValueError)


class PytorchSubmission(wrapped.WrappedSubmission):
    framework = "pytorch"
    default_inner = "torch.optim.AdamW"

    def __init__(self, make: Callable[..., Any], *others: Any) -> None:
        super().__init__(Factory(make, positional=1), *others)

    def probe(self, workload: spec.Workload, point: Mapping[str, Any]) -> Delivery:
        setup = self._setup(point)
        factory, arguments, asked = setup.factory, setup.arguments, setup.calling
        model = distributed.unwrap(workload.init_model_fn(np.zeros(2, np.uint32))[0])
        supplies = self._supplies_with(workload, factory, model)
        with torch.compiler.set_stance("force_eager"):  # Compiling is the trial's own cost.
            found, errors = self._working_calling(*_for_finding_forms(setup, supplies))
            calling = found or asked
            _require_sense(calling, factory)
            rate = None if setup.rate is None else float(setup.rate)
            try:
                probe = Probe(setup._replace(calling=calling), supplies)
                delivery = probe.delivery(rate)
                has_scheduler = any(map(_is_scheduler, probe.built.optimizers))
            except InputError:
                raise
            except Exception as error:  # If the trial meets it too, it will show the traceback.
                delivery = unchecked(f"{type(error).__name__} on a made-up loss")
                has_scheduler = False
        if has_scheduler or factory.knows_length(arguments):
            delivery = setup.with_own_schedule(delivery)
        decisions = factory.decisions(arguments) | {
            field: getattr(calling, field)
            for field, usual in USUAL.items()
            if getattr(asked, field) == AUTO and getattr(calling, field) not in (AUTO, usual)
        }
        if calling.param_form in SPLIT_FORMS:
            if asked.adamw_lr == AUTO and rate and "adamw_lr" not in arguments:
                ratio = pytorch_building.adamw_rate(setup) / rate
                decisions["adamw_lr"] = f"{ratio:.3g} x {factory.rate_argument}"
            if not any(info.is_hidden_matrix for info in supplies["param_info"].values()):
                decisions |= NO_HIDDEN_MATRIX
        if decisions.get("param_form") == "matrices":
            delivery = delivery._replace(why_split=wrapped.in_one_line(errors[0]))
        fault = "" if found else type(errors[0]).__name__
        return delivery._replace(decisions=tuple(decisions.items()), fault=fault)

    def _working_calling(
        self, setup: Setup, supplies: Mapping[str, Any]
    ) -> tuple[Calling | None, list[Exception]]:
        """Returns the first way of calling that works, if any, and the errors of those before."""
        asked = setup.calling
        self._start_any_group(asked)
        errors: list[Exception] = []
        for calling in _candidates(asked, setup.factory):
            is_split = calling.param_form == "matrices" and asked.param_form == AUTO
            if is_split and not isinstance(errors[0], _SHAPE_ERRORS):
                break  # A bug in the optimizer's code for vectors must not hand them to AdamW.
            try:
                probe = Probe(setup._replace(calling=calling), supplies, _TRIED_STEPS)
            except Exception as error:
                if asked.process_group == AUTO and "process group" in str(error):
                    in_group = setup._replace(calling=asked._replace(process_group=True))
                    return self._working_calling(in_group, supplies)
                errors.append(error)
                continue
            if asked.closure == AUTO and probe.built.closure == "extra":
                # An optimizer that calls the closure first must not pay for an unused pass.
                shorter = setup._replace(calling=calling._replace(closure="only"))
                with contextlib.suppress(Exception):
                    distances = Probe(shorter, supplies, _TRIED_STEPS).distances
                    if np.array_equal(distances, probe.distances):
                        return shorter.calling, errors
            return calling._replace(closure=probe.built.closure), errors
        return None, errors

    def _start_any_group(self, calling: Calling) -> None:
        if calling.process_group is True:
            self.resources.enter_context(process.some_process_group())

    def _supplies_with(
        self, workload: spec.Workload, factory: Factory, model: nn.Module
    ) -> dict[str, Any]:
        info = parameters.of_pytorch(workload, model)
        return self._supplies(workload, factory) | {"model": model, "param_info": info}

    def _trainer(self, workload: spec.Workload, weights: wrapped.Weights, setup: Setup) -> Trainer:
        _require_sense(setup.calling, setup.factory)
        self._start_any_group(setup.calling)
        model = distributed.unwrap(weights[0])
        built = pytorch_building.build(setup, self._supplies_with(workload, setup.factory, model))
        switching = list(filter(pytorch_evaluation.enter_train_mode, built.optimizers))
        recipe = self._settled(setup, has_own_eval_weights=bool(switching))
        trainer = Trainer(workload, model, built, switching, recipe, self.micro_batches)
        trainer.schedule(self._schedule_steps(workload), self._reaches_zero, self.delivery)
        return trainer

    def _advice(self, factory: Factory) -> str:
        return (
            "It was tried with all parameters and with matrices alone, with and without a closure "
            "and the gradient's graph. If it needs other arguments, write a function around it:"
            f"\n\n{factory.example('lr=lr, ...')}\n\nIf it makes its own backward pass, call that "
            "in the update_params that `algoperf new submission FOLDER` writes."
        )


def _require_sense(calling: Calling, factory: Factory) -> None:
    if calling.adamw_lr != AUTO and calling.param_form not in SPLIT_FORMS:
        raise InputError(
            f"adamw_lr would have no effect, since {factory.name} takes all parameters. Drop "
            "it, or give param_form=matrices."
        )
    if calling.create_graph is True and distributed.world_size() > 1:
        raise InputError(
            f"{factory.name} differentiates the gradient, which DistributedDataParallel does "
            "not average over ranks. Use one process, with --micro_batches if need be."
        )


def _for_finding_forms(setup: Setup, supplies: dict[str, Any]) -> tuple[Setup, dict[str, Any]]:
    """The form must depend neither on the rate, nor on the kinds of parameters in a model."""
    factory, info = setup.factory, supplies["param_info"]
    if factory.default_rate:
        setup = setup.at_rate(factory.default_rate)
    if factory.wants.isdisjoint(("model", "param_info")):
        supplies = supplies | {"param_info": info | dict(_lacking(info))}
    return setup, supplies


def _lacking(info: Mapping[Any, ParameterInfo]) -> Iterator[tuple[nn.Parameter, ParameterInfo]]:
    """Yields a spare hidden matrix and a spare vector, if the model trains none."""
    trained = [about for param, about in info.items() if param.requires_grad]
    is_there = {
        (8, 4): any(about.is_hidden_matrix for about in trained),
        (4,): any(about.rank == 1 for about in trained),
    }
    for shape in (shape for shape in is_there if not is_there[shape]):
        param = nn.Parameter(torch.full(shape, 0.1, device=next(iter(info)).device))
        name = f"spare_{len(shape)}"
        yield param, parameters.describe(name, spec.ParameterType.WEIGHT, shape, False, True)


def _candidates(asked: Calling, factory: Factory) -> Iterator[Calling]:
    takes_groups = signatures.mentions(factory.innermost, "use_muon")
    forms = ["all", "groups" if takes_groups else "named", "no_scalars", "matrices"]
    for form in forms if asked.param_form == AUTO else [asked.param_form]:
        graphs = (False, True) if asked.create_graph == AUTO else [asked.create_graph]
        closures = (AUTO, "extra", "loss") if asked.closure == AUTO else [asked.closure]
        for graph, closure in itertools.product(graphs, closures):
            yield asked._replace(param_form=form, create_graph=graph, closure=closure)


def _is_scheduler(value: Any) -> bool:
    return isinstance(value, torch.optim.lr_scheduler.LRScheduler)
