"""What a product's `precision` asks for, as `lax.Precision` and `lax.DotAlgorithm` define it."""

from typing import Any, NamedTuple

import numpy as np
from jax import lax

from .values import Unsupported, bits, is_float, is_fp8, type_name


class Algorithm(NamedTuple):
    left: str
    right: str
    """The types that the factors are rounded to, or `tf32`."""
    sum: str | None = None
    """The type of the sum. None is `f32`, or `i32` for integers, unless that would be slower."""


_FULL = Algorithm("f32", "f32")
_PRESETS = {
    "F16_F16_F16": Algorithm("f16", "f16", "f16"),
    "F16_F16_F32": Algorithm("f16", "f16"),
    "BF16_BF16_BF16": Algorithm("bf16", "bf16", "bf16"),
    "BF16_BF16_F32": Algorithm("bf16", "bf16"),
    "TF32_TF32_F32": Algorithm("tf32", "tf32"),
    "F32_F32_F32": _FULL,
    # These stand in for a product of f32, and JAX leaves it to each platform how they split it.
    "BF16_BF16_F32_X3": _FULL,
    "BF16_BF16_F32_X6": _FULL,
    "BF16_BF16_F32_X9": _FULL,
    "TF32_TF32_F32_X3": _FULL,
}


def algorithm(precision: Any, a: str, b: str, *, has_tf32: bool, by_vector: bool) -> Algorithm:
    """For factors of the types `a` and `b`. `by_vector` is whether the second has one column."""
    if isinstance(precision, lax.DotAlgorithm):
        return _explicit(precision)
    if isinstance(precision, lax.DotAlgorithmPreset) and precision.name != "DEFAULT":
        return _preset(precision.name, a, b)
    # Of a precision for each factor, the higher one holds for both.
    level = max(it.value for it in precision) if isinstance(precision, tuple) else 0
    is_default = level == lax.Precision.DEFAULT.value
    floats = {dtype for dtype in (a, b) if is_float(dtype)}
    if "bool" in (a, b) or any(bits(dtype) > 8 for dtype in {a, b} - floats):
        raise Unsupported(f"a product of {a} and {b}", "use floats, or integers of up to 8 bits")
    if "f32" not in floats:
        return Algorithm(a, b, "f32" if floats and not is_default else None)
    if not has_tf32:
        # By default the MXU makes one pass. Mosaic multiplies by a vector without it.
        return Algorithm("bf16", "bf16") if is_default and not by_vector else _FULL
    return _FULL if level == lax.Precision.HIGHEST.value else Algorithm("tf32", "tf32")


def _preset(name: str, a: str, b: str) -> Algorithm:
    what = f"the precision `{name}`"
    if name.startswith("ANY_F8_ANY_F8_"):
        if not (is_fp8(a) and is_fp8(b)):
            raise Unsupported(f"{what} for {a} and {b}", "cast both factors to 8-bit floats")
        return Algorithm(a, b, None if name.endswith("_FAST_ACCUM") else "f32")
    if name not in _PRESETS:
        raise Unsupported(what, "use `F32_F32_F32`, or another that docs/pallas.md lists")
    return _PRESETS[name]


def _explicit(stated: Any) -> Algorithm:
    if (stated.lhs_component_count, stated.rhs_component_count) != (1, 1) or (
        stated.num_primitive_operations != 1
    ):
        raise Unsupported(
            "a `DotAlgorithm` that splits its factors", "use a preset, such as `BF16_BF16_F32_X3`"
        )
    types = stated.lhs_precision_type, stated.rhs_precision_type, stated.accumulation_type
    left, right, total = (type_name(np.dtype(dtype)) for dtype in types)
    if is_float(left) and is_float(right) and total in ("f16", "bf16", "f32"):
        is_loose = total == "f32" and stated.allow_imprecise_accumulation
        return Algorithm(left, right, None if is_loose else total)
    if {left, right} <= {"i4", "u4", "i8", "u8"} and total == "i32":
        return Algorithm(left, right)
    raise Unsupported(
        f"a `DotAlgorithm` that sums products of {left} and {right} in {total}",
        "sum floats in float32, float16 or bfloat16, and integers of up to 8 bits in int32",
    )
