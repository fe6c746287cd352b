"""Primitives that combine a tile's elements along axes."""

from collections.abc import Sequence

from .. import _internals
from .._internals import Equation
from .translator import Translator, rule
from .values import Unsupported, Value, bits, constant, is_float, tile, type_name

_OPERATIONS = {"sum": "add", "prod": "mul", **{n: n for n in ("max", "min", "and", "or", "xor")}}
_IDENTITIES = {"add": -0.0, "mul": 1}


@rule(*(f"{prefix}reduce_{name}" for name in _OPERATIONS for prefix in ("", "mosaic_gpu_")))
def _reduce(t: Translator, equation: Equation, x: Value) -> Value:
    operation = _OPERATIONS[equation.primitive.name.rpartition("_")[2]]
    check_order(equation, is_rounded=operation == "add" and is_float(x.dtype))
    return reduce(t, operation, x, equation.params["axes"])


def check_order(equation: Equation, *, is_rounded: bool) -> None:
    """The compiler chooses the order. Only `linear` is sure to match it, and only if nothing rounds."""
    order = _internals.reduction_order(equation)
    if order is not None and (is_rounded or getattr(order, "name", None) != "linear"):
        raise Unsupported("a `reduction_order`", "leave it out, or add the terms in a loop")


def reduce(t: Translator, operation: str, x: Value, axes: Sequence[int]) -> Value:
    if not axes:
        return x
    if x.dtype == "bool":
        operation = {"max": "or", "min": "and"}.get(operation, operation)
    if is_float(x.dtype) and bits(x.dtype) <= 8:
        return t.rounded(reduce(t, operation, t.convert(x, "f32"), axes), x.dtype)
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    if 0 in shape or (0 in x.shape and operation in ("add", "mul", "or", "xor")):
        return constant(operation == "mul", x.dtype, shape)
    return tile(t.ir.reduce(operation, t.whole(x), sorted(axes)), x.dtype, shape)


@rule("argmax", "argmin")
def _position_of_extreme(t: Translator, equation: Equation, x: Value) -> Value:
    """The first one's. A NaN counts as extreme, as in NumPy."""
    (axis,) = equation.params["axes"]
    extreme = reduce(t, equation.primitive.name.removeprefix("arg"), x, [axis])
    others = [other for other in range(len(x.shape)) if other != axis]
    is_extreme = t.apply("eq", x, t.broadcast(extreme, x.shape, others))
    if is_float(x.dtype):
        is_extreme = t.apply("or", is_extreme, t.apply("ne", x, x))
    positions = t.apply("select", is_extreme, t.iota(x.shape, axis), x.shape[axis])
    return t.convert(reduce(t, "min", positions, [axis]), type_name(equation.params["index_dtype"]))


@rule("cumsum", "cumprod", "cummax", "cummin")
def _running(t: Translator, equation: Equation, x: Value) -> Value:
    operation = _OPERATIONS[equation.primitive.name.removeprefix("cum")]
    return running(t, operation, x, equation.params["axis"], equation.params["reverse"])


def running(t: Translator, operation: str, x: Value, axis: int, is_reversed: bool = False) -> Value:
    """Each round doubles how many elements each position has combined."""
    size, reach = x.shape[axis], 1
    total = t.convert(x, "f32") if is_float(x.dtype) else x
    while reach < size:
        moved = t.part(total, axis, reach if is_reversed else 0, size - reach)
        # The extreme of an element and itself is that element.
        edge = t.part(total, axis, size - reach if is_reversed else 0, reach)
        if operation in _IDENTITIES:
            edge = constant(_IDENTITIES[operation], total.dtype, edge.shape)
        earlier = t.concat([moved, edge] if is_reversed else [edge, moved], axis)
        total, reach = t.apply(operation, total, earlier), reach * 2
    return t.rounded(total, x.dtype)
