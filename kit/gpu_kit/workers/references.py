"""Inputs, the right results by NumPy in f32, and the comparison."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .serve import Mismatch

Array = NDArray[Any]

# A right row of f16 is off by about 4e-4 of its length.
TOLERANCE = 2e-3


def normal(seed: str, *shapes: tuple[int, ...]) -> list[Array]:
    """Each kernel has its own seed, so that no result which is left in memory passes for its own."""
    random = np.random.default_rng(zlib.crc32(seed.encode()))
    return [random.standard_normal(shape, np.float32).astype(np.float16) for shape in shapes]


def wide(*arrays: Array) -> list[Array]:
    return [array.astype(np.float32, copy=False) for array in arrays]


def product(a: Array, b: Array) -> Array:
    result: Array = np.matmul(*wide(a, b))
    return result


def softmax_of_scores(q: Array, k: Array, causal: bool) -> Array:
    """For one head, whose `q` is already scaled."""
    weights = np.exp(product(q, k.T))
    if causal:
        weights = np.tril(weights)
    weights /= weights.sum(1, keepdims=True)
    return weights


def attention(q: Array, k: Array, v: Array, causal: bool) -> Array:
    return product(softmax_of_scores(q, k, causal), v)


def attention_gradients(q: Array, k: Array, v: Array, d_out: Array) -> list[Array]:
    weights, d_weights = softmax_of_scores(q, k, causal=False), product(d_out, v.T)
    d_scores = weights * (d_weights - (weights * d_weights).sum(1, keepdims=True))
    return [product(d_scores, k), product(d_scores.T, q), product(weights.T, d_out)]


def check(found: Array, expected: Array) -> float:
    """The worst row's error. Each is judged alone, since one wrong element is lost among them all."""
    if found.shape != expected.shape:
        raise Mismatch(f"its shape is {found.shape}, instead of {expected.shape}")
    errors = np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    if len(wrong := np.argwhere(~(errors <= TOLERANCE))):
        first = tuple(map(int, wrong[0]))
        how = f"row {first} is off by {errors[first]:.1e} of its length"
        raise Mismatch(f"{len(wrong)} of {errors.size} rows are wrong; {how}")
    return float(errors.max())
