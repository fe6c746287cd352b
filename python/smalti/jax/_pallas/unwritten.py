"""Warns of outputs that are sure to hold rubbish, which the simulator doesn't look for."""

from collections.abc import Iterator
from typing import Any

from smalti._errors import warning

from .. import _internals
from .._internals import Equation, Jaxpr
from .writer import Place

# Not `select_n`, which may well throw the unwritten elements away.
_ACCUMULATING = ("add", "sub", "mul", "max", "min")


def check(jaxpr: Jaxpr, output: Any, position: int, place: Place) -> None:
    """`output` is the variable of an output that holds nothing when the kernel starts."""
    uses = list(_uses(jaxpr, output))
    if uses and _accumulates(*uses[0]):
        warning(
            "eval-uninitialized",
            f"output {position} is updated before anything has written it",
            "an output doesn't start as zeros: assign to it first, or start it from an input with "
            "`input_output_aliases`",
            _internals.place_of(uses[0][1]) or place,
        )
    elif all(equation.primitive.name == "get" for _, equation in uses):
        warning(
            "eval-unwritten-output",
            f"output {position} of the kernel is never written",
            "a kernel returns nothing: store its result with `y_ref[...] = value`",
            place,
        )


def _uses(jaxpr: Jaxpr, variable: Any) -> Iterator[tuple[Jaxpr, Equation]]:
    for equation in jaxpr.eqns:
        for position, operand in enumerate(equation.invars):
            if operand is not variable:
                continue
            if equation.primitive.name == "run_scoped":
                body = equation.params["jaxpr"]
                yield from _uses(body, [*body.constvars, *body.invars][position])
            else:
                yield jaxpr, equation


def _accumulates(jaxpr: Jaxpr, equation: Equation) -> bool:
    if equation.primitive.name != "get":
        return bool(equation.primitive.name == "addupdate")
    uses = _uses(jaxpr, equation.outvars[0])
    return any(use.primitive.name in _ACCUMULATING for _, use in uses)
