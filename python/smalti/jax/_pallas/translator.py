"""Walks a jaxpr, and hands each equation to the rule for its primitive."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from smalti._errors import Error, error
from smalti._kernel import Fallback
from smalti._native import read_atoms

from .. import _internals
from .._internals import Equation, Jaxpr, Literal
from . import naming, nesting
from .grid import Grid
from .traits import Traits
from .values import (
    INT32,
    Handle,
    Parameter,
    Ref,
    Shape,
    Source,
    Unsupported,
    Value,
    constant,
    type_name,
)
from .writer import Place, Writer

Rule = Callable[..., Any]
"""Takes the translator, the equation and its operands. Returns a result, a list of them or None."""

_RULES: dict[str, Rule] = {}


def rule(*primitives: str) -> Callable[[Rule], Rule]:
    """Registers a rule."""

    def register(function: Rule) -> Rule:
        _RULES.update({_internals.PRIMITIVE_NAMES.get(it, it): function for it in primitives})
        return function

    return register


class Choices(NamedTuple):
    target: Traits
    zeroes_memory: bool = False
    """Whether a TPU's scratch and outputs start as zeros, as they do with checks off."""
    sets_registers: bool = True
    has_spare_smem: bool = True
    """Whether the buffers that the translation adds may be in shared memory."""
    has_generator: bool = False
    """Whether the kernel uses a TPU's generator of random bits."""
    has_narrow_types: bool = False
    """Whether it uses types for which wider ones stand in."""
    reaches_devices: bool = False
    """Whether it has remote DMAs or signals, or a barrier semaphore."""
    reaches_cores: bool = False
    """Whether any of those names a core."""
    holds_words: bool = False
    """Whether a SparseCore's memory has 32 bits for each narrower element."""


class Translator(Writer):
    grid: Grid

    def __init__(self, compiler_params: Any, choices: Choices) -> None:
        super().__init__()
        self.target, self.zeroes_memory, self.sets_registers, self.has_spare_smem, *_ = choices
        self.reaches_devices, self.reaches_cores = choices.reaches_devices, choices.reaches_cores
        self.holds_words = choices.holds_words
        self.subcores: str | None = None
        """`scalar` or `vector`, in a kernel for a SparseCore."""
        self.passes_semaphores = False
        """Whether any is among the call's operands or results."""
        self.core_axes: Sequence[Hashable] = ()
        """The name of the axis of a TPU's cores, if it has one."""
        self.barrier_tags: set[Hashable] = set()
        """That of each `get_barrier_semaphore`, which is None if it has none."""
        self.rules = _RULES
        self.approximates: bool = getattr(compiler_params, "approx_math", False)
        self.factors: dict[Handle, tuple[Value, Value]] = {}
        """Those of each product that a sum may be fused with."""
        self.multiples: dict[Handle, int] = {}
        """What `pl.multiple_of` has promised of each scalar."""
        self.has_auto_barriers = not getattr(compiler_params, "unsafe_no_auto_barriers", False)
        self.parameters: list[Parameter] = []
        self.fallbacks: list[Fallback] = []
        """The slower ways that the translation itself has taken."""
        self.program: Sequence[tuple[Value | None, int | Value]] = []
        """The index of each axis that `program_id` counts, where it has one, and its size."""
        self.is_last = True
        """Whether the region ends after the current equation."""
        self.is_pinned = False
        """Whether equations keep the current place, and not their own."""
        self.words: list[str] = []
        """The user's name for each of the kernel's inputs, or an empty one."""
        self.scratch_words: list[str] | None = None
        """The same for the next `run_scoped`, if it allocates the kernel's scratch."""
        self.is_wrapped = False
        """Whether the kernel has such a `run_scoped`."""
        self.key_table: Ref | None = None
        """The words of all the keys among the call's operands."""
        self.generator: Ref | None = None
        """The state of a TPU's generator."""
        self._written: Equation | None = None
        """The equation whose place is the current one."""
        self._unplaced: set[Handle] = set()
        self._scopes: list[tuple[Jaxpr, dict[Any, Any]]] = []
        self._used: dict[Jaxpr, set[Any]] = {}

    def parameter(
        self, access: str, dtype: str, shape: Shape, source: Source | None = None, *, word: str = ""
    ) -> Ref:
        if not word:
            prefix = {"in": "input", "out": "output", "zeroed": "semaphores"}[access]
            word = f"{prefix}{sum(p.name.startswith(prefix) for p in self.parameters)}"
        name = self.unique(word, is_global=True)
        handle = self.ir.parameter(name, dtype, shape)
        parameter = Parameter(handle, name, dtype, tuple(shape), access, source)
        self.parameters.append(parameter)
        return Ref(handle, dtype, parameter.shape, "global", parameter=parameter)

    def fall_back(self, place: Place, message: str, help: str) -> None:
        self.fallbacks.append(Fallback(*(place or ("<kernel>", 1)), message, help))

    def place_at_first_use(self, allocation: Handle) -> None:
        """A kernel's scratch has no line of its own in a jaxpr."""
        if len(self._scopes) <= self.is_wrapped:
            self._unplaced.add(allocation)

    def _place_allocations(self, equation: Equation, operands: Sequence[Any]) -> None:
        for operand in operands:
            if type(operand) is Ref and operand.handle in self._unplaced:
                if _internals.has_jaxprs(equation):
                    return
                self._unplaced.remove(operand.handle)
                self.ir.move_to_place(operand)

    def written_as(self, equation: Equation) -> str:
        """What the user wrote to get the current equation, or else its primitive. It is slow."""
        call = self._written and naming.call_of(self._written)
        return f"`{call}`" if call else f"the primitive `{equation.primitive.name}`"

    def evaluate(self, jaxpr: Jaxpr, operands: Sequence[Any], *, is_last: bool = True) -> list[Any]:
        """Writes a jaxpr's equations. `is_last` is whether the region ends after them."""
        variables = [*jaxpr.constvars, *jaxpr.invars]
        # Some primitives pass their jaxpr's constants as operands.
        if len(operands) < len(variables):
            constants = [_literal(x, v.aval) for x, v in zip(jaxpr.consts, variables, strict=False)]
            operands = [*constants, *operands]
        bound = dict(zip(variables, operands, strict=True))
        last = jaxpr.eqns[-1] if is_last and jaxpr.eqns else None
        self._scopes.append((jaxpr, bound))
        for equation in jaxpr.eqns:
            if not self.is_pinned and (own_place := _internals.place_of(equation)):
                self._written = equation
                if own_place != self._place:
                    self._place = own_place
                    self.ir.set_place(own_place)
            place, self.is_last = self._place, equation is last
            try:
                found = read_atoms(equation.invars, bound, Literal, _of_literal)
                if self._unplaced:
                    self._place_allocations(equation, found)
                if "accuracy" in equation.params:
                    _check_accuracy(self, equation)
                results = self.rules.get(equation.primitive.name, _refuse)(self, equation, *found)
            except (Unsupported, OverflowError) as unsupported:
                raise refusal(unsupported, place) from None
            if type(results) is list:
                bound.update(zip(equation.outvars, results, strict=True))
            elif results is not None:
                bound[equation.outvars[0]] = results
        self._scopes.pop()
        return read_atoms(jaxpr.outvars, bound, Literal, _of_literal)

    def is_used(self, variable: Any) -> bool:
        """Whether anything in the current jaxpr reads one of its variables."""
        jaxpr = self._scopes[-1][0]
        if jaxpr not in self._used:
            self._used[jaxpr] = _internals.used_variables(jaxpr)
        return variable in self._used[jaxpr]

    def is_only_read(self, parameter: Parameter | None) -> bool:
        """Whether nothing in the whole kernel writes it. It is slow."""
        if parameter is None or parameter.access != "in":
            return False
        jaxpr, bound = self._scopes[0]
        refs = (bound.get(variable) for variable in nesting.written(*jaxpr.eqns))
        return all(getattr(ref, "parameter", None) is not parameter for ref in refs)

    def source_of(self, atom: Any) -> Equation | None:
        """The equation of the current jaxpr that defines a variable."""
        equations = self._scopes[-1][0].eqns
        return next((e for e in equations if e.outvars and e.outvars[0] is atom), None)

    def value_of(self, atom: Any) -> Value:
        return _of_literal(atom) if type(atom) is Literal else self._scopes[-1][1][atom]


