"""What a case is, and the inputs that cases share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import smalti

type Function = Callable[..., Any]

AMPERE = ("sm_80", "sm_86", "sm_89")
HOPPER = ("sm_90a",)
BLACKWELL = ("sm_100a",)
GPUS = AMPERE + HOPPER + BLACKWELL
TPUS = smalti.TPU_TARGETS


@dataclass(frozen=True)
class Case:
    name: str
    targets: Sequence[str]
    """Those for which the library has a kernel."""
    function: Function
    reference: Function
    """Gets the same inputs, with floats widened to `float32`, and must call no kernel."""
    inputs: Callable[[], Sequence[Any]]
    kernels: int = 1
    """The fewest that `function` must call, so that no part of it is quietly left to XLA."""
    bugs: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By target, the faults that are known to be true, as entries of `allow`."""


def shown(target: str, lowering: str) -> str:
    """The target whose kernels a library picks."""
    return HOPPER[0] if target in AMPERE and lowering == "smalti" else target


def normal(*shapes: tuple[int, ...], dtype: Any = jnp.bfloat16) -> list[jax.Array]:
    random = np.random.default_rng(0)
    return [jnp.asarray(random.standard_normal(shape).astype(dtype)) for shape in shapes]


def integers(*values: Any) -> jax.Array:
    return jnp.asarray(np.array(values, np.int32))


def with_gradient(function: Function, count: int) -> Function:
    """Gives the result too, and differentiates by the first `count` arguments."""

    def both(*args: Any) -> Any:
        out, pull_back = jax.vjp(lambda *xs: function(*xs, *args[count:]), *args[:count])
        # Small integers, which are the same in the result's type and in the reference's.
        weights = np.random.default_rng(1).choice([-2, -1, 1, 2], out.shape)
        return out, pull_back(jnp.asarray(weights, out.dtype))

    return both
