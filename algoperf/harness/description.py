"""What a run's trials record about it. The code is filled in as they load it."""

from typing import Any

from absl import logging

from algoperf.algorithms.delivery import Delivery
from algoperf.data import store
from algoperf.definitions import Definition, calibration
from algoperf.harness import provenance
from algoperf.harness.planning import TrialPlan
from algoperf.harness.trial import Setup
from algoperf.loader import legacy
from algoperf.rules import RULES
from algoperf.runlog.identity import Record
from algoperf.tuning.search_space import Point


class Description:
    def __init__(
        self, setup: Setup, prepared: store.Prepared, stated: Definition, fixed: Point | None
    ) -> None:
        """`stated` is the definition as its file has it, and `fixed` is --hparams."""
        settings, source = setup.settings, setup.submission_file
        self._setup, self._workload_code = setup, provenance.code_of_workload(setup.definition)
        self._facts = provenance.workload_facts(setup.definition)
        about = {
            **provenance.describe_workload(setup.definition, prepared),
            **provenance.describe_submission(source),
            "tuning_ruleset": settings.tuning_ruleset,
            "fixed_hyperparameters": fixed or None,
            "batch_size": setup.batch_size,
            "micro_batches": settings.micro_batches,
            "framework": settings.framework,
            "torch_compile": any(setup.compiles),
            "count_passes": settings.count_passes,
            "skip_evals": settings.skip_evals,
            "allow_code_change": settings.allow_code_change,
            **provenance.describe_machine(setup.engine),
        }
        if stated.scale == "mini" and not calibration.is_calibrated(stated):
            about = provenance.unofficial(about, f"uncalibrated target on {stated.name}")
        precision = setup.engine.precision
        if precision != "fp32" and not (precision == "tf32" and RULES[stated.rules].allows_tf32):
            about = provenance.unofficial(about, f"{precision} precision")
        for aid in source.aids:
            logging.info("For this older submission, %s.", legacy.DESCRIPTIONS[aid])
        if not about["official"]:
            logging.info("This run is unofficial: %s.", "; ".join(about["unofficial_because"]))
        self.about = about

    def meta_data(self) -> dict[str, Any]:
        return self.about | self._code() | self._facts

    def of_trial(self, plan: TrialPlan, delivery: Delivery | None) -> dict[str, Any]:
        about = self.about | ({"schedule": str(delivery)} if delivery else {})
        if delivery and delivery.setup:
            about["optimizer_setup"] = delivery.setup
        if plan.has_moved:
            about = provenance.unofficial(about, "resumed on another number of devices")
        if plan.earlier_versions:
            about["earlier_versions"] = list(plan.earlier_versions)
        if any(each["kind"] == "code" for each in plan.earlier_versions):
            about = provenance.unofficial(about, "resumed after a change of code")
        return about

    def with_code(self, meta_data: Record) -> dict[str, Any]:
        """With what has been loaded since."""
        return {**meta_data} | {name: meta_data[name] | x for name, x in self._code().items()}

    def beside(self, start: Record) -> Record:
        return self.meta_data() | self.code_beside(start)

    def code_beside(self, start: Record) -> dict[str, Any]:
        """With today's version of what an earlier start had loaded, and this run has not yet."""
        folder = self._setup.submission_file.code.folder
        on_disk = provenance.code_on_disk(start, folder, self._setup.definition)
        return {
            name: on_disk.get(name, start.get(name, {})) | x for name, x in self._code().items()
        }

    def _code(self) -> dict[str, Any]:
        setup = self._setup
        loaded = setup.submission_file.code, self._workload_code
        return provenance.describe_code(setup.settings.framework, *loaded)
