"""Reads a Flax model's forward pass from its jaxpr, so that nothing is compiled or run."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from algoperf import spec
from algoperf.workloads.own import dataflow
from algoperf.workloads.own.dataflow import Dataflow, Modes, Operation, Trace, Value

_OPERATIONS = {
    **dict.fromkeys(("dot_general", "ragged_dot_general"), Operation.PRODUCT),
    "conv_general_dilated": Operation.CONVOLUTION,
    **dict.fromkeys(("gather", "dynamic_slice"), Operation.LOOKUP),
    "add": Operation.ADDITION,
    "concatenate": Operation.CONCATENATION,
    **dict.fromkeys(("mul", "div", "sub"), Operation.SCALING),
    **dict.fromkeys(("sqrt", "rsqrt"), Operation.NORMALISATION),
}
KEY = jax.ShapeDtypeStruct((2,), np.uint32)


def name_of(path: Sequence[Any]) -> str:
    return jax.tree_util.keystr(tuple(path), simple=True, separator="/")


def trace(
    apply: Callable[..., Any], weights: spec.ModelInitState, inputs: Any, train: bool
) -> Trace:
    """`apply` is that of a Linen or an nnx model."""
    (params, model_state), modes = weights, Modes({}, {})
    forward = functools.partial(apply, train=train, modes=modes)
    traced = jax.make_jaxpr(lambda *arguments: forward(*arguments)[0], return_shape=True)
    closed, shapes = traced(*weights, inputs, KEY)
    arguments = [
        *(dataflow.parameter(name_of(path)) for path, _ in jax.tree.leaves_with_path(params)),
        *(Value() for _ in jax.tree.leaves(model_state)),
        *(dataflow.INPUT for _ in jax.tree.leaves(inputs)),
        Value(),
    ]
    flow = Dataflow()
    values = _follow(flow, closed.jaxpr, arguments)
    leaves, structure = jax.tree.flatten(shapes)
    rebuild = functools.partial(jax.tree.unflatten, structure)
    outputs = [
        np.full(leaf.shape, 0.5 if value.is_learned else 1, leaf.dtype)
        for leaf, value in zip(leaves, values, strict=True)
    ]
    return Trace(outputs, rebuild, values, flow.uses, modes)


def _follow(flow: Dataflow, jaxpr: core.Jaxpr, arguments: Sequence[Value]) -> list[Value]:
    known = dict(zip(jaxpr.invars, arguments, strict=True))

    def read(atoms: Sequence[Any]) -> list[Value]:
        return [
            Value() if isinstance(atom, core.Literal) else known.get(atom, Value())
            for atom in atoms
        ]

    for equation in jaxpr.eqns:
        results = _results(flow, equation, read(equation.invars))
        known.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _results(flow: Dataflow, equation: Any, operands: list[Value]) -> list[Value]:
    name, settings = equation.primitive.name, equation.params
    held = (getattr(value, "jaxpr", value) for value in jax.tree.leaves(dict(settings)))
    inner = [value for value in held if isinstance(value, core.Jaxpr)]
    if name == "scan":
        carried = _unstacked(equation.outvars, inner[0].outvars)
        constants = _unstacked(equation.invars, inner[0].invars) - carried
        return _loop(flow, inner[0], operands, constants, carried)
    if name == "while":
        body, operands = settings["body_jaxpr"].jaxpr, operands[settings["cond_nconsts"] :]
        return _loop(flow, body, operands, settings["body_nconsts"], len(equation.outvars))
    if name == "cond":
        branches = [_follow(flow, branch, operands[1:]) for branch in inner]
        return [dataflow.merged(values) for values in zip(*branches, strict=True)]
    ends = len(operands), len(equation.outvars)
    if len(inner) == 1 and (len(inner[0].invars), len(inner[0].outvars)) == ends:
        return _follow(flow, inner[0], operands)
    shapes = [getattr(atom.aval, "shape", ()) for atom in equation.invars]
    operation = _OPERATIONS.get(name, Operation.OTHER)
    return [flow.apply(operation, list(zip(operands, shapes, strict=True)))] * ends[1]


def _unstacked(outside: Sequence[Any], inside: Sequence[Any]) -> int:
    """Counts the arrays that a scan passes unsliced. Its own record of that varies by version."""
    return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outside, inside, strict=True))


def _loop(
    flow: Dataflow, body: core.Jaxpr, operands: list[Value], constants: int, carried: int
) -> list[Value]:
    """Two rounds show what one round feeds to the next."""
    operands = list(operands)
    operands[constants : constants + carried] = _follow(flow, body, operands)[:carried]
    return _follow(flow, body, operands)
