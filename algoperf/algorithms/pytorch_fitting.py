"""Finds by trying how a PyTorch optimizer wants to be called, and builds its training step."""

import copy
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from algoperf import distributed, spec
from algoperf.algorithms import parameters, pytorch_building, pytorch_evaluation, wrapped
from algoperf.algorithms.calling import AUTO, SPLIT_FORMS, Calling
from algoperf.algorithms.delivery import NO_HIDDEN_MATRIX, Delivery, unchecked
from algoperf.algorithms.factories import Factory
from algoperf.algorithms.parameters import ParameterInfo
from algoperf.algorithms.pytorch_building import Built
from algoperf.algorithms.pytorch_probe import Probe
from algoperf.algorithms.pytorch_training import Trainer
from algoperf.engines.pytorch import process
from algoperf.errors import InputError

# Second-order methods commonly take their first Hessian at the tenth step.
_TRIED_STEPS = 12
_SHAPE_ERRORS = (AssertionError, IndexError, RuntimeError, ValueError)
_USUAL = {"param_form": "all", "closure": "none", "create_graph": False, "process_group": False}


class PytorchSubmission(wrapped.WrappedSubmission):
    framework = "pytorch"
    default_inner = "torch.optim.AdamW"

    def __init__(self, make: Callable[..., Any], *others: Any) -> None:
        super().__init__(Factory(make, positional=1), *others)

    def probe(self, workload: spec.Workload, point: Mapping[str, Any]) -> Delivery:
        (recipe, arguments), factory = self.configure(point), self.factory_at(point)
        asked, name = self._calling(point, recipe), factory.rate_argument
        model = distributed.unwrap(workload.init_model_fn(np.zeros(2, np.uint32))[0])
        stand_ins = _StandIns(factory, self._supplies(workload, factory), model, arguments)
        with torch.compiler.set_stance("force_eager"):  # Compiling is the trial's own cost.
            try:
                calling, objection = self._working_calling(stand_ins.for_finding_forms(), asked)
                fault = ""
            except _NoWayError as error:
                calling, objection, fault = asked, None, type(error.__cause__).__name__
            self._require_sense(calling, factory)
            rate = float(arguments[name]) if name and arguments[name] is not None else None
            try:
                delivery = (probe := stand_ins.probe(calling)).delivery(rate)
                has_scheduler = any(map(_is_scheduler, probe.built.optimizers))
            except InputError:
                raise
            except Exception as error:  # If the trial meets it too, it will show the traceback.
                delivery = unchecked(f"{type(error).__name__} on a made-up loss")
                has_scheduler = False
        if has_scheduler or factory.knows_length(arguments):
            delivery = self._left_to_itself(point, delivery)
        decisions = factory.decisions(arguments) | {
            field: getattr(calling, field)
            for field, usual in _USUAL.items()
            if getattr(asked, field) == AUTO and getattr(calling, field) not in (AUTO, usual)
        }
        if calling.param_form in SPLIT_FORMS and asked.adamw_lr == AUTO and rate:
            ratio = pytorch_building.adamw_rate(factory, arguments) / rate
            decisions |= {} if "adamw_lr" in arguments else {"adamw_lr": f"{ratio:.3g} x {name}"}
        if calling.param_form in SPLIT_FORMS and not stand_ins.has_hidden_matrix:
            decisions |= NO_HIDDEN_MATRIX
        if decisions.get("param_form") == "matrices":
            delivery = delivery._replace(why_split=wrapped.in_one_line(objection))
        return delivery._replace(decisions=tuple(decisions.items()), fault=fault)

    def _working_calling(self, stand_ins: "_StandIns", asked: Calling) -> tuple[Calling, Any]:
        """Returns the first way of calling that works, and the error of the usual way, if any."""
        if asked.process_group is True:
            self._start_group()
        errors: list[Exception] = []
        for calling in _candidates(asked, stand_ins.factory):
            is_split = calling.param_form == "matrices" and asked.param_form == AUTO
            if is_split and not isinstance(errors[0], _SHAPE_ERRORS):
                break  # A bug in the optimizer's code for vectors must not hand them to AdamW.
            try:
                probe = stand_ins.probe(calling, _TRIED_STEPS)
            except Exception as error:
                if asked.process_group == AUTO and re.search("process group", str(error)):
                    return self._working_calling(stand_ins, asked._replace(process_group=True))
                errors.append(error)
                continue
            calling = calling._replace(closure=probe.built.closure)
            if asked.closure == AUTO and calling.closure == "extra":
                calling = stand_ins.without_idle_pass(calling, probe)
            return calling, next(iter(errors), None)
        raise _NoWayError from errors[0]

    def _require_sense(self, calling: Calling, factory: Factory) -> None:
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

    def _start_group(self) -> None:
        self.resources.enter_context(process.some_process_group())

    def _trainer(
        self, workload: spec.Workload, weights: wrapped.Weights, point: Mapping[str, Any]
    ) -> Trainer:
        (recipe, arguments), factory = self.configure(point), self.factory_at(point)
        found = {name: value for name, value in self.delivery.decisions if name in _USUAL}
        calling = self._calling(point, recipe).settled(found)
        self._require_sense(calling, factory)
        if calling.process_group is True:
            self._start_group()
        model = distributed.unwrap(weights[0])
        supplies = {"model": model, "param_info": parameters.of_pytorch(workload, model)}
        supplies |= self._supplies(workload, factory)
        built = pytorch_building.build(factory, supplies, arguments, calling)
        switching = list(filter(pytorch_evaluation.enter_train_mode, built.optimizers))
        recipe = self._settled(point, has_own_eval_weights=bool(switching))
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


