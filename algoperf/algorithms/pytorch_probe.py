"""Finds out where a PyTorch optimizer keeps its rate, by lowering one number at a time."""

import contextlib
import copy
import functools
import random
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from algoperf.algorithms import delivery, pytorch_building, pytorch_rates
from algoperf.algorithms.delivery import LOWERED, Delivery
from algoperf.algorithms.pytorch_building import Built
from algoperf.algorithms.pytorch_evaluation import enter_train_mode
from algoperf.algorithms.pytorch_rates import OtherRates, Path, groups_of, numbers_in, place_of
from algoperf.algorithms.wrapped import Setup

_RATE_NAME = re.compile(r"(.*_)?(lrs?|learning_rates?|step_?size)(_.*)?")
_GRADIENT_SIZE = 0.01


class _Trace(NamedTuple):
    distances: np.ndarray
    """How far each parameter went after the first step."""
    before: dict[Path, float]
    numbers: list[dict[Path, float]]
    """The optimizers' numbers after each step."""
    peaks: dict[Path, float]

    def is_steady(self, path: Path) -> bool:
        history = (self.before, *self.numbers)
        return len({numbers[path] for numbers in history if path in numbers}) == 1


class Probe:
    """Trains copies of the parameters in `supplies["param_info"]` on a made-up loss."""

    def __init__(self, setup: Setup, supplies: Mapping[str, Any], steps: int = 0) -> None:
        """With no number of `steps`, it trains until weights have moved."""
        self._setup, self._supplies, self._steps = setup, supplies, steps
        self._params = list(supplies["param_info"])
        self._full = self._train()
        self.distances = self._full.distances

    def delivery(self, rate: float | None) -> Delivery:
        full, indices = self._full, range(len(self.built.optimizers))
        if not delivery.have_moved(full.distances):
            return delivery.unchecked("no weight moved by a finite amount")
        own = {path[0] for path in full.before if path[-1] == "lr" and not full.is_steady(path)}
        scheduled = [index for index in indices if index not in own]
        places: list[Path] = []
        distances = self._train(scheduled).distances
        is_usual = self._reached(distances).all()
        for place in [] if is_usual else self._candidates(scheduled):
            tried = self._train(scheduled, [*places, place]).distances
            if (delivery.responded(tried, distances) & (tried < distances)[distances > 0]).any():
                places, distances = [*places, place], tried
        if places and not (places := self._with_their_source(scheduled, places)):
            distances = self._train(scheduled).distances
        kept = [path for path, value in full.before.items() if value == rate and path[-1] == "lr"]
        ignores_rate = bool(rate and not (is_usual and kept)) and np.array_equal(
            self._lowered.distances, full.distances
        )
        if not (reached := self._reached(distances)).any():
            return Delivery(unscheduled=delivery.TAKES_NO_SCHEDULE, ignores_rate=ignores_rate)
        left_alone = [
            index
            for index in indices
            if index in own or not (reached.all() or self._responds(index, places))
        ]
        summary = delivery.summary(reached)
        return Delivery(tuple(places), tuple(left_alone), "", ignores_rate, summary)

    @functools.cached_property
    def _lowered(self) -> _Trace:
        return self._train(factor=LOWERED)

    def _reached(self, distances: np.ndarray) -> np.ndarray:
        return delivery.responded(distances, self._full.distances)

    def _responds(self, index: int, places: list[Path]) -> bool:
        its_own = [place for place in places if place[0] == index]
        return bool(self._reached(self._train([index], its_own).distances).any())

    def _candidates(self, scheduled: list[int]) -> list[Path]:
        """The numbers that may be a rate: constant ones that scale with it or have its name."""
        lowered = self._lowered.numbers[-1] if self._setup.rate else {}
        paths = (
            path
            for path, value in self._full.numbers[-1].items()
            if path[0] in scheduled and value > 0 and self._full.is_steady(path)
            if delivery.is_lowered(lowered.get(path, 0), value)
            or _RATE_NAME.fullmatch([key for key in place_of(path) if isinstance(key, str)][-1])
        )
        return list(dict.fromkeys(map(place_of, paths)))

    def _with_their_source(self, scheduled: list[int], places: list[Path]) -> list[Path]:
        """A rate that the first step copies into the state must be scheduled before that too."""
        for source in ([], *([place] for place in self._candidates(scheduled))):
            tried = list(dict.fromkeys(places + source))
            peaks = self._train(scheduled, tried, start=0).peaks
            full = self._full.numbers[-1]
            if np.allclose(list(peaks.values()), [full.get(path, 0) for path in peaks], atol=0):
                return tried
        return []

    def _train(
        self,
        scheduled: Sequence[int] = (),
        places: Sequence[Path] = (),
        factor: float = 1.0,
        start: int = 1,
    ) -> _Trace:
        """Lowers the rates of the `scheduled` optimizers and the `places`, from step `start` on."""
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        params = [
            nn.Parameter(param.detach().clone(), param.requires_grad) for param in self._params
        ]
        self.built = self._build(params, factor)
        optimizers, tensors = self.built.optimizers, params + [view for _, view in self.built.views]
        addresses = (map(id, tensors), (tensor.data_ptr() for tensor in tensors))
        numbering = {key: (number,) for keys in addresses for number, key in enumerate(keys)}

        def index_of(key: Any) -> Any:
            return numbering.get(id(key) if torch.is_tensor(key) else key, key)

        def named(numbers: dict[Path, float]) -> dict[Path, float]:
            """Replaces the tensors in each path by indices, which are the same in every run."""
            return {tuple(map(index_of, path)): value for path, value in numbers.items()}

        for optimizer in optimizers:
            enter_train_mode(optimizer)
        others, before, numbers = OtherRates(optimizers, places), numbers_in(optimizers), []
        for step in range(self._steps or delivery.MOST_STEPS):
            for group in groups_of(*(optimizers[index] for index in scheduled)):
                if step == start and group.get("lr") is not None:
                    pytorch_rates.write(group, "lr", LOWERED * float(group["lr"]))
            others.scale(LOWERED if step >= start else 1.0)
            self._step(params, step)
            numbers.append(numbers_in(optimizers))
            if step == 0:
                origins = [param.detach().clone() for param in params]
            moves = (param.detach() - origin for param, origin in zip(params, origins, strict=True))
            distances = np.array([float(move.double().norm()) for move in moves])
            if not self._steps and step > 1 and distances.any():
                break
        self._steps = step + 1
        return _Trace(distances, named(before), list(map(named, numbers)), named(others.peaks))

    def _build(self, params: list[nn.Parameter], factor: float) -> Built:
        """Builds the optimizers for the copied `params`, at `factor` times the rate."""
        setup, supplies = self._setup, dict(self._supplies)
        if "model" in setup.factory.wants:
            copies = dict(zip(map(id, self._params), params, strict=True))
            supplies["model"] = copy.deepcopy(supplies["model"], copies)
        supplies["param_info"] = dict(zip(params, supplies["param_info"].values(), strict=True))
        if factor != 1:
            setup = setup.at_rate(setup.rate * factor)
        return pytorch_building.build(setup, supplies)

    def _step(self, params: list[nn.Parameter], step: int) -> None:
        """Steps on a quadratic loss, whose minimum lies in one direction but moves a little."""
        pairs = zip(params, self._params, strict=True)
        trained = [(stand_in, param) for stand_in, param in pairs if param.requires_grad]
        targets = {}
        for index, (stand_in, param) in enumerate(trained):
            steady, noise = (_normal(param, 1000 * index + seed) for seed in (0, step + 1))
            targets[stand_in] = param.detach() + steady + noise / 4

        @torch.enable_grad()
        def closure() -> torch.Tensor:
            pytorch_building.share_weights(views)
            squares = [(param - target).square().sum() for param, target in targets.items()]
            loss = _GRADIENT_SIZE / 2 * torch.stack(squares).sum()
            for param in targets:
                param.grad = None
            loss.backward(create_graph=create_graph)
            pytorch_building.share_gradients(views)
            return loss.detach()

        optimizers, use, create_graph, views = self.built
        with pytorch_building.twice_differentiable() if create_graph else contextlib.nullcontext():
            pytorch_building.take_step(optimizers, use, closure)
        pytorch_building.share_weights(views)


def _normal(like: torch.Tensor, seed: int) -> torch.Tensor:
    return torch.randn(like.shape, generator=torch.Generator().manual_seed(seed)).to(like)
