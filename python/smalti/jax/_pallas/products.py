"""`dot_general`, as products of two matrices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

from .._internals import Equation
from . import reductions
from .translator import Translator, rule
from .values import Unsupported, Value, bits, is_float, type_name


@rule("dot_general")
def _dot_general(t: Translator, equation: Equation, a: Value, b: Value) -> Value:
    (left, right), (left_batch, right_batch) = equation.params["dimension_numbers"]
    aval = equation.outvars[0].aval
    reductions.check_order(equation, is_rounded=is_float(type_name(aval.dtype)))
    precision = equation.params["precision"]
    if t.is_tpu and all(n == 1 or a in (*right, *right_batch) for a, n in enumerate(b.shape)):
        # Mosaic multiplies by a vector without the MXU, and so without rounding.
        precision = lax.Precision.HIGHEST
    dtype = _factor_type(t, a.dtype, b.dtype, precision)
    a, b = (t.convert(x, dtype or x.dtype) for x in (a, b))
    pairs = zip(
        _matrices(t, a, left_batch, left, contracts_rows=False),
        _matrices(t, b, right_batch, right, contracts_rows=True),
        strict=True,
    )
    products = [dot(t, *pair) for pair in pairs]
    if len(products) > 1:
        products = [t.reshape(product, (1, *product.shape)) for product in products]
    return t.convert(t.reshape(t.concat(products, 0), aval.shape), type_name(aval.dtype))


def dot(t: Translator, a: Value, b: Value) -> Value:
    a, b = (t.convert(x, x.dtype[0] + "8") if bits(x.dtype) == 4 else x for x in (a, b))
    dtype, shape = "f32" if is_float(a.dtype) else "i32", (a.shape[0], b.shape[1])
    precision = "" if b.dtype != "f32" else " f32" if t.is_tpu else " tf32"
    return t.value(f"dot {t.whole(a)}, {t.whole(b)}{precision}", dtype, shape)


def _factor_type(t: Translator, a: str, b: str, precision: Any) -> str | None:
    """The type in which both factors are multiplied, or None if they keep their own."""
    floats = {dtype for dtype in (a, b) if is_float(dtype)}
    if "bool" in (a, b) or any(bits(dtype) > 8 for dtype in {a, b} - floats):
        raise Unsupported(f"a product of {a} and {b}", "use floats, or integers of up to 8 bits")
    if max(bits(a), bits(b)) <= 8 and is_float(a) == is_float(b):
        return None
    wide = {dtype for dtype in floats if bits(dtype) > 8} or {"bf16"}
    if wide in ({"bf16"}, {"f16"}):
        return wide.pop()
    if t.is_tpu:
        # By default the MXU makes one pass, on factors that are rounded to bfloat16.
        is_one_pass = _name(precision) in ("None", "DEFAULT", "BF16_BF16_F32")
        return "bf16" if is_one_pass else "f32"
    if "HIGH" in _name(precision):
        raise Unsupported("a product of float32 at more than TF32's precision", "use the default")
    return "f32"


def _name(precision: Any) -> str:
    """Of a precision for each factor, the higher one's."""
    if isinstance(precision, tuple) and len(precision) == 2:
        return max(map(_name, precision))
    return str(getattr(precision, "name", precision))


def _matrices(
    t: Translator,
    x: Value,
    batch: Sequence[int],
    contracted: Sequence[int],
    *,
    contracts_rows: bool,
) -> list[Value]:
    """A factor's matrix for each position along its batch axes."""
    free = [axis for axis in range(len(x.shape)) if axis not in (*batch, *contracted)]
    # A transpose of whole matrices comes last, where the back end can fuse it.
    leads = min(contracted, default=-1) < min(free, default=-1)
    rows, columns = (contracted, free) if leads else (free, contracted)
    count, *shape = (math.prod(x.shape[axis] for axis in axes) for axes in (batch, rows, columns))
    x = t.transpose(x, (*batch, *rows, *columns))
    part = (1,) * len(batch) + x.shape[len(batch) :]
    matrices = []
    for position in range(count):
        starts = [*map(int, np.unravel_index(position, x.shape[: len(batch)]))] if batch else []
        matrix = t.slice(x, starts + [0] * (len(part) - len(batch)), part)
        matrix = t.reshape(matrix, tuple(shape))
        matrices.append(t.transpose(matrix, (0, 1) if leads == contracts_rows else (1, 0)))
    return matrices
