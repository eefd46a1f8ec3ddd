"""What the loader does for submissions that were written for older versions of the benchmark."""

import ast
import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from absl import logging

from algoperf import spec
from algoperf.loader.own_files import OLD_PACKAGE, OwnFiles

if TYPE_CHECKING:
    from algoperf.loader.submission import Submission

# The names are recorded with results: never change one.
DESCRIPTIONS = {
    "old_package_name": f"{OLD_PACKAGE} stands for algoperf",
    "moved_imports": "imports of its own files are resolved against its folder",
    "model_dropout": "hyperparameters.dropout_rate is the model's default rate",
    "pmap": "weights and batches have a leading device axis, for jax.pmap (--nopmap ends that)",
    "removed_jax_names": "jax.tree_map and its kin, and a_min and a_max of jnp.clip, are back",
}
_REMOVED_FROM_JAX = frozenset(
    f"tree_{name}"
    for name in ("map", "leaves", "flatten", "unflatten", "structure", "reduce", "transpose")
)


def needed_by(own: OwnFiles, framework: str, pmap: bool | None) -> list[str]:
    is_jax = framework == "jax"
    if pmap is None:
        # A submission for today's layout may still carry a library that can use pmap.
        is_current = own.imports("jax_sharding_utils", "jax_submission")
        pmap = is_jax and not is_current and _uses_from_jax(own, {"pmap"})
    old_keywords = (
        isinstance(node, ast.keyword) and node.arg in ("a_min", "a_max") for node in own.nodes()
    )
    needs = {
        "old_package_name": own.imports(OLD_PACKAGE),
        "moved_imports": bool(own.moved),
        "model_dropout": own.imports(OLD_PACKAGE) or pmap,
        "pmap": pmap,
        "removed_jax_names": is_jax
        and (_uses_from_jax(own, _REMOVED_FROM_JAX) or any(old_keywords)),
    }
    return [name for name, needed in needs.items() if needed]


def _uses_from_jax(own: OwnFiles, names: set[str] | frozenset[str]) -> bool:
    aliases = {"jax"}.union(
        node.asname
        for node in own.nodes()
        if isinstance(node, ast.alias) and node.name == "jax" and node.asname
    )
    return any(
        statement.name == "jax" and names.intersection(statement.items)
        for statement in own.foreign_imports
    ) or any(
        isinstance(node, ast.Attribute)
        and node.attr in names
        and isinstance(node.value, ast.Name)
        and node.value.id in aliases
        for node in own.nodes()
    )


def while_loaded(legacy_needs: list[str]) -> contextlib.AbstractContextManager[None]:
    if "removed_jax_names" not in legacy_needs:
        return contextlib.nullcontext()
    from algoperf.algorithms import jax_older

    return jax_older.removed_names(_REMOVED_FROM_JAX)


def adapt(submission: "Submission", legacy_needs: list[str]) -> None:
    if "model_dropout" in legacy_needs:
        submission.init_optimizer_state = functools.partial(
            _init_with_model_dropout, submission.init_optimizer_state
        )
    if "pmap" in legacy_needs:
        from algoperf.algorithms import jax_older

        names = ("init_optimizer_state", "data_selection", "update_params", "prepare_for_eval")
        per_device = jax_older.PerDevice(*(getattr(submission, name) for name in names))
        for name in names:
            setattr(submission, name, getattr(per_device, name))


def _init_with_model_dropout(
    init: Callable[..., Any],
    workload: spec.Workload,
    params: spec.ParameterContainer,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    rng: spec.RandomState,
) -> spec.OptimizerState:
    model_fn = workload.model_fn
    taken = inspect.signature(model_fn).parameters
    rate = getattr(hyperparameters, "dropout_rate", None)
    rates = {} if rate is None else {"dropout_rate": rate}
    position = list(taken).index("dropout_rate")
    aux_rate = getattr(hyperparameters, "aux_dropout_rate", None)
    if aux_rate is not None and "aux_dropout_rate" in taken:
        rates["aux_dropout_rate"] = aux_rate
    elif aux_rate not in (None, rates.get("dropout_rate", taken["dropout_rate"].default)):
        logging.warning("aux_dropout_rate has no effect: this model has one dropout rate.")

    @functools.wraps(model_fn)
    def with_rates(*arguments: Any, **keywords: Any) -> Any:
        return model_fn(*arguments, **(keywords if len(arguments) > position else rates | keywords))

    vars(workload)["model_fn"] = with_rates  # The workload is this trial's alone.
    return init(workload, params, model_state, hyperparameters, rng)
