"""Tests before training whether a wrapped optimizer follows the schedule and uses its rate."""

import contextlib
import io
import json

from absl import logging

from algoperf import workloads
from algoperf.algorithms.delivery import Delivery, unchecked
from algoperf.algorithms.wrapped import WrappedSubmission
from algoperf.checkpoint.variables import Variables
from algoperf.definitions import Definition, load_definition
from algoperf.engines.base import Engine
from algoperf.errors import REFUSALS
from algoperf.harness.planning import TrialPlan
from algoperf.loader.sources import SubmissionSource
from algoperf.tuning import search_space as spaces
from algoperf.tuning.search_space import Point, SearchSpace


class Prober:
    """The methods are collective. Each probe loads the submission anew, to disturb no trial."""

    def __init__(
        self, source: SubmissionSource, workload: str, definition: Definition, engine: Engine
    ) -> None:
        self._source, self._definition, self._engine = source, definition, engine
        self._workload = workload
        self._found: dict[str, Delivery] = {}

    def require_effect(self, space: SearchSpace | None) -> None:
        if wrapped := self._wrapped():
            delivery = self.find(spaces.middle_point(space or [{}]))
            for point in spaces.extreme_points(space or [{}]):
                wrapped.require_effect(point, delivery)
            wrapped.require_decay(spaces.extreme_points(space or [{}]))

    def without_idle_rates(self, space: SearchSpace | None) -> SearchSpace | None:
        """If the optimizer ignores its rate, repeats the first of the generated points instead."""
        if self._source.is_wrapped and isinstance(space, list) and len(space) > 1:
            return space[:1] * len(space) if self.find(space[0]).ignores_rate else space
        return space

    def delivery_for(self, plan: TrialPlan) -> Delivery | None:
        """How the schedule reaches the optimizer. A resumed trial keeps the way that it had."""
        if not (wrapped := self._wrapped()):
            return None
        if plan.continues:
            if stored := plan.continues.get("rate_delivery"):
                return Delivery(**stored)
            return unchecked("it began in an earlier release")._replace(is_official=True)
        delivery = self.find(point := plan.hyperparameters or {})
        wrapped.require_effect(point, delivery)
        if delivery.setup:
            message = "%s runs with %s. Give one of these as a hyperparameter to change it."
            logging.info(message, self._source.name, delivery.setup)
        if delivery.why_split:
            message = "%s gets only the hidden matrices, and AdamW the rest. On all it raised: %s."
            logging.warning(message, self._source.name, delivery.why_split)
        if delivery.unscheduled:
            message = "%s runs from its full rate, with no warm-up or decay: %s."
            logging.warning(message, self._source.name, delivery.unscheduled)
        elif str(delivery) != str(Delivery()):
            logging.warning("The schedule of %s is %s.", self._source.name, delivery)
        return delivery

    def find(self, point: Point) -> Delivery:
        if self._source.is_bundled:  # The test suite probes the bundled algorithms.
            return Delivery()
        if (key := json.dumps(point, sort_keys=True, default=repr)) not in self._found:
            self._found[key] = self._engine.gather(self._probe(point))[0]
        return self._found[key]

    def _wrapped(self) -> WrappedSubmission | None:
        source = self._source
        return (source.wrapped or source.load().wrapped) if source.is_wrapped else None

    def _probe(self, point: Point) -> Delivery:
        wrapped, definition = self._source.load().wrapped, self._definition
        assert wrapped
        if "source" not in definition:
            length = {"step_hint": definition.step_hint}
            tiny = self._workload, "smoke", definition.rules, length, wrapped.framework
            definition = load_definition(*tiny)
        workload = workloads.build_workload(definition, wrapped.framework)
        variables = Variables(self._source.code.imported_namespaces)
        try:
            with variables.kept(), contextlib.redirect_stdout(io.StringIO()):
                return wrapped.probe(workload, point)
        except REFUSALS:
            raise
        except Exception as error:  # If the trial raises it too, it shows the traceback.
            return unchecked(f"{type(error).__name__} on a made-up loss")
        finally:
            self._source.code.follow()  # The trial will find these imports done already.
            self._source.unload()
