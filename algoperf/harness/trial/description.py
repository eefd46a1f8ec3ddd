"""The meta data that a run's trials record. Code is added to it as the trials load it."""

from typing import Any

from absl import logging

from algoperf.data import store
from algoperf.definitions import Definition, calibration
from algoperf.harness import provenance
from algoperf.harness.planning import TrialPlan
from algoperf.harness.trial.setup import Setup
from algoperf.loader import legacy
from algoperf.rules import RULES
from algoperf.runlog.identity import Record


class Description:
    def __init__(
        self, setup: Setup, prepared: store.Prepared, stated: Definition, recorded: Record
    ) -> None:
        """`stated` is the definition as its file has it, and `recorded` has flags to record."""
        source = setup.source
        self._setup, self._workload_code = setup, provenance.code_of_workload(setup.definition)
        self._facts = provenance.workload_facts(setup.definition)
        about = {
            **provenance.describe_workload(setup.definition, prepared),
            **provenance.describe_submission(source),
            **recorded,
            "batch_size": setup.batch_size,
            "framework": setup.framework,
            "torch_compile": any(setup.compiles),
            "count_passes": setup.counts_passes,
            "skip_evals": setup.evals.are_skipped,
            **provenance.describe_machine(setup.engine),
        }
        if stated.scale == "mini" and not calibration.is_calibrated(stated):
            about = provenance.unofficial(about, f"uncalibrated target on {stated.name}")
        precision = setup.engine.precision
        if precision != "fp32" and not (precision == "tf32" and RULES[stated.rules].allows_tf32):
            about = provenance.unofficial(about, f"{precision} precision")
        for need in source.legacy_needs:
            logging.info("For this older submission, %s.", legacy.DESCRIPTIONS[need])
        if not about["official"]:
            logging.info("This run is unofficial: %s.", "; ".join(about["unofficial_because"]))
        self._about = about

    def meta_data(self) -> dict[str, Any]:
        return self._about | self._code() | self._facts

    def meta_data_of(self, plan: TrialPlan) -> dict[str, Any]:
        """The content of the trial's `meta_data_<start>.json`."""
        return {
            "rng_seed": plan.seed,
            "run_seed": plan.run_seed,
            **(self.beside(plan.continues) if plan.continues else self.meta_data()),
            **self.provenance_of(plan),
            "rate_delivery": plan.delivery and plan.delivery._asdict(),
            "rehearsal": plan.rehearsal,
        }

    def provenance_of(self, plan: TrialPlan) -> dict[str, Any]:
        delivery = plan.delivery
        about = self._about | ({"schedule": str(delivery)} if delivery else {})
        if delivery and delivery.setup:
            about["optimizer_setup"] = delivery.setup
        if plan.has_moved:
            about = provenance.unofficial(about, "resumed on another number of devices")
        if plan.earlier_versions:
            about["earlier_versions"] = list(plan.earlier_versions)
        if any(version["kind"] == "code" for version in plan.earlier_versions):
            about = provenance.unofficial(about, "resumed after a change of code")
        return about

    def with_code(self, meta_data: Record) -> dict[str, Any]:
        """The meta data, with the code that has been loaded since it was made."""
        return {**meta_data} | {
            name: meta_data[name] | loaded for name, loaded in self._code().items()
        }

    def beside(self, start: Record) -> Record:
        """The meta data to compare with `start`. Code that only it loaded is read from disk."""
        folder = self._setup.source.code.folder
        on_disk = provenance.code_on_disk(start, folder, self._setup.definition)
        return self.meta_data() | {
            name: on_disk.get(name, start.get(name, {})) | loaded
            for name, loaded in self._code().items()
        }

    def _code(self) -> dict[str, Any]:
        setup = self._setup
        loaded = setup.source.code, self._workload_code
        return provenance.describe_code(setup.framework, *loaded)
