"""What a check reports, and the cures for exceptions that have a known one."""

import re
from typing import Literal, NamedTuple, TypeAlias

Status: TypeAlias = Literal["passed", "warning", "failed"]

_CURES = {
    r"CUDA|NVIDIA|Unknown backend:? 'gpu'|backend '(gpu|cuda)'": (
        "It names a CUDA device, so it runs on GPUs only. Take the device from pytorch_setup(), or "
        "from a parameter."
    ),
    r"derivative for \S+ is not implemented|does not require grad": (
        "If it differentiates the gradient, give create_graph=true. Some layers, such as CTC, have "
        "no second derivative."
    ),
    r"process group|[wW]orld.?size|[gG]roup.?size": (
        "It needs a process group, perhaps one of a fixed size, so it runs only under torchrun "
        "with as many processes. Ask pytorch_setup() whether there is one. A wrapped optimizer "
        "gets one of one rank with process_group=true."
    ),
    r"No module named '(?P<name>\w+)": (
        "Install the package that provides {name}; or if it is the submission's own, put the file "
        "in the submission's folder."
    ),
    r"'Hyperparameters' object has no attribute '(?P<name>\w+)'": "Add {name} to the search space.",
    r"'NoneType' object has no attribute '(?P<name>\w+)'": (
        "If {name} is a hyperparameter: self-tuning has none. Give --tuning_search_space."
    ),
    r"pmap|unbound axis name": "Try --pmap or --nopmap, which choose the layout of the weights.",
}


class Finding(NamedTuple):
    framework: str
    subject: str
    """A workload's name; or `loading`, `search space` or `batch sizes`."""
    status: Status
    message: str = ""
    cure: str = ""
    traceback: str = ""


class Problem(NamedTuple):
    """A finding without its framework and subject."""

    status: Status
    message: str
    cure: str = ""
    traceback: str = ""


def from_refusal(message: str) -> Problem:
    """An `InputError` states the fault, and then the cure."""
    fault, dot, cure = message.partition(". ")
    return Problem("failed", fault + dot.strip(), cure or "Correct that.")


def from_traceback(traceback: str) -> Problem:
    last = traceback.rpartition("Traceback (most recent call last):")[2].splitlines()
    error = next((line for line in last if line and not line[0].isspace()), traceback.strip())
    for pattern, cure in _CURES.items():
        if match := re.search(pattern, error):
            return Problem("failed", error, cure.format(**match.groupdict()), traceback)
    return Problem("failed", error, "Correct the line that the traceback shows.", traceback)
