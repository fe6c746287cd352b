"""Primitives that make, rearrange and reduce tiles."""

from collections.abc import Sequence

from .internals import Equation
from .translator import Translator, rule
from .values import Shape, Value, bits, constant, counts, type_name

_REDUCTIONS = {"sum": "add", "prod": "mul", **{n: n for n in ("max", "min", "and", "or", "xor")}}


def _shape(equation: Equation) -> Shape:
    return tuple(equation.outvars[0].aval.shape)


def _positions(t: Translator, shape: Shape, axis: int) -> Value:
    return t.value(f"iota {counts(shape)} axis {axis}", "i32", shape)


@rule("iota")
def _iota(t: Translator, equation: Equation) -> Value:
    positions = _positions(t, _shape(equation), equation.params["dimension"])
    return t.convert(positions, type_name(equation.params["dtype"]))


@rule("broadcast_in_dim")
def _broadcast(t: Translator, equation: Equation, x: Value) -> Value:
    axes = equation.params["broadcast_dimensions"]
    x = t.transpose(x, sorted(range(len(axes)), key=axes.__getitem__))
    return t.broadcast(x, _shape(equation), sorted(axes))


@rule("reshape", "squeeze", "expand_dims")
def _reshape(t: Translator, equation: Equation, x: Value) -> Value:
    if equation.primitive.name == "reshape" and equation.params["dimensions"]:
        x = t.transpose(x, equation.params["dimensions"])
    return t.reshape(x, _shape(equation))


@rule("transpose")
def _transpose(t: Translator, equation: Equation, x: Value) -> Value:
    return t.transpose(x, equation.params["permutation"])


@rule("slice")
def _slice(t: Translator, equation: Equation, x: Value) -> Value:
    starts, limits = equation.params["start_indices"], equation.params["limit_indices"]
    x = t.slice(
        x, starts, tuple(limit - start for start, limit in zip(starts, limits, strict=True))
    )
    for axis, stride in enumerate(equation.params["strides"] or ()):
        if stride != 1:
            x = _pick(t, x, axis, _shape(equation)[axis], 0, stride)
    return x


@rule("rev")
def _reverse(t: Translator, equation: Equation, x: Value) -> Value:
    for axis in equation.params["dimensions"]:
        x = _pick(t, x, axis, x.shape[axis], x.shape[axis] - 1, -1)
    return x


def _pick(t: Translator, x: Value, axis: int, count: int, start: int, stride: int) -> Value:
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    if x.is_uniform:
        return t.broadcast(x, shape, ())
    indices = t.offset(constant(start), _positions(t, shape, axis), stride)
    return t.value(f"gather {x}, {indices} axis {axis} clip", x.dtype, shape)


@rule("dynamic_slice")
def _dynamic_slice(t: Translator, equation: Equation, x: Value, *starts: Value) -> Value:
    shape = _shape(equation)
    clamped = [
        _clamped(t, start, whole - size)
        for start, whole, size in zip(starts, x.shape, shape, strict=True)
    ]
    return t.slice(x, clamped, shape)


def _clamped(t: Translator, start: Value, last: int) -> Value:
    """Clamps before it narrows, which could wrap."""
    wide = start if bits(start.dtype) >= 32 else t.index(start)
    return t.index(t.apply("min", t.apply("max", wide, 0), last))


@rule("split")
def _split(t: Translator, equation: Equation, x: Value) -> list[Value]:
    starts, parts = [0] * len(x.shape), []
    for variable in equation.outvars:
        parts.append(t.slice(x, starts, variable.aval.shape))
        starts[equation.params["axis"]] += variable.aval.shape[equation.params["axis"]]
    return parts


@rule("unstack")
def _unstack(t: Translator, equation: Equation, x: Value) -> list[Value]:
    axis = equation.params["axis"]
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    starts = ([0] * axis + [index] + [0] * len(after) for index in range(x.shape[axis]))
    return [t.reshape(t.slice(x, at, (*before, 1, *after)), before + after) for at in starts]


@rule("concatenate")
def _concatenate(t: Translator, equation: Equation, *parts: Value) -> Value:
    return t.concat(parts, equation.params["dimension"])


@rule("stack")
def _stack(t: Translator, equation: Equation, *parts: Value) -> Value:
    axis = equation.params["axis"]
    return t.concat([t.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


@rule("tile")
def _tile(t: Translator, equation: Equation, x: Value) -> Value:
    for axis, repeats in enumerate(equation.params["reps"]):
        x = t.concat([x] * repeats, axis)
    return x


@rule(*(f"{prefix}reduce_{name}" for name in _REDUCTIONS for prefix in ("", "mosaic_gpu_")))
def _reduce(t: Translator, equation: Equation, x: Value) -> Value:
    operation = _REDUCTIONS[equation.primitive.name.rpartition("_")[2]]
    return reduce(t, operation, x, equation.params["axes"])


def reduce(t: Translator, operation: str, x: Value, axes: Sequence[int]) -> Value:
    if not axes:
        return x
    if x.dtype == "bool":
        operation = {"max": "or", "min": "and"}.get(operation, operation)
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return t.value(f"reduce {operation} {t.whole(x)} axes {counts(sorted(axes))}", x.dtype, shape)
