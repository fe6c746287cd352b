"""Reads Rust's array literals of numbers, without running any of them."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

DTYPES = {
    f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}")
    for kind, widths in {"u": (8, 16, 32, 64), "i": (8, 16, 32, 64), "f": (16, 32, 64)}.items()
    for bits in widths
}
FLOAT_CONSTANTS = {
    "NAN": math.nan,
    "INFINITY": math.inf,
    "NEG_INFINITY": -math.inf,
    "consts::PI": math.pi,
}
INTEGER_TYPE = "[iu](?:8|16|32|64)"


class NotUnderstood(Exception):
    """The script can't read a case."""


@dataclass(frozen=True)
class Number:
    value: Any
    # None for a literal with no suffix, which takes its neighbours' type.
    dtype: np.dtype[Any] | None


def array(elements: str) -> NDArray[Any]:
    """Of the text between the square brackets."""
    numbers = [number(text.strip()) for text in elements.split(",") if text.strip()]
    dtypes = {it.dtype for it in numbers if it.dtype is not None}
    if not numbers or len(dtypes) > 1:
        raise NotUnderstood("an array is empty, or has two types")
    default = DTYPES["f64" if isinstance(numbers[0].value, float) else "i32"]
    try:
        return np.array([it.value for it in numbers], next(iter(dtypes), default))
    except OverflowError as error:
        raise NotUnderstood(str(error)) from None


def number(text: str) -> Number:
    if found := re.fullmatch(r"(.+) / (.+)", text):
        a, b = number(found[1]), number(found[2])
        if a.dtype is not None and a.dtype.kind == "f":
            return Number(a.dtype.type(a.value) / a.dtype.type(b.value), a.dtype)
    elif text.startswith("-"):
        inner = number(text[1:])
        return Number(-inner.value, inner.dtype)
    elif text.endswith(".to_bits()"):
        inner = number(text.removesuffix(".to_bits()"))
        if inner.dtype is not None:
            bits = inner.dtype.type(inner.value).view(f"u{inner.dtype.itemsize}")
            return Number(int(bits), bits.dtype)
    elif found := re.fullmatch(r"(?:std::|half::)?(\w+)::(.+)", text):
        if found[1] in DTYPES:
            return Number(_associated(DTYPES[found[1]], found[2]), DTYPES[found[1]])
    elif found := re.fullmatch(rf"(0x[\da-fA-F_]+|0b[01_]+)({INTEGER_TYPE})?", text):
        return Number(int(found[1].replace("_", ""), 0), DTYPES.get(found[2]))
    elif found := re.fullmatch(rf"(\d[\d_]*)({INTEGER_TYPE})?", text):
        return Number(int(found[1].replace("_", "")), DTYPES.get(found[2]))
    elif found := re.fullmatch(r"(\d[\d_]*(?:\.\d+)?(?:e-?\d+)?)_?(f32|f64)?", text):
        return Number(float(found[1].replace("_", "")), DTYPES.get(found[2]))
    raise NotUnderstood(f"can't read `{text}`")


def _associated(dtype: np.dtype[Any], item: str) -> Any:
    """The value of a constant or a call, such as the `MAX` of `u32::MAX`."""
    if dtype.kind != "f":
        if item in ("MAX", "max_value()"):
            return int(np.iinfo(dtype).max)
        if item in ("MIN", "min_value()"):
            return int(np.iinfo(dtype).min)
    elif item in FLOAT_CONSTANTS:
        return FLOAT_CONSTANTS[item]
    elif found := re.fullmatch(r"from_(bits|f32|f64)\((.+)\)", item):
        source = DTYPES.get(found[1], np.dtype(f"u{dtype.itemsize}"))
        value = source.type(number(found[2]).value)
        return value.view(dtype) if found[1] == "bits" else value
    raise NotUnderstood(f"can't read `{item}` of {dtype}")
