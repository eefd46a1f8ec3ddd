"""The checks that need no training: hyperparameters' names, and batch sizes."""

import ast
import collections
import difflib
import traceback
from collections.abc import Iterator
from typing import TypeGuard

from algoperf.definitions import Definition, load_definition, workload_names
from algoperf.errors import InputError
from algoperf.loader.sources import SubmissionSource
from algoperf.loader.submission import Submission
from algoperf.preflight import findings
from algoperf.preflight.findings import Problem, Status
from algoperf.rules import RULES
from algoperf.tuning.search_space import Point

_ARGUMENT = "hyperparameters"
_NO_ANSWER = Problem("failed", "get_batch_size has no answer.", "Add one for each.")
_SIZE_CURE = "Return a size; or raise ValueError, to be asked for a variant's base."


def batch_sizes(submission: Submission, rules: str, named: list[str]) -> Iterator[Problem]:
    """Asks for the named workloads, or for all. A fault in an unscored one is then a warning."""
    needed = named or [*RULES[rules].workloads, *RULES[rules].held_out.values()]
    faults: dict[tuple[Status, bool], dict[str, Problem]] = collections.defaultdict(dict)
    faulty = set()
    for name in named or workload_names():
        definition = load_definition(name, "full", rules)
        is_repeat = name not in needed and definition.base_name in faulty
        if not is_repeat and (problem := _batch_size_problem(submission, definition)):
            status: Status = "failed" if name in needed else "warning"
            faults[status, problem is _NO_ANSWER][definition.name] = problem
            faulty.add(name)
    for (status, _), problems in sorted(faults.items()):
        first, *_ = problems.values()
        which = f"{'the unscored ' if status == 'warning' else ''}{', '.join(problems)}"
        yield first._replace(status=status, message=f"For {which}: {first.message}")


def _batch_size_problem(submission: Submission, definition: Definition) -> Problem | None:
    try:
        if submission.asked_batch_size(definition) is None:
            return _NO_ANSWER
        submission.eval_batch_size(definition)
    except InputError as error:
        return Problem("failed", str(error), _SIZE_CURE)
    except Exception:
        return findings.from_traceback(traceback.format_exc())._replace(cure=_SIZE_CURE)
    return None


def hyperparameter_names(source: SubmissionSource, point: Point) -> Iterator[Problem]:
    """Compares the search space with the code, since a name may first be read hours into a run."""
    assert source.own_files is not None
    nodes = list(source.own_files.nodes())
    read = {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and _is_argument(node.value) and node.attr[0] != "_"
    }
    required = read - set(_guarded(nodes))
    mentioned = source.own_files.words()
    if "model_dropout" in source.legacy_needs:
        mentioned |= {"dropout_rate", "aux_dropout_rate"}
    unused = [name for name in point if name not in mentioned]
    # Code that replaces the argument has names that the search space need not.
    is_replaced = any(_is_argument(node) and isinstance(node.ctx, ast.Store) for node in nodes)
    for name in sorted((read | set(_guarded(nodes))) - point.keys()):
        if close := difflib.get_close_matches(name, unused, n=1, cutoff=0.8):
            unused.remove(close[0])
            message = f"The code reads {name}, but the search space has {close[0]}."
            yield Problem("failed", message, "Spell them alike.")
        elif name in required:
            message = f"The code reads {name}, which the search space lacks."
            yield Problem("warning" if is_replaced else "failed", message, f"Add {name} to it.")
    if unused and "_asdict" not in mentioned:
        message = f"The code never reads {', '.join(unused)}."
        yield Problem("warning", message, "Use it, or drop it from the search space.")


def _is_argument(node: ast.AST) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and node.id == _ARGUMENT


def _guarded(nodes: list[ast.AST]) -> Iterator[str]:
    """The names that `hasattr`, or `getattr` with a default, asks for."""
    for node in nodes:
        match node:
            case ast.Call(ast.Name("hasattr"), [owner, ast.Constant(str(name))]) | ast.Call(
                ast.Name("getattr"), [owner, ast.Constant(str(name)), _]
            ) if _is_argument(owner):
                yield name
