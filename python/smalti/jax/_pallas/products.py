"""`dot_general`, as products of two matrices."""

import math
from collections.abc import Sequence

import numpy as np

from .._internals import Equation
from . import precision, reductions
from .translator import Translator, rule
from .values import Value, bits, constant, is_float, is_fp8, tile, type_name

_INSTRUCTION_DEPTH = 16
"""How many products of 16-bit floats a tensor core adds before it rounds the sum."""


@rule("dot_general")
def _dot_general(t: Translator, equation: Equation, a: Value, b: Value) -> Value:
    (left, right), (left_batch, right_batch) = equation.params["dimension_numbers"]
    aval = equation.outvars[0].aval
    reductions.check_order(equation, is_rounded=is_float(type_name(aval.dtype)))
    algorithm = precision.algorithm(
        equation.params["precision"],
        a.dtype,
        b.dtype,
        has_tf32=t.target.has_tf32,
        by_vector=all(n == 1 or i in (*right, *right_batch) for i, n in enumerate(b.shape)),
    )
    a, b, option = factors(t, a, b, algorithm)
    pairs = zip(
        _matrices(t, a, left_batch, left, contracts_rows=False),
        _matrices(t, b, right_batch, right, contracts_rows=True),
        strict=True,
    )
    products = [dot(t, *pair, option, algorithm.sum) for pair in pairs]
    if len(products) > 1:
        products = [t.reshape(product, (1, *product.shape)) for product in products]
    return t.rounded(t.reshape(t.concat(products, 0), aval.shape), type_name(aval.dtype))


def factors(
    t: Translator, a: Value, b: Value, algorithm: precision.Algorithm
) -> tuple[Value, Value, str | None]:
    """Both, rounded and in types that `dot` takes, and the option that it needs for those."""
    if algorithm.left == "tf32":
        return _as_tf32(t, a), _as_tf32(t, b), "tf32"
    a, b = t.rounded(a, algorithm.left), t.rounded(b, algorithm.right)
    floats = {x.dtype for x in (a, b) if is_float(x.dtype)}
    if not floats:
        return t.convert(a, a.dtype[0] + "8"), t.convert(b, b.dtype[0] + "8"), None
    # Tensor cores keep fewer bits of a sum of 8-bit floats than f32 has.
    if is_fp8(a.dtype) and is_fp8(b.dtype) and algorithm.sum is None:
        return a, b, None
    wide = {dtype for dtype in floats if bits(dtype) > 8} or {"bf16"}
    if wide in ({"bf16"}, {"f16"}):
        dtype = wide.pop()
        return t.convert(a, dtype), t.convert(b, dtype), None
    # TF32 holds both 16-bit floats exactly.
    option = "tf32" if "f32" not in wide and t.target.has_tf32 else "f32"
    return t.convert(a, "f32"), t.convert(b, "f32"), option


def _as_tf32(t: Translator, x: Value) -> Value:
    """`dot` drops the last 13 bits, so this adds what makes that round to nearest even."""
    wide = t.convert(x, "f32")
    if bits(x.dtype) < (32 if is_float(x.dtype) else 16):
        return wide
    word = t.convert(wide, "i32", "bitcast")
    is_odd = t.apply("and", t.apply("shr", word, 13), 1)
    raised = t.convert(t.apply("add", t.apply("add", word, 0xFFF), is_odd), "f32", "bitcast")
    # A NaN's payload could carry into its sign, or be dropped whole.
    return t.apply("select", t.apply("ne", wide, wide), math.nan, raised)


def dot(
    t: Translator, a: Value, b: Value, option: str | None, sum_type: str | None = None
) -> Value:
    shape = a.shape[0], b.shape[1]
    if sum_type == "f16":
        return added_in_f16(t, constant(0, "f16", shape), a, b, option)
    dtype = "f32" if is_float(a.dtype) else "i32"
    product = tile(t.ir.dot(t.whole(a), t.whole(b), option), dtype, shape)
    return t.convert(product, sum_type or dtype)


def added_in_f16(t: Translator, total: Value, a: Value, b: Value, option: str | None) -> Value:
    """Rounds as often as a tensor core does, so that a sum which overflows midway stays infinite."""
    depth = b.shape[0]
    for start in range(0, depth, _INSTRUCTION_DEPTH):
        size = min(_INSTRUCTION_DEPTH, depth - start)
        product = dot(t, t.part(a, 1, start, size), t.part(b, 0, start, size), option)
        total = t.convert(t.apply("add", t.convert(total, "f32"), product), "f16")
    return total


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
