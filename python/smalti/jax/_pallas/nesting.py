"""Follows a variable into the jaxprs that an equation holds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _internals
from .._internals import Equation, Jaxpr


class Body(NamedTuple):
    jaxpr: Jaxpr
    operands: dict[Any, Any]
    """The equation's operand for each of the jaxpr's inputs that never changes."""

    def variables_for(self, outer: Any) -> list[Any]:
        return [variable for variable, operand in self.operands.items() if operand is outer]


def bodies(equation: Equation) -> list[Body]:
    """Those of a call, a scope, a branch or a loop. Anything else has none."""
    params, operands = equation.params, equation.invars
    match equation.primitive.name:
        case "jit":
            return [_body(params["jaxpr"], operands)]
        case "run_scoped":
            return [_body(params["jaxpr"], operands, len(params["ref_transforms"]))]
        case "cond":
            return [_body(branch, operands[1:]) for branch in params["branches"]]
        case "scan":
            fixed, _ = _internals.scan_arity(equation)
            return [_body(params["jaxpr"], operands[:fixed], len(operands) - fixed)]
        case "while":
            tested, fixed = params["cond_nconsts"], params["body_nconsts"]
            carried = len(operands) - tested - fixed
            return [
                _body(params["cond_jaxpr"], operands[:tested], carried),
                _body(params["body_jaxpr"], operands[tested : tested + fixed], carried),
            ]
    return []


def _body(jaxpr: Jaxpr, operands: Sequence[Any], others: int = 0) -> Body:
    """Its inputs end with the operands and so many others. Some primitives pass its constants too."""
    variables = [*jaxpr.constvars, *jaxpr.invars]
    first = len(variables) - len(operands) - others
    return Body(jaxpr, dict(zip(variables[first:], operands, strict=False)))


def indexing(equation: Equation) -> Sequence[Any] | None:
    """For a plain load or store of its first operand, the leaves of the transforms."""
    first = {"get": 1, "load": 1, "swap": 2, "store": 2, "addupdate": 2}.get(
        equation.primitive.name
    )
    return None if first is None else list(equation.invars[first:])
