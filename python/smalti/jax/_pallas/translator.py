"""Walks a jaxpr, and hands each equation to the rule for its primitive."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from smalti._errors import Error, error

from .. import _internals
from .._internals import Equation, Jaxpr, Literal
from .grid import Grid
from .values import Parameter, Ref, Shape, Unsupported, Value, constant, type_name
from .writer import Writer

Rule = Callable[..., Any]
"""Takes the translator, the equation and its operands. Returns a result, a list of them or None."""

_RULES: dict[str, Rule] = {}
_KEEP_DEBT: set[str] = set()


def rule(*primitives: str, keeps_debt: bool = False) -> Callable[[Rule], Rule]:
    """Registers a rule. With `keeps_debt`, it sees to the writer's `owed` statement itself."""

    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(primitives, function))
        if keeps_debt:
            _KEEP_DEBT.update(primitives)
        return function

    return register


class Choices(NamedTuple):
    is_tpu: bool
    zeroes_memory: bool = False
    """Whether a TPU's scratch and outputs start as zeros, as they do with checks off."""
    sets_registers: bool = True


class Translator(Writer):
    grid: Grid

    def __init__(self, compiler_params: Any, choices: Choices) -> None:
        super().__init__()
        self.is_tpu, self.zeroes_memory, self.sets_registers = choices
        self.approximates: bool = getattr(compiler_params, "approx_math", False)
        self.factors: dict[str, tuple[str, str]] = {}
        """Those of each product that a sum may be fused with."""
        self.has_auto_barriers = not getattr(compiler_params, "unsafe_no_auto_barriers", False)
        self.parameters: list[Parameter] = []
        self.program: Sequence[tuple[Value, int | None]] = []
        """The index of each axis that `program_id` counts, and its size if that is known."""
        self.is_last = True
        """Whether the region ends after the current equation."""
        self.is_pinned = False
        """Whether equations keep the current place, and not their own."""
        self._scopes: list[tuple[Jaxpr, dict[Any, Any]]] = []
        self._used: dict[Jaxpr, set[Any]] = {}

    def parameter(self, access: str, dtype: str, shape: Shape, array: Any = None) -> Ref:
        prefix = {"in": "input", "out": "output", "zeroed": "semaphores"}[access]
        name = f"{prefix}{sum(p.name.startswith(prefix) for p in self.parameters)}"
        parameter = Parameter(name, dtype, tuple(shape), access, array)
        self.parameters.append(parameter)
        return Ref(f"%{name}", dtype, parameter.shape, "global", parameter=parameter)

    def evaluate(self, jaxpr: Jaxpr, operands: Sequence[Any], *, is_last: bool = True) -> list[Any]:
        """Writes a jaxpr's equations. `is_last` is whether the region ends after them."""
        variables = [*jaxpr.constvars, *jaxpr.invars]
        # Some primitives pass their jaxpr's constants as operands.
        own = jaxpr.consts if len(operands) < len(variables) else ()
        constants = [_literal(x, v.aval) for x, v in zip(own, variables, strict=False)]
        bound = dict(zip(variables, [*constants, *operands], strict=True))

        def read(atoms: Sequence[Any]) -> list[Any]:
            return [_literal(x.val, x.aval) if type(x) is Literal else bound[x] for x in atoms]

        equations = jaxpr.eqns
        self._scopes.append((jaxpr, bound))
        for equation in equations:
            name = equation.primitive.name
            name = _internals.RENAMED_PRIMITIVES.get(name, name)
            if self.owed and equation.effects and name not in _KEEP_DEBT:
                self.settle()
            own_place = None if self.is_pinned else _internals.place_of(equation)
            self.place = place = own_place or self.place
            self.is_last = is_last and equation is equations[-1]
            try:
                results = _RULES.get(name, _refuse)(self, equation, *read(equation.invars))
            except Unsupported as unsupported:
                raise refusal(unsupported, place) from None
            if type(results) is list:
                bound.update(zip(equation.outvars, results, strict=True))
            elif results is not None:
                bound[equation.outvars[0]] = results
        self._scopes.pop()
        return read(jaxpr.outvars)

    def is_used(self, variable: Any) -> bool:
        """Whether anything in the current jaxpr reads one of its variables."""
        jaxpr = self._scopes[-1][0]
        if jaxpr not in self._used:
            self._used[jaxpr] = _internals.used_variables(jaxpr)
        return variable in self._used[jaxpr]

    def source_of(self, atom: Any) -> Equation | None:
        """The equation of the current jaxpr that defines a variable."""
        equations = self._scopes[-1][0].eqns
        return next((e for e in equations if e.outvars and e.outvars[0] is atom), None)

    def value_of(self, atom: Any) -> Value:
        return _literal(atom.val, atom.aval) if type(atom) is Literal else self._scopes[-1][1][atom]


def refusal(unsupported: Unsupported, place: tuple[str, int] | None) -> Error:
    message = f"smalti doesn't support {unsupported.what}"
    return error("unsupported-pallas", message, unsupported.help, place)


def _refuse(_: Translator, equation: Equation, *operands: Any) -> None:
    name = equation.primitive.name
    help = "write it with the primitives that docs/pallas.md lists, or outside the kernel"
    if name.startswith(("prng_", "random_", "threefry", "stochastic_")):
        help = "draw the random bits outside the kernel, and pass them in"
    elif name.startswith("matmul_"):
        help = "use `jnp.dot`, which leaves the MXU's registers to the compiler"
    elif name == "get_barrier_semaphore":
        help = "exchange data between kernels instead"
    raise Unsupported(f"the primitive `{name}`", help)


def _literal(number: Any, aval: Any) -> Value:
    if aval.shape:
        elements = np.asarray(number).ravel()
        if elements.tobytes() != elements[:1].tobytes() * elements.size:
            raise Unsupported("an array of constants in a kernel", "pass it as an input")
        number = elements[0]
    return constant(number, type_name(aval.dtype), aval.shape)