def refusal(unsupported: Unsupported | OverflowError, place: Place) -> Error:
    """The builder raises an `OverflowError` for a number that the IR can't hold."""
    if isinstance(unsupported, OverflowError):
        help = "keep sizes and counts from 0 to 2³¹ - 1, and constants within their types"
        unsupported = Unsupported(str(unsupported), help)
    message = f"smalti doesn't support {unsupported.what}"
    return error("unsupported-pallas", message, unsupported.help, place)


def _check_accuracy(t: Translator, equation: Equation) -> None:
    accuracy = equation.params["accuracy"]
    is_stated = accuracy is not None and getattr(accuracy, "name", None) != "DEFAULT"
    # JAX's own formulas ask for the best that there is, which their caller can't leave out.
    if is_stated and not _internals.is_in_error_function(equation):
        raise Unsupported(
            f"`accuracy` in {t.written_as(equation)}",
            "leave it out: docs/language.md gives each function's error",
        )


def _refuse(t: Translator, equation: Equation, *operands: Any) -> None:
    name = equation.primitive.name
    help = f"it needs `{name}`: use the primitives that docs/pallas.md lists, or do it outside the kernel"
    if name.startswith(("philox", "threefry", "rng_")):
        help = "use a key of `threefry2x32`, JAX's default"
    elif name.startswith("matmul_"):
        help = "use `jnp.dot`, which leaves the MXU's registers to the compiler"
    raise Unsupported(t.written_as(equation), help)


def _of_literal(atom: Any) -> Value:
    aval = atom.aval
    if aval.dtype is INT32 and not aval.shape:
        return Value.constant(atom.val, "i32", ())
    return _literal(atom.val, aval)


def _literal(number: Any, aval: Any) -> Value:
    if aval.shape:
        elements = np.asarray(number).ravel()
        if elements.tobytes() != elements[:1].tobytes() * elements.size:
            raise Unsupported("an array of constants in a kernel", "pass it as an input")
        number = elements[0] if elements.size else 0
    return constant(number, type_name(aval.dtype), aval.shape)
