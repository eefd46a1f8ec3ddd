"""Turns an optimizer into a complete submission. See docs/reference/optimizers.md.

Only the names in `__all__` are public; the submodules are not.
"""

from collections.abc import Callable, Mapping
from typing import Any

from algoperf.algorithms.parameters import ParameterInfo

__all__ = ["ParameterInfo", "jax_submission", "pytorch_submission"]


def pytorch_submission(
    factory: Callable[..., Any],
    /,
    *,
    batch_sizes: Mapping[str, int] | None = None,
    rate_reaches_zero: bool = False,
    **defaults: Any,
) -> object:
    """A submission, to be assigned to the name `submission` in a submission's file.

    `factory(params, **hyperparameters)` returns a `torch.optim.Optimizer`, or a list of them over
    different parameters. If it names `workload`, `model` or `param_info`, it is given those too.
    `batch_sizes` replaces the official baseline's, by workload name. `rate_reaches_zero` makes
    the first rate exactly 0, as the official baseline's is. `defaults` are the hyperparameters that
    hold unless a trial gives others.
    """
    from algoperf.algorithms.pytorch_fitting import PytorchSubmission

    return PytorchSubmission(factory, batch_sizes or {}, defaults, rate_reaches_zero)


def jax_submission(
    factory: Any,
    /,
    *,
    batch_sizes: Mapping[str, int] | None = None,
    eval_params: Callable[[Any, Any], Any] | None = None,
    rate_reaches_zero: bool = False,
    **defaults: Any,
) -> object:
    """As `pytorch_submission`, for `factory(**hyperparameters)` that returns an optax transform.

    The factory is called again inside the compiled step, with that step's `learning_rate`.
    `eval_params(state, params)` gives the weights to evaluate, if not those being trained.
    """
    from algoperf.algorithms.jax_fitting import JaxSubmission

    return JaxSubmission(factory, batch_sizes or {}, defaults, rate_reaches_zero, eval_params)