class _NoWayError(Exception):
    """Its cause is what the usual way of calling the optimizer raised."""


class _StandIns:
    """Builds the optimizer on copies of a model's parameters."""

    def __init__(
        self,
        factory: Factory,
        supplies: Mapping[str, Any],
        model: nn.Module,
        arguments: Mapping[str, Any],
    ) -> None:
        self.factory, self._supplies, self._model = factory, supplies, model
        self._arguments = dict(arguments)
        self._info = parameters.of_pytorch(supplies["workload"], model)
        self.has_hidden_matrix = any(info.is_hidden_matrix for info in self._info.values())

    def for_finding_forms(self) -> "_StandIns":
        """The form must depend neither on the rate, nor on the kinds of parameters in a model."""
        other, factory = copy.copy(self), self.factory
        if factory.rate_argument and factory.default_rate:
            other._arguments = self._arguments | {factory.rate_argument: factory.default_rate}
        if not any(map(factory.asks_for, ("model", "param_info"))):
            other._info = self._info | dict(_lacking(self._info))
        return other

    def probe(self, calling: Calling, steps: int = 0) -> Probe:
        def make(stand_ins: list[nn.Parameter], factor: float) -> Built:
            arguments, name = self._arguments, self.factory.rate_argument
            if name and factor != 1:
                arguments = arguments | {name: arguments[name] * factor}
            model = None
            if self.factory.asks_for("model"):
                model = copy.deepcopy(
                    self._model, dict(zip(map(id, self._info), stand_ins, strict=True))
                )
            info = dict(zip(stand_ins, self._info.values(), strict=True))
            supplies = {**self._supplies, "model": model, "param_info": info}
            return pytorch_building.build(self.factory, supplies, arguments, calling)

        return Probe(list(self._info), make, steps)

    def without_idle_pass(self, calling: Calling, probe: Probe) -> Calling:
        """An optimizer that calls the closure first must not pay for an unused backward pass."""
        shorter = calling._replace(closure="only")
        try:
            is_alike = np.array_equal(self.probe(shorter, _TRIED_STEPS).distances, probe.distances)
        except Exception:
            return calling
        return shorter if is_alike else calling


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
    forms = ["all", "groups" if factory.mentions("use_muon") else "named", "no_scalars", "matrices"]
    for form in forms if asked.param_form == AUTO else [asked.param_form]:
        graphs = (False, True) if asked.create_graph == AUTO else [asked.create_graph]
        closures = (AUTO, "extra", "loss") if asked.closure == AUTO else [asked.closure]
        for graph, closure in itertools.product(graphs, closures):
            yield asked._replace(param_form=form, create_graph=graph, closure=closure)


def _is_scheduler(value: Any) -> bool:
    return isinstance(value, torch.optim.lr_scheduler.LRScheduler)
