"""Inverse, hyperbolic and other functions that the IR lacks, as formulas of those that it has.

Each is computed in `f32`, in a form that neither cancels near a zero nor overflows before its result does.
"""

import math
from collections.abc import Callable
from functools import cache

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._internals import Equation
from .arithmetic import ELEMENTWISE
from .expansions import expand
from .translator import Translator, rule
from .values import Value

Function = Callable[[Array], Array]

_ERFC_VANISHES = 10.5
"""From here on, `erfc` rounds to zero."""
_ERFC_PIVOT = 2.0


def _function(primitive: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        @rule(primitive)
        def translate(t: Translator, equation: Equation, x: Value) -> Value:
            (result,) = expand(t, function, t.convert(x, "f32"))
            return t.rounded(result, x.dtype)

        ELEMENTWISE.add(primitive)
        return function

    return register


@_function("atan")
def _atan(x: Array) -> Array:
    return lax.atan2(x, jnp.ones_like(x))


@_function("asin")
def _asin(x: Array) -> Array:
    return lax.atan2(x, lax.sqrt((1 - x) * (1 + x)))


@_function("acos")
def _acos(x: Array) -> Array:
    return lax.atan2(lax.sqrt((1 - x) * (1 + x)), x)


def _growth(x: Array) -> tuple[Array, Array]:
    """Whether `exp(-|x|)` is negligible. Then `exp(|x| / 2)`, and otherwise `exp(|x|) - 1`."""
    is_large = abs(x) > 40
    return is_large, lax.expm1(lax.select(is_large, abs(x) * 0.5, abs(x)))


@_function("sinh")
def _sinh(x: Array) -> Array:
    is_large, e = _growth(x)
    return jnp.copysign(lax.select(is_large, 0.5 * e * e, 0.5 * (e + e / (e + 1))), x)


@_function("cosh")
def _cosh(x: Array) -> Array:
    is_large, e = _growth(x)
    return lax.select(is_large, 0.5 * e * e, 1 + 0.5 * e * (e / (e + 1)))


def _log1p_or_log_of_double(near: Array, x: Array) -> Array:
    """`log1p(near)`, or its limit `log(2x)` where `near` might have overflowed."""
    is_large = x > 2.0**30
    logarithm = lax.log1p(lax.select(is_large, x, near))
    return lax.select(is_large, logarithm + math.log(2), logarithm)


@_function("asinh")
def _asinh(x: Array) -> Array:
    near = abs(x) + x * x / (1 + lax.sqrt(1 + x * x))
    return jnp.copysign(_log1p_or_log_of_double(near, abs(x)), x)


@_function("acosh")
def _acosh(x: Array) -> Array:
    near = x - 1 + lax.sqrt((x - 1) * (x + 1))
    return jnp.where(x < 1, math.nan, _log1p_or_log_of_double(near, x))


@_function("atanh")
def _atanh(x: Array) -> Array:
    return jnp.copysign(0.5 * lax.log1p(2 * abs(x) / (1 - abs(x))), x)


@_function("cbrt")
def _cbrt(x: Array) -> Array:
    """A step of Newton's method makes up for the rounding of the exponent."""
    root = lax.pow(abs(x), jnp.full_like(x, 1 / 3))
    refined = root - (root - abs(x) / (root * root)) * (1 / 3)
    return jnp.copysign(lax.select((root > 0) & (root < math.inf), refined, root), x)


@cache
def _erfc_coefficients() -> list[float]:
    """Of `(1 + 2x) exp(x²) erfc(x)`, which is nearly flat, in powers of `(x - pivot) / (x + pivot)`."""

    def flattened(q: float) -> float:
        x = _ERFC_PIVOT * (1 + q) / (1 - q)
        return (1 + 2 * x) * math.exp(x * x) * math.erfc(x)

    last = (_ERFC_VANISHES - _ERFC_PIVOT) / (_ERFC_VANISHES + _ERFC_PIVOT)
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(flattened), 10, [-1, last])
    return [float(it) for it in series.convert(kind=np.polynomial.Polynomial).coef]


@_function("erfc")
def _erfc(x: Array) -> Array:
    """`1 - erf(x)` would lose all of the tail."""
    size = jnp.minimum(abs(x), _ERFC_VANISHES)
    q, flat = (size - _ERFC_PIVOT) / (size + _ERFC_PIVOT), jnp.zeros_like(x)
    for coefficient in reversed(_erfc_coefficients()):
        flat = flat * q + coefficient
    # `exp` would magnify the rounding of x², but the square of 12 bits is exact.
    high = lax.floor(size * 256) * (1 / 256)
    tail = flat / (1 + 2 * size) * lax.exp((high - size) * (high + size)) * lax.exp(-high * high)
    # Near zero nothing cancels, and `erfc(0)` is exactly 1.
    return lax.select(size < 0.25, 1 - lax.erf(x), lax.select(x < 0, 2 - tail, tail))
