"""The target and options in force."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import jax

from smalti import _native
from smalti._kernel import Compiled
from smalti._simulation import Numerics, Simulation
from smalti._targets import default_target, platform_of

_placed: set[str] = set()
"""The allowances whose line some kernel has had. JAX may have cached that kernel, so they stay."""


@dataclass(frozen=True)
class Options:
    """What a compiled function depends on, besides its own code and arguments."""

    target: str
    simulation: Simulation

    @property
    def platform(self) -> str:
        """The one of JAX's platforms, besides the CPU, that runs the kernels."""
        return platform_of(self.target)

    @staticmethod
    def choose(
        target: str | None, checks: bool, numerics: Numerics, keep_going: bool, allow: Iterable[str]
    ) -> "Options":
        """Refuses an unknown target. With none, takes the one in force, or else the default."""
        if target is None:
            outer = current()
            target = outer.target if outer else default_target()
        return Options(target, Simulation.choose(target, checks, numerics, keep_going, allow))

    def simulation_of(self, compiled: Compiled) -> Simulation:
        """With only the allowances for this kernel's lines, so that the others don't warn in it."""
        allow = tuple(filter(compiled._has_line_of, self.simulation.allow))
        _placed.update(allow)
        return replace(self.simulation, allow=allow)

    def warn_of_stray_allowances(self) -> None:
        for allowance in self.simulation.allow:
            if allowance not in _placed:
                _native.warn_of_stray_allowance(allowance)


# JAX keys its tracing, lowering and dispatch caches on this value.
context = jax.make_user_context(None)


def current() -> Options | None:
    """None while Pallas is JAX's own."""
    options: Options | None = context.value
    return options
