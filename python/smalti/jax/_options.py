"""The target and options in force."""

from dataclasses import dataclass

import jax

from smalti import _native
from smalti._numerics import Numerics, check_numerics
from smalti._targets import TPU_TARGETS, default_target


@dataclass(frozen=True)
class Options:
    """What a compiled function depends on, besides its own code and arguments."""

    target: str
    checks: bool
    numerics: Numerics

    @property
    def is_tpu(self) -> bool:
        return self.target in TPU_TARGETS

    @staticmethod
    def choose(target: str | None, checks: bool, numerics: Numerics) -> "Options":
        """Refuses an unknown target. With none, takes the one in force, or else the default."""
        if target is None:
            outer = current()
            target = outer.target if outer else default_target()
        _native.check_target(target)
        check_numerics(numerics, target)
        return Options(target, checks, numerics)


# JAX keys its tracing, lowering and dispatch caches on this value.
context = jax.make_user_context(None)


def current() -> Options | None:
    """None while Pallas is JAX's own."""
    options: Options | None = context.value
    return options
