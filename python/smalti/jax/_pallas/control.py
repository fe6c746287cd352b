"""Calls, branches, loops, warps and the indices of a block."""

from typing import Any

from jax import lax

from .. import _internals
from .._internals import Equation, Jaxpr, Literal
from . import memory, mesh, nesting
from .translator import Translator, rule
from .values import INT32, Unsupported, Value, constant


@rule(*nesting.CALLS)
def _call(t: Translator, equation: Equation, *operands: Any) -> list[Any]:
    jaxpr = nesting.called(equation)
    # JAX caches the jaxprs of its own functions, with the lines of whoever called them first.
    outer = t.is_pinned
    t.is_pinned = outer or _internals.is_from_library(equation, jaxpr)
    results = t.evaluate(jaxpr, operands, is_last=t.is_last)
    t.is_pinned = outer
    return results


@rule("cond")
def _cond(t: Translator, equation: Equation, index: Value, *operands: Any) -> list[Any]:
    branches = equation.params["branches"]
    if equation.params.get("branches_platforms"):
        platforms = equation.params["branches_platforms"]
        own = t.target.platform
        fitting = [i for i, names in enumerate(platforms) if names is None or own in names]
        if not fitting:
            raise Unsupported(
                f"a choice of platforms that lacks {own.upper()}", f"add `{own}=` or `default=`"
            )
        index = constant(fitting[0])
    if index.known is not None:
        return t.evaluate(branches[index.known], operands, is_last=False)

    def choose(last: int) -> list[Any]:
        if last == 0:
            return t.evaluate(branches[0], operands)
        return t.branch(
            t.apply("gt", index, last - 1),
            lambda: t.evaluate(branches[last], operands),
            lambda: choose(last - 1),
        )

    return choose(len(branches) - 1)


@rule("platform_index")
def _platform_index(t: Translator, equation: Equation) -> Value:
    """The `cond` that takes it names the platforms too."""
    return constant(0)


@rule("scan")
def _scan(t: Translator, equation: Equation, *operands: Any) -> list[Any]:
    jaxpr, length = equation.params["jaxpr"], equation.params["length"]
    fixed, carried = _internals.scan_arity(equation)
    constants, initial = operands[:fixed], operands[fixed : fixed + carried]
    if len(equation.outvars) > carried or len(operands) > fixed + carried:
        raise Unsupported("a scan over arrays", "carry an index, and load and store with it")
    if length == 1:
        return t.evaluate(jaxpr, operands, is_last=False)
    counts = bool(initial) and counts_up(jaxpr, fixed, 0)
    counters, rest = initial[:counts], initial[counts:]

    # The loop itself counts from 0, since the counter may wrap.
    def step(index: Value, *values: Value) -> list[Value]:
        current = [t.offset(start, index) for start in counters]
        return t.evaluate(jaxpr, [*constants, *current, *values])[counts:]

    results = t.for_(constant(0), constant(length), rest, step)
    return [*(t.apply("add", start, length) for start in counters), *results]


@rule("while")
def _while(t: Translator, equation: Equation, *operands: Any) -> list[Any]:
    params = equation.params
    test, body = params["cond_jaxpr"], params["body_jaxpr"]
    tested, fixed = params["cond_nconsts"], params["body_nconsts"]
    limits, constants = operands[:tested], operands[tested : tested + fixed]
    initial = operands[tested + fixed :]

    bound = _bound(test, body, tested, fixed)
    if bound is not None:
        start, stop = initial[0], [*limits, *initial][bound]

        def step(index: Value, *values: Value) -> list[Value]:
            return t.evaluate(body, [*constants, index, *values])[1:]

        return [t.apply("max", start, stop), *t.for_(start, stop, initial[1:], step)]

    place = t.place
    (holds,) = t.evaluate(test, [*limits, *initial], is_last=False)
    t.place = place
    if holds.shape:
        raise Unsupported("a loop whose condition `vmap` made an array", "loop while any holds")

    def iterate(*values: Value) -> list[Value]:
        carried = t.evaluate(body, [*constants, *values], is_last=False)
        return [*t.evaluate(test, [*limits, *carried]), *carried]

    return t.while_(holds, initial, iterate)


def counts_up(body: Jaxpr, fixed: int, position: int) -> bool:
    """Whether the carried value is an `i32` to which each step adds 1."""
    before, after = body.invars[fixed + position], body.outvars[position]
    if before.aval.shape or before.aval.dtype != INT32:
        return False
    source = next((e for e in body.eqns if e.outvars and e.outvars[0] is after), None)
    if source is None or source.primitive.name != "add":
        return False
    x, y = source.invars
    return x is before and isinstance(y, Literal) and bool(y.val == 1)


def _bound(test: Jaxpr, body: Jaxpr, tested: int, fixed: int) -> int | None:
    """If the loop counts its first value up to one that doesn't change, which input of the test."""
    if len(test.eqns) != 1 or test.eqns[0].primitive.name != "lt" or not body.outvars:
        return None
    x, limit = test.eqns[0].invars
    position = next((i for i, variable in enumerate(test.invars) if variable is limit), None)
    if test.outvars[0] is not test.eqns[0].outvars[0] or position is None:
        return None
    carried = position - tested
    is_fixed = carried < 0 or body.outvars[carried] is body.invars[fixed + carried]
    return position if x is test.invars[tested] and is_fixed and counts_up(body, fixed, 0) else None


@rule("mpmd_map")
def _warp_map(t: Translator, equation: Equation, *operands: Any) -> None:
    mesh, *others = equation.params["meshes"]
    if others or not isinstance(mesh, _internals.WarpMesh) or equation.outvars:
        raise Unsupported("a kernel inside a kernel", "only a `WarpMesh` with no outputs can nest")
    with t.warp_map(auto_barriers=t.has_auto_barriers) as warp:
        t.grid.indices[mesh.axis_name] = warp
        t.evaluate(equation.params["jaxprs"][0], operands)
    del t.grid.indices[mesh.axis_name]


@rule("axis_index")
def _axis_index(t: Translator, equation: Equation) -> Value:
    name = equation.params["axis_name"]
    if name in t.grid.indices:
        return t.grid.indices[name]
    if t.subcores:
        mesh.require(t, "a device's index")  # A subcore can't load it from an input.
    if t.reaches_devices and name in (position := mesh.own_position(t)):
        return position[name]
    # An axis of the devices, which is known outside the kernel.
    return memory.load(t, t.parameter("in", "i32", (), lambda _: lax.axis_index(name)))


@rule("program_id")
def _program_id(t: Translator, equation: Equation) -> Value:
    axis: int = equation.params["axis"]
    index, _ = t.program[axis]
    if index is None:
        raise Unsupported("`program_id` in a pipeline's index map", "use the map's own arguments")
    return index


@rule("num_programs")
def _num_programs(t: Translator, equation: Equation) -> Value:
    _, size = t.program[equation.params["axis"]]
    return t.index(size)


@rule("delay", "griddepcontrol_wait", "griddepcontrol_launch_dependents")
@rule("add_dependency", "trace_value", "request_p_state")
def _timing(t: Translator, equation: Equation, *operands: Any) -> None:
    """These change no result. A kernel starts only when the one before it has ended."""
